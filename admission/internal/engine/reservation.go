package engine

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// maxReservations go to the queues whose turn comes first. Each idles GPUs, and is planned in every cycle.
const maxReservations = 8

// shortLimit is the longest limit of a job that may use reserved nodes while nobody knows when they will be free.
const shortLimit = 10 * time.Minute

// reservation keeps nodes for a job as they drain.
type reservation struct {
	job         *jobState
	assignments []placement.Assignment
	// wanted is what the job would be charged, and quota is what of that would still be
	// lacking once the jobs in its way have ended.
	wanted *quota.Charge
	quota  quota.Amounts
	// freeAt is the last deadline of those jobs, and openEnded is true if one has none.
	freeAt    time.Time
	openEnded bool
	// why completes the sentence that tells other jobs about it.
	why string
}

// podSets is the form that a Ticket shows. It is nil if the reservation is.
func (r *reservation) podSets() []v1alpha1.PodSetAdmission {
	if r == nil || len(r.assignments) == 0 {
		return nil
	}
	return pinning.PodSets(toStored(r.assignments))
}

// drainedFit is where a job would go once all jobs that can be expected to end have. If it
// does not fit even then, it never will.
type drainedFit struct {
	fits        bool
	assignments []placement.Assignment
	// These counts are the trigger's, the job store's, the shapes' and the cycle's when it was worked out.
	layout, turnover uint64
	answers, holders int
}

func (s *state) starvesAt(job *jobState, queue *quota.Queue) time.Time {
	return job.ticket.WaitingSince().Add(s.histories.reserveAfter(queue))
}

func (c *cycle) hasRoomToReserve(queue string) bool {
	return len(c.reservations) < maxReservations && !c.progressOf(queue).hasReservation
}

// planReservation returns a reservation for the first job of a queue that lacks capacity: at once
// if limits say when it will have that, and otherwise once it starves. It may return nil.
func (p *planner) planReservation(o *outcome) *reservation {
	c := p.cycle
	if !o.starves || p.job.isAdmitted() || !c.hasRoomToReserve(p.queue.Name) {
		return nil
	}
	r := p.reserveByDeadlines()
	if r == nil && !p.clock.hasPassed(c.starvesAt(p.job, p.queue)) {
		return nil
	}
	ready := p.place(search{capacity: capacity{c.present.view, quota.NewLedger()}, rank: p.job.drained.keptFirst(), knownValid: true}, p.scopes())
	if r == nil {
		o.drained = p.fitDrained(nodesOf(ready.Assignments))
		r = p.reserveDrained(o.drained, ready.Fits)
	}
	// Nodes would idle for as long as a job lacks only quota, and other queues can use them. That
	// is not so while the quota is that of jobs that are leaving.
	if r != nil && ready.Fits && !r.freeAt.Equal(c.now) {
		r.assignments = nil
	}
	return r
}

func (p *planner) reserveDrained(drained *drainedFit, lacksOnlyQuota bool) *reservation {
	if !drained.fits {
		return nil
	}
	c := p.cycle
	r := &reservation{job: p.job, assignments: drained.assignments, why: "which has waited longer than reserveAfter"}
	r.wanted = c.chargeOf(p.request, r.assignments)
	if lacksOnlyQuota {
		r.quota = quota.Lacking(r.wanted, nil)
		r.openEnded = true
		return r
	}
	var freed []*quota.Charge
	for job := range c.endingOn(r.assignments) {
		freed = append(freed, job.charge)
		r.freeAt = latest(r.freeAt, job.endsBy())
		r.openEnded = r.openEnded || job.isAdmitted() && job.endsBy().IsZero()
	}
	r.quota = quota.Lacking(r.wanted, freed)
	return r
}

func (s *state) willEnd(job *jobState) bool {
	return s.jobs.leaving.Has(job) || job.isAdmitted() && !job.object.Endless
}

// endingOn returns the jobs on the assignments' nodes that can be expected to end.
func (s *state) endingOn(assignments []placement.Assignment) sets.Set[*jobState] {
	ending := sets.New[*jobState]()
	for _, assignment := range assignments {
		for job := range s.jobs.byNode[assignment.Node] {
			include(ending, job, s.willEnd(job))
		}
	}
	return ending
}

// drainedCapacity lacks every job that can be expected to end.
func (c *cycle) drainedCapacity() capacity {
	if c.drained != nil {
		return *c.drained
	}
	view := c.present.view.Without(func(owner types.UID) bool {
		job := c.jobs.byUID[owner]
		return job != nil && c.willEnd(job)
	})
	c.drained = &capacity{view, c.drainedLedger()}
	return *c.drained
}

func (s *state) drainedLedger() *quota.Ledger {
	ledger := quota.NewLedger()
	for job := range s.jobs.endless {
		ledger.Add(job.charge)
	}
	return ledger
}

// keptFirst ranks the nodes of a fit before others. The fit may be nil.
func (d *drainedFit) keptFirst() func(*corev1.Node) int {
	kept := nodesOf(cmp.Or(d, &drainedFit{}).assignments)
	return func(node *corev1.Node) int { return rankFirst(kept, node) }
}

// fitDrained takes the nodes that are ready for a pod now, and then those with the fewest jobs. It
// goes by the last answer for as long as that has the former, and the drained cluster or its jobs are the same.
func (p *planner) fitDrained(ready sets.Set[string]) *drainedFit {
	c := p.cycle
	last := cmp.Or(p.job.drained, &drainedFit{})
	kept := nodesOf(last.assignments)
	d := &drainedFit{layout: c.trigger.layout, turnover: c.jobs.turnover, answers: countAnswers(p.shapes), holders: c.holders}
	isAsGood := last.answers == d.answers && last.holders == d.holders && (!last.fits || kept.IsSuperset(ready))
	if isAsGood && last.layout == d.layout && d.holders == 0 {
		return last
	}
	if isAsGood && last.turnover == d.turnover && last.fits {
		d.assignments = p.fitAgain(last)
		d.fits = d.assignments != nil
		if d.fits {
			return d
		}
	}
	s := search{capacity: c.drainedCapacity(), knownValid: true}
	s.rank = func(node *corev1.Node) int {
		return rankFirst(ready, node) * (1 + 2*len(c.jobs.byNode[node.Name]) + rankFirst(kept, node))
	}
	assignments, misfit := p.fit(s, p.scopes())
	d.assignments = assignments
	d.fits = misfit == nil
	return d
}

// fitAgain returns as many assignments on the same nodes, or nil. It drains only those nodes, which is quick.
func (p *planner) fitAgain(last *drainedFit) []placement.Assignment {
	c, gone := p.cycle, sets.New[types.UID]()
	for job := range c.endingOn(last.assignments) {
		gone.Insert(job.uid)
	}
	s := search{capacity: capacity{c.present.view.WithoutOwners(gone), c.drainedLedger()}, rank: last.keptFirst(), knownValid: true}
	assignments, _ := p.fit(s, p.scopes())
	if len(assignments) != len(last.assignments) || !nodesOf(assignments).Equal(nodesOf(last.assignments)) {
		return nil
	}
	return assignments
}

func rankFirst(names sets.Set[string], node *corev1.Node) int {
	if names.Has(node.Name) {
		return 0
	}
	return 1
}

// yieldsTo reports whether a job may use what is reserved: it is within its guarantee and
// the other would borrow, or it will not delay the other by much.
func (r *reservation) yieldsTo(p *planner, wanted *quota.Charge, limit time.Duration) bool {
	isShort := limit > 0 && (!p.clock.now.Add(limit).After(r.freeAt) || r.openEnded && limit <= shortLimit)
	return isShort || p.cycle.ledger.Outranks(wanted, r.wanted)
}

// available returns the capacity that the job may be admitted into, if it has that time limit.
func (p *planner) available(limit time.Duration) capacity {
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
	wanted := p.likely(fewestPods)
	for _, r := range c.reservations {
		if r.yieldsTo(p, wanted, limit) {
			yielding.Insert(r.job.uid)
			ledger.Release(r.quota)
		}
	}
	if len(yielding) == 0 {
		return c.present
	}
	return capacity{c.present.view.WithoutOwners(yielding), ledger}
}
