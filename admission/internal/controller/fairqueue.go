package controller

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
)

// idlePerBusyWorker is how many workers a namespace must leave idle for each that it has.
// One namespace gets a quarter of them, a second a quarter of the rest, and so on.
const idlePerBusyWorker = 3

type namespaced interface {
	comparable
	namespace() string
}

// fairQueue keeps a namespace whose requests hang from taking every worker. It holds
// back that namespace's further keys until one of its own is done.
type fairQueue[Key namespaced] struct {
	priorityqueue.PriorityQueue[Key]

	mu   sync.Mutex
	idle int
	// shares has the namespaces that have a worker.
	shares map[string]*share[Key]
	// reserved keys were held back, and are in the queue again with a worker counted for each.
	reserved sets.Set[Key]
}

// share is one namespace's part of a fairQueue.
type share[Key comparable] struct {
	busy int
	// held has the priority of each key that is held back.
	held map[Key]int
	// order lists those keys by priority, oldest first. An entry that held does not match is stale.
	order map[int][]Key
}

func newFairQueue[Key namespaced](queue priorityqueue.PriorityQueue[Key], workers int) *fairQueue[Key] {
	return &fairQueue[Key]{PriorityQueue: queue, idle: workers, shares: map[string]*share[Key]{}, reserved: sets.New[Key]()}
}

// GetWithPriority returns the first key whose namespace may have another worker.
func (q *fairQueue[Key]) GetWithPriority() (Key, int, bool) {
	for {
		key, priority, shutdown := q.PriorityQueue.GetWithPriority()
		if shutdown {
			return key, priority, true
		}
		if q.acquireOrHold(key, priority) {
			return key, priority, false
		}
		q.PriorityQueue.Done(key)
	}
}

func (q *fairQueue[Key]) acquireOrHold(key Key, priority int) (acquired bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.reserved.Has(key) {
		q.reserved.Delete(key)
		return true
	}
	s := q.shares[key.namespace()]
	if s == nil {
		s = &share[Key]{held: map[Key]int{}, order: map[int][]Key{}}
		q.shares[key.namespace()] = s
	}
	if len(s.held) > 0 || !q.hasWorkerFor(s) {
		s.hold(key, priority)
		return false
	}
	s.busy++
	q.idle--
	return true
}

// Done frees the key's worker, and queues the namespace's keys that may now have one.
func (q *fairQueue[Key]) Done(key Key) {
	q.PriorityQueue.Done(key)

	q.mu.Lock()
	defer q.mu.Unlock()
	s := q.shares[key.namespace()]
	s.busy--
	q.idle++
	for len(s.held) > 0 && q.hasWorkerFor(s) {
		next, priority := s.pop()
		s.busy++
		q.idle--
		q.reserved.Insert(next)
		q.AddWithOpts(priorityqueue.AddOpts{Priority: &priority}, next)
	}
	if s.busy == 0 {
		delete(q.shares, key.namespace())
	}
}

func (q *fairQueue[Key]) hasWorkerFor(s *share[Key]) bool {
	return s.busy == 0 || s.busy*idlePerBusyWorker < q.idle
}

func (s *share[Key]) hold(key Key, priority int) {
	if before, held := s.held[key]; !held || priority > before {
		s.held[key] = priority
		s.order[priority] = append(s.order[priority], key)
	}
}

// pop removes the oldest held key of the highest priority. There must be one.
func (s *share[Key]) pop() (Key, int) {
	for {
		priority := slices.Max(slices.Collect(maps.Keys(s.order)))
		key := s.order[priority][0]
		s.order[priority] = s.order[priority][1:]
		if len(s.order[priority]) == 0 {
			delete(s.order, priority)
		}
		if current, held := s.held[key]; held && current == priority {
			delete(s.held, key)
			return key, priority
		}
	}
}
