package engine

import (
	"cmp"
	"math"
	"time"

	"github.com/gpugate/gpugate/admission/internal/history"
	"github.com/gpugate/gpugate/admission/internal/names"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

const (
	// A queue that does not set reserveAfter has it at so many typical run times, within these bounds.
	runTimesBeforeReserving          = 3
	minReserveAfter, maxReserveAfter = 30 * time.Minute, 32 * time.Hour
	// unknownRunTime sizes the jobs of a queue in which none has ended yet.
	unknownRunTime = time.Hour
	// pastUseWeight lets present use settle only what the past leaves close. With less, GPU-hours
	// stray from the weights where few jobs run at once.
	pastUseWeight = 16
)

// histories are by queue. Each is read from its Queue once, and from then on the Queue follows it.
type histories map[string]*history.Queue

func (h histories) observe(queue *v1alpha1.Queue, exists bool) {
	if !exists || h[queue.Name] == nil {
		put(h, queue.Name, new(history.Queue(queue.Status.History)), exists)
	}
}

func (h histories) of(queue *quota.Queue) *history.Queue {
	return cmp.Or(h[queue.Name], &history.Queue{})
}

func (h histories) recordUse(tree *quota.Tree, ledger *quota.Ledger, now time.Time) {
	for _, queue := range tree.WithHalfLife() {
		h.of(queue).SetBorrowed(ledger.Borrowed(queue), now, queue.HalfLife())
	}
}

// pastUse is what a queue's past adds to its present use. Half of what the next job would add
// counts too, or a queue of little weight would gain from each job being a large step for it.
func (h histories) pastUse(queue *quota.Queue, wanted *quota.Charge, now time.Time) float64 {
	halfLife := queue.HalfLife()
	if halfLife == 0 {
		return 0
	}
	runTime := h.of(queue.Path[1]).RunTime("")
	step := float64(wanted.Devices()) * (1 - math.Exp2(-runTime.Seconds()/halfLife.Seconds()))
	return pastUseWeight * (h.of(queue).PastUse(now, halfLife) + step/2)
}

// reserveAfter returns how long a job of the queue waits before it starves. While no job has
// ended, those that run are long ones.
func (h histories) reserveAfter(queue *quota.Queue) time.Duration {
	if set := queue.Spec.ReserveAfter; set != nil {
		return set.Duration
	}
	typical := cmp.Or(h.of(queue).TypicalRunTime(), maxReserveAfter)
	return min(max(coarse(runTimesBeforeReserving*typical), minReserveAfter), maxReserveAfter)
}

// expectedRunTime is what ShortFirst goes by for a job that has no limit.
func (h histories) expectedRunTime(queue *quota.Queue, job *jobState) time.Duration {
	return coarse(cmp.Or(h.of(queue).RunTime(job.group()), unknownRunTime))
}

// coarse rounds to an hour times a power of two, so that jobs are not ranked anew whenever one ends.
func coarse(d time.Duration) time.Duration {
	return time.Duration(math.Exp2(math.Round(math.Log2(d.Hours()))) * float64(time.Hour))
}

// group is equal for like jobs. It leaves out all that a user could change for free, such as a name.
func (job *jobState) group() string {
	devices := job.devices
	if devices == 0 && job.charge != nil {
		devices = job.charge.Devices()
	}
	return names.Hash(job.namespace, devices)
}

// recordRun notes how long an admitted job has run, now that it ends.
func (s *state) recordRun(job *jobState) {
	queue := s.tree.Queue(job.ticket.Queue())
	if queue == nil {
		return
	}
	h := s.histories
	reserveAfter, expected := h.reserveAfter(queue), h.expectedRunTime(queue, job)
	for _, ancestor := range queue.Path {
		if ancestor == queue || ancestor.Spec.FairShare.HalfLife != nil {
			h.of(ancestor).AddRun(job.group(), s.now.Sub(job.ticket.Status().Admission.AdmittedAt.Time))
		}
	}
	s.out.Changed = true

	if queue.Spec.Order == v1alpha1.OrderShortFirst && (h.reserveAfter(queue) != reserveAfter || h.expectedRunTime(queue, job) != expected) {
		for _, waiting := range s.pending.InOrder(queue.Name) {
			s.jobs.resync(waiting)
		}
	}
}
