package engine

import (
	"cmp"
	"maps"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// effort says how much work a cycle may do. A step is roughly a microsecond.
type effort struct {
	// stepsPerTenant is for one tenant's jobs that do not start.
	stepsPerTenant int
	// A whole cycle may take steps, or stepsPerNode for each node if that is more.
	steps, stepsPerNode int
	// fewClasses are all planned again after an event, which keeps every message fresh.
	fewClasses int
}

var defaultEffort = effort{stepsPerTenant: 100_000, steps: 1_000_000, stepsPerNode: 1_000, fewClasses: 32}

// cycleBudget bounds the effort of a cycle, and that of each tenant in it. Once one is spent its
// jobs are passed over, and further cycles go on from there until each has had a turn.
type cycleBudget struct {
	whole   pass
	tenants map[tenant]*pass
}

// pass gives one turn to each job of a tenant, or to all jobs, in as many cycles as that takes.
type pass struct {
	// began is the first cycle, if that is not the present one.
	began uint64
	// isOutdated is true if something has changed since a turn, so that another pass must follow.
	isOutdated bool

	// The rest are of the present cycle. isCut is true once a job has been left for the next.
	spent int
	isCut bool
	// oldestTurn is the cycle of the first outdated turn that has been let stand, or zero.
	oldestTurn uint64
}

// turn is a job's last, which stands in for a new one while the job is passed over.
type turn struct {
	// outcome is nil if it cannot be carried out twice.
	outcome      *outcome
	staleMessage bool
	// cycle and changes are the trigger's counts.
	cycle, changes uint64
	// heldBackSince is the cycle from which the job has waited only for the turns of jobs ahead, or zero.
	heldBackSince uint64
}

func (b *cycleBudget) of(job *jobState) *pass {
	t := tenantOf(job)
	if b.tenants[t] == nil {
		b.tenants[t] = &pass{}
	}
	return b.tenants[t]
}

// endCycle reports whether a pass goes on, and whether a new one must follow one that is over.
func (b *cycleBudget) endCycle(cycle uint64) (goesOn, again bool) {
	wasCut := b.whole.isCut
	goesOn = wasCut
	for _, p := range b.tenants {
		goesOn = goesOn || p.isCut
	}
	end := func(p *pass) (isOver bool) {
		// A cycle that was cut short may not have reached a tenant's last job. A pass that is up to
		// date lasts while any goes on, or two that are out of step would restart each other for ever.
		if p.isCut || p.began > 0 && (wasCut || goesOn && !p.isOutdated) {
			*p = pass{began: cmp.Or(p.began, cycle), isOutdated: p.isOutdated}
			return false
		}
		again = again || p.isOutdated
		*p = pass{}
		return true
	}
	end(&b.whole)
	maps.DeleteFunc(b.tenants, func(_ tenant, p *pass) bool { return end(p) })
	return goesOn, again
}

// passOver ends the turn of a job that has had one in this pass, or that the budget has no room for.
func (c *cycle) passOver(job *jobState) (passed, forClass bool) {
	if c.mustPlan(job) {
		return false, false
	}
	last, own, whole := job.lastTurn, c.budget.of(job), &c.budget.whole
	for _, p := range []*pass{own, whole} {
		if last == nil || p.began == 0 || last.cycle < p.began {
			continue
		}
		if last.changes != c.trigger.changes || last.outcome.isDue(c.now) {
			p.isOutdated = true
			p.oldestTurn = min(last.cycle, cmp.Or(p.oldestTurn, last.cycle))
		}
		c.repeatTurn(job)
		return true, last.outcome.forClass
	}
	switch {
	case own.spent >= c.effort.stepsPerTenant:
		own.isCut = true
	case whole.spent >= max(c.effort.steps, c.effort.stepsPerNode*len(c.observed.nodes)):
		whole.isCut = true
	default:
		return false, false
	}
	if last != nil {
		c.repeatTurn(job)
	}
	if queue := c.tree.Queue(job.ticket.Queue()); queue.Spec.Policy == v1alpha1.PolicyBlock {
		c.pauseIfStrict(job)
	}
	return true, true
}

// mustPlan reports whether something is being done for a job that only a new plan can keep up.
func (c *cycle) mustPlan(job *jobState) bool {
	last := job.lastTurn
	if last == nil {
		return job.isNominated() || job.effects.holds
	}
	return last.outcome == nil || last.outcome.reservation != nil && !c.hasRoomToReserve(job.ticket.Queue())
}

func (c *cycle) repeatTurn(job *jobState) {
	c.carryOut(c.requestOf(job), job.lastTurn.outcome)
	if job.lastTurn.staleMessage {
		c.trigger.wakeAt(c.trigger.messagesAt)
	}
}

// holdBack keeps a job from starting or evicting until the jobs ahead that were passed over have had
// a turn with the same capacity. That takes at most one more pass. Another tenant's budget delays no job.
func (c *cycle) holdBack(job *jobState, o *outcome, t *turn) *outcome {
	if o.action != admit && o.action != preempt {
		return o
	}
	since := c.trigger.cycles
	if job.lastTurn != nil {
		since = cmp.Or(job.lastTurn.heldBackSince, since)
	}
	for _, p := range []*pass{c.budget.of(job), &c.budget.whole} {
		if p.isCut || p.oldestTurn > 0 && p.oldestTurn < since {
			t.heldBackSince = since
			return &outcome{action: deferred, message: says("jobs ahead of it await their turn"), assignments: o.assignments, holds: true, forecast: o.forecast}
		}
	}
	return o
}

// endTurn records an outcome, and charges its steps. Steps that the next cycle would have to take
// again are not charged, or a pass might never end.
func (c *cycle) endTurn(job *jobState, o *outcome, t *turn, steps int) {
	t.cycle = c.trigger.cycles
	t.changes = c.trigger.changes
	job.lastTurn = t
	switch {
	case o.action == admit:
		c.budget.whole.spent += steps
	case o.holds, o.scaleUp != nil, o.workers != nil, job.phase() == recovering, job.ticket.Attempt() != nil, job.ticket.Status().Preempting:
	default:
		t.outcome = &outcome{
			action: o.action, forClass: o.forClass, retryAt: o.retryAt, mindsHost: o.mindsHost,
			reservation: o.reservation, drained: o.drained, refusedPlaceholders: o.refusedPlaceholders, forecast: o.forecast,
		}
		c.budget.whole.spent += steps
		c.budget.of(job).spent += steps
	}
}
