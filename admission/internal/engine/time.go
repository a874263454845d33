package engine

import (
	"container/heap"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

const maxBackoff = time.Hour

// clock answers questions about deadlines, and remembers when the first answer will change.
type clock struct {
	now time.Time
	// next is when to look again, or zero.
	next time.Time
}

func (c *clock) hasPassed(deadline time.Time) bool {
	if c.now.Before(deadline) {
		c.wakeAt(deadline)
		return false
	}
	return true
}

func (c *clock) wakeAt(at time.Time) { c.next = earliest(c.next, at) }

// timer is a job's place in timers.
type timer struct {
	at    time.Time
	index int
}

// timers is a heap of the jobs that must be synced at a certain time.
type timers []*jobState

func (t timers) Len() int           { return len(t) }
func (t timers) Less(i, j int) bool { return t[i].timer.at.Before(t[j].timer.at) }

func (t timers) Swap(i, j int) {
	t[i], t[j] = t[j], t[i]
	t[i].timer.index = i
	t[j].timer.index = j
}

func (t *timers) Push(x any) {
	job := x.(*jobState)
	job.timer.index = len(*t)
	*t = append(*t, job)
}

func (t *timers) Pop() any {
	last := len(*t) - 1
	job := (*t)[last]
	*t = slices.Delete(*t, last, last+1)
	return job
}

// set replaces the job's timer. The zero time stops it.
func (t *timers) set(job *jobState, at time.Time) {
	if !job.timer.at.IsZero() {
		heap.Remove(t, job.timer.index)
	}
	job.timer.at = at
	if !at.IsZero() {
		heap.Push(t, job)
	}
}

func (t timers) next() time.Time {
	if len(t) == 0 {
		return time.Time{}
	}
	return t[0].timer.at
}

// timeouts are a queue's durations. The API server fills in defaults, but a queue
// may come from a file, or be deleted under its running jobs.
type timeouts struct {
	bind, recovery, scaleUp, minRunTime time.Duration
}

func timeoutsOf(spec *v1alpha1.QueueSpec) timeouts {
	or := func(d *metav1.Duration, fallback time.Duration) time.Duration {
		if d == nil {
			return fallback
		}
		return d.Duration
	}
	return timeouts{
		bind:       or(spec.BindTimeout, 2*time.Minute),
		recovery:   or(spec.RecoveryTimeout, 0),
		scaleUp:    or(spec.ScaleUp.Timeout, 20*time.Minute),
		minRunTime: or(spec.Preemption.MinRunTime, 0),
	}
}

// backoff doubles first for each failure after the first.
func backoff(first, limit time.Duration, failures int) time.Duration {
	wait := first
	for ; failures > 1 && wait < limit; failures-- {
		wait *= 2
	}
	return min(wait, max(first, limit))
}

// earliest treats the zero time as never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
