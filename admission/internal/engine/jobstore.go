package engine

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// jobStore holds the jobs, and the indexes that spare an event or a cycle a look at all of them.
type jobStore struct {
	byUID  map[types.UID]*jobState
	byPod  map[types.UID]*jobState
	byNode map[string]sets.Set[*jobState]
	// unmarked are, by their controller, the gated pods that name no job but themselves.
	unmarked map[types.UID]sets.Set[types.UID]
	// admitted are by queue.
	admitted map[string]sets.Set[*jobState]
	// unbound jobs are admitted, and have pods to bind. The capacity of leaving jobs is about
	// to be free. offered jobs hold quota for a worker that has not admitted them.
	unbound, leaving, offered sets.Set[*jobState]
	// limited jobs are admitted, and have a time limit. endless ones are, and cannot be expected to end.
	limited, endless sets.Set[*jobState]
	// turnover counts the changes to which jobs hold what, and where.
	turnover uint64

	unsynced sets.Set[*jobState]
	timers   timers
}

func newJobStore() *jobStore {
	return &jobStore{
		byUID:    map[types.UID]*jobState{},
		byPod:    map[types.UID]*jobState{},
		byNode:   map[string]sets.Set[*jobState]{},
		unmarked: map[types.UID]sets.Set[types.UID]{},
		admitted: map[string]sets.Set[*jobState]{},
		unbound:  sets.New[*jobState](),
		leaving:  sets.New[*jobState](),
		offered:  sets.New[*jobState](),
		limited:  sets.New[*jobState](),
		endless:  sets.New[*jobState](),
		unsynced: sets.New[*jobState](),
	}
}

// ensure returns the job, which it creates if need be, and has it synced.
func (s *jobStore) ensure(uid types.UID, namespace string) *jobState {
	job := s.byUID[uid]
	if job == nil {
		job = &jobState{uid: uid, namespace: namespace}
		s.byUID[uid] = job
	}
	s.resync(job)
	return job
}

func (s *jobStore) remove(job *jobState) {
	s.timers.set(job, time.Time{})
	s.unsynced.Delete(job)
	delete(s.byUID, job.uid)
}

func (s *jobStore) addPod(owner types.UID, pod *trackedPod) {
	job := s.ensure(owner, pod.Namespace)
	if job.pods == nil {
		job.pods = map[types.UID]*trackedPod{}
	}
	job.pods[pod.UID] = pod
	s.byPod[pod.UID] = job
	if parent := metav1.GetControllerOfNoCopy(pod); parent != nil && owner == pod.UID && pod.stamp == nil {
		if s.unmarked[parent.UID] == nil {
			s.unmarked[parent.UID] = sets.New[types.UID]()
		}
		s.unmarked[parent.UID].Insert(pod.UID)
		s.resync(s.byUID[parent.UID])
	}
}

// adoptUnmarkedPods gives a job the pods that it controls and that lack its annotations.
func (s *jobStore) adoptUnmarkedPods(job *jobState) {
	for uid := range s.unmarked[job.uid] {
		pod := s.byPod[uid].pods[uid]
		if podSet := job.object.PodSetOf(pod.Pod); podSet != "" && pod.Namespace == job.namespace {
			s.removePod(uid)
			pod.podSet = podSet
			s.addPod(job.uid, pod)
		}
	}
}

// removePod returns the pod as it was tracked, and its job, or nil.
func (s *jobStore) removePod(uid types.UID) (*jobState, *trackedPod) {
	job := s.byPod[uid]
	if job == nil {
		return nil, nil
	}
	pod := job.pods[uid]
	delete(job.pods, uid)
	delete(s.byPod, uid)
	if parent := metav1.GetControllerOfNoCopy(pod); parent != nil && s.unmarked[parent.UID].Delete(uid).Len() == 0 {
		delete(s.unmarked, parent.UID)
	}
	s.resync(job)
	return job, pod
}

// resync has a job synced in the next decision. The job may be nil.
func (s *jobStore) resync(job *jobState) {
	if job != nil {
		s.unsynced.Insert(job)
	}
}

func (s *jobStore) resyncWhere(concerned func(*jobState) bool) {
	for _, job := range s.byUID {
		if concerned(job) {
			s.resync(job)
		}
	}
}

func (s *jobStore) resyncDue(now time.Time) {
	for len(s.timers) > 0 && !s.timers.next().After(now) {
		s.resync(s.timers[0])
		s.timers.set(s.timers[0], time.Time{})
	}
}

func (s *jobStore) takeUnsynced() []*jobState {
	if len(s.unsynced) == 0 {
		return nil
	}
	due := inOrder(maps.Keys(s.unsynced))
	// A map never shrinks, and one that was once large would slow every later event.
	s.unsynced = sets.New[*jobState]()
	return due
}

func (s *jobStore) setNodes(job *jobState, nodes []string) {
	nodes = slices.Compact(nodes)
	if slices.Equal(nodes, job.nodes) {
		return
	}
	for _, node := range job.nodes {
		index(s.byNode, node, job, false)
	}
	for _, node := range nodes {
		index(s.byNode, node, job, true)
	}
	job.nodes = nodes
	s.turnover++
}

// index adds a job under a key or removes it, and reports whether that is a change.
func index(byKey map[string]sets.Set[*jobState], key string, job *jobState, included bool) (changed bool) {
	if byKey[key].Has(job) == included {
		return false
	}
	if byKey[key] == nil {
		byKey[key] = sets.New[*jobState]()
	}
	include(byKey[key], job, included)
	if len(byKey[key]) == 0 {
		delete(byKey, key)
	}
	return true
}

// include adds a job to a set or removes it, and reports whether that is a change.
func include(set sets.Set[*jobState], job *jobState, included bool) (changed bool) {
	changed = set.Has(job) != included
	put(set, job, sets.Empty{}, included)
	return changed
}

// inOrder lists jobs oldest first, so that no decision depends on the order of a map.
func inOrder(all iter.Seq[*jobState]) []*jobState {
	queuedAt := func(job *jobState) time.Time {
		if job.ticket == nil {
			return time.Time{}
		}
		return job.ticket.QueuedAt()
	}
	return slices.SortedFunc(all, func(a, b *jobState) int { return cmp.Or(queuedAt(a).Compare(queuedAt(b)), cmp.Compare(a.uid, b.uid)) })
}
