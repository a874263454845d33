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

// Queues holds the waiting jobs of all queues.
type Queues[Job comparable, State any] struct {
	// classes are by queue and then by key.
	classes map[string]map[string]*Class[Job, State]
	jobs    map[Job]*queuedJob[Job, State]
}

// NewQueues returns Queues with no job.
func NewQueues[Job comparable, State any]() *Queues[Job, State] {
	return &Queues[Job, State]{classes: map[string]map[string]*Class[Job, State]{}, jobs: map[Job]*queuedJob[Job, State]{}}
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

// Place returns where in its queue a waiting job is, from 1.
func (q *Queues[Job, State]) Place(job Job) int {
	queued, ahead := q.jobs[job], 0
	for _, class := range q.classes[queued.Queue] {
		ahead += class.search(queued.Rank)
	}
	return ahead + 1
}

// InOrder returns the jobs of a queue, first to last.
func (q *Queues[Job, State]) InOrder(queue string) []Job {
	var all []*queuedJob[Job, State]
	for _, class := range q.classes[queue] {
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
	for _, classes := range q.classes {
		count += len(classes)
	}
	return count
}

// Put adds or moves a job, and returns its class.
func (q *Queues[Job, State]) Put(job Job, at Position) *Class[Job, State] {
	q.Remove(job)
	if q.classes[at.Queue] == nil {
		q.classes[at.Queue] = map[string]*Class[Job, State]{}
	}
	class := q.classes[at.Queue][at.Class]
	if class == nil {
		class = &Class[Job, State]{}
		q.classes[at.Queue][at.Class] = class
	}
	queued := &queuedJob[Job, State]{Position: at, job: job, class: class}
	class.jobs = slices.Insert(class.jobs, class.search(at.Rank), queued)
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
	class := queued.class
	i := class.search(queued.Rank)
	class.jobs = slices.Delete(class.jobs, i, i+1)
	if len(class.jobs) == 0 {
		delete(q.classes[queued.Queue], queued.Class)
	}
	if len(q.classes[queued.Queue]) == 0 {
		delete(q.classes, queued.Queue)
	}
}
