// Package pending orders the jobs that wait: into equivalence classes, within a queue,
// and between queues.
package pending

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Urgency puts a job ahead of all priorities and fair shares.
type Urgency int

// The urgencies, lowest first.
const (
	Ordinary Urgency = iota
	// Preempting jobs go before their victims, which would take their nodes back.
	Preempting
	// Recovering jobs lost a node, and ask only for what they had.
	Recovering
)

// Rank orders the jobs of one queue.
type Rank struct {
	Urgency  Urgency
	Priority int32
	// Size puts small jobs first. It is zero for those that go by age.
	Size     float64
	QueuedAt time.Time
	UID      types.UID
}

// Compare is negative if a goes first.
func (a Rank) Compare(b Rank) int {
	if order := cmp.Or(cmp.Compare(b.Urgency, a.Urgency), cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Size, b.Size)); order != 0 {
		return order
	}
	if order := a.QueuedAt.Compare(b.QueuedAt); order != 0 {
		return order
	}
	return cmp.Compare(a.UID, b.UID)
}

// compareAcrossQueues leaves out the size, or a queue would gain from the order that it has.
func (a Rank) compareAcrossQueues(b Rank) int {
	a.Size = b.Size
	return a.Compare(b)
}

// Position is where a job waits.
type Position struct {
	Queue string
	// Class is equal for jobs of which all or none can run.
	Class string
	Rank  Rank
	// Nomination is other than None only for a job that is a class of its own.
	Nomination Nomination
	// Uncounted is true for a job that gets a turn but never starts. It is a class of its own.
	Uncounted bool
}

// Nomination is how far capacity has been made for a job.
type Nomination int

// The nominations, weakest first.
const (
	None Nomination = iota
	// Waiting jobs have nodes kept or asked for. That settles what fairness leaves open.
	Waiting
	// Arriving jobs have had nodes bought for them, which no fair share may take away.
	Arriving
)

// Class is an equivalence class: jobs that ask for the same. Once one of them cannot
// run, neither can those behind it, so a round costs the same however large the class is.
type Class[Job comparable, State any] struct {
	// State is the caller's.
	State State
	// jobs is sorted by rank.
	jobs []*queuedJob[Job, State]
	// first and nomination repeat those of jobs[0], which every round would otherwise fetch from memory.
	first      Job
	nomination Nomination
}

type queuedJob[Job comparable, State any] struct {
	Position
	job   Job
	class *Class[Job, State]
}

func (c *Class[Job, State]) search(rank Rank) int {
	i, _ := slices.BinarySearchFunc(c.jobs, rank, func(q *queuedJob[Job, State], rank Rank) int { return q.Rank.Compare(rank) })
	return i
}

// pendingQueue has the waiting jobs of one queue.
type pendingQueue[Job comparable, State any] struct {
	classes map[string]*Class[Job, State]
	// sorted has the classes by the rank of their first jobs.
	sorted []*Class[Job, State]
	// nominated counts the jobs by their nomination.
	nominated [Arriving + 1]int
}

// search returns where in sorted a class is, or belongs.
func (q *pendingQueue[Job, State]) search(class *Class[Job, State]) int {
	i, _ := slices.BinarySearchFunc(q.sorted, class, func(a, b *Class[Job, State]) int { return a.jobs[0].Rank.Compare(b.jobs[0].Rank) })
	return i
}

// setJobs changes the jobs of a class, and moves it to where it then belongs.
func (q *pendingQueue[Job, State]) setJobs(class *Class[Job, State], change func([]*queuedJob[Job, State]) []*queuedJob[Job, State]) {
	if len(class.jobs) > 0 {
		i := q.search(class)
		q.sorted = slices.Delete(q.sorted, i, i+1)
	}
	class.jobs = change(class.jobs)
	if len(class.jobs) > 0 {
		class.first = class.jobs[0].job
		class.nomination = class.jobs[0].Nomination
		q.sorted = slices.Insert(q.sorted, q.search(class), class)
	}
}

// Queues holds the waiting jobs of all queues. No two of them may have the same rank.
type Queues[Job comparable, State any] struct {
	queues map[string]*pendingQueue[Job, State]
	jobs   map[Job]*queuedJob[Job, State]
}

// NewQueues returns Queues with no job.
func NewQueues[Job comparable, State any]() *Queues[Job, State] {
	return &Queues[Job, State]{queues: map[string]*pendingQueue[Job, State]{}, jobs: map[Job]*queuedJob[Job, State]{}}
}

// Get returns a job's position and class. The class is nil if the job does not wait.
func (q *Queues[Job, State]) Get(job Job) (Position, *Class[Job, State]) {
	if queued := q.jobs[job]; queued != nil {
		return queued.Position, queued.class
	}
	return Position{}, nil
}

// Has reports whether the job waits.
func (q *Queues[Job, State]) Has(job Job) bool { return q.jobs[job] != nil }

// Place returns where in its queue a waiting job is, from 1, or 0 if it is uncounted.
func (q *Queues[Job, State]) Place(job Job) int {
	queued, ahead := q.jobs[job], 0
	if queued.Uncounted {
		return 0
	}
	for _, class := range q.queues[queued.Queue].sorted {
		if !class.jobs[0].Uncounted {
			ahead += class.search(queued.Rank)
		}
	}
	return ahead + 1
}

// InOrder returns the jobs of a queue, first to last.
func (q *Queues[Job, State]) InOrder(queue string) []Job {
	if q.queues[queue] == nil {
		return nil
	}
	var all []*queuedJob[Job, State]
	for _, class := range q.queues[queue].sorted {
		all = append(all, class.jobs...)
	}
	slices.SortFunc(all, func(a, b *queuedJob[Job, State]) int { return a.Rank.Compare(b.Rank) })
	jobs := make([]Job, len(all))
	for i, queued := range all {
		jobs[i] = queued.job
	}
	return jobs
}

// Len counts the jobs.
func (q *Queues[Job, State]) Len() int { return len(q.jobs) }

// Classes counts the classes.
func (q *Queues[Job, State]) Classes() (count int) {
	for _, queue := range q.queues {
		count += len(queue.sorted)
	}
	return count
}

// Put adds or moves a job, and returns its class.
func (q *Queues[Job, State]) Put(job Job, at Position) *Class[Job, State] {
	q.Remove(job)
	queue := q.queues[at.Queue]
	if queue == nil {
		queue = &pendingQueue[Job, State]{classes: map[string]*Class[Job, State]{}}
		q.queues[at.Queue] = queue
	}
	class := queue.classes[at.Class]
	if class == nil {
		class = &Class[Job, State]{}
		queue.classes[at.Class] = class
	}
	queued := &queuedJob[Job, State]{Position: at, job: job, class: class}
	queue.setJobs(class, func(jobs []*queuedJob[Job, State]) []*queuedJob[Job, State] {
		return slices.Insert(jobs, class.search(at.Rank), queued)
	})
	queue.nominated[at.Nomination]++
	q.jobs[job] = queued
	return class
}

// Remove takes a job out, if it is there.
func (q *Queues[Job, State]) Remove(job Job) {
	queued := q.jobs[job]
	if queued == nil {
		return
	}
	delete(q.jobs, job)
	queue, class := q.queues[queued.Queue], queued.class
	queue.setJobs(class, func(jobs []*queuedJob[Job, State]) []*queuedJob[Job, State] {
		i := class.search(queued.Rank)
		return slices.Delete(jobs, i, i+1)
	})
	queue.nominated[queued.Nomination]--
	if len(class.jobs) == 0 {
		delete(queue.classes, queued.Class)
	}
	if len(queue.classes) == 0 {
		delete(q.queues, queued.Queue)
	}
}
