package engine

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
)

// reservation keeps nodes for a job as they drain.
type reservation struct {
	job         *jobState
	assignments []placement.Assignment
	// wanted is what the job would be charged, and quota what is kept for it, which may be nil.
	wanted, quota *quota.Charge
	// freeAt is the last deadline of the jobs on those nodes, or zero if none has one.
	freeAt time.Time
}

// planReservation returns a reservation for the first job of a queue that has starved
// for long enough, and otherwise nil.
func (p *planner) planReservation(o *outcome) *reservation {
	c := p.cycle
	if !o.starves || p.job.isAdmitted() || c.progressOf(p.queue.Name).hasReservation ||
		!p.clock.hasPassed(p.job.ticket.WaitingSince().Add(p.timeouts.reserveAfter)) {
		return nil
	}
	// If the job does not fit even without all that can be expected to end, it never will.
	drained := search{rank: func(node *corev1.Node) int { return len(c.jobs.byNode[node.Name]) }}
	drained.ledger = quota.NewLedger()
	drained.view = c.present.view.Without(func(owner types.UID) bool {
		job := c.jobs.byUID[owner]
		return job == p.job || job != nil && (c.jobs.leaving.Has(job) || job.isAdmitted() && !job.object.Endless)
	})
	assignments, misfit := p.fit(drained, p.scopes())
	if misfit != nil {
		return nil
	}

	r := &reservation{job: p.job, assignments: assignments, wanted: c.chargeOf(p.request, assignments)}
	for _, assignment := range assignments {
		for job := range c.jobs.byNode[assignment.Node] {
			r.freeAt = latest(r.freeAt, job.endsBy())
		}
	}
	if o.scaleUp == nil && o.misfit.overQuota {
		r.quota = r.wanted
	}
	return r
}

// available returns the capacity that the job may be admitted into. It may have what is
// reserved for another if it must end before those nodes are due to be free, or if it is
// within its guarantee and the other would borrow.
func (p *planner) available() capacity {
	c := p.cycle
	if p.job.isAdmitted() {
		ledger := c.present.ledger.Fork()
		ledger.Remove(c.chargeFor(p.job, p.job.admission.path, p.job.admission.released))
		return capacity{c.present.view, ledger}
	}
	if len(c.reservations) == 0 {
		return c.present
	}
	ledger, yielding := c.present.ledger.Fork(), sets.New[types.UID]()
	wanted, limit := p.likely(fewestPods), p.job.object.Deadline
	for _, r := range c.reservations {
		endsInTime := limit > 0 && !c.now.Add(limit).After(r.freeAt)
		if endsInTime || c.ledger.Outranks(wanted, r.wanted) {
			yielding.Insert(r.job.uid)
			ledger.Remove(r.quota)
		}
	}
	if len(yielding) == 0 {
		return c.present
	}
	return capacity{c.present.view.Without(yielding.Has), ledger}
}
