package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// retryAfterTimeout is when a job that the search gave up on is tried again.
const retryAfterTimeout = 5 * time.Second

// planner works out the outcome for one job. It reads the cycle, and changes nothing.
type planner struct {
	*request
	cycle *cycle
	clock clock
	// These are passed on in the outcome.
	steps, refusedPlaceholders int
	mindsHost                  bool
}

func (c *cycle) newPlanner(r *request) *planner {
	return &planner{request: r, cycle: c, clock: clock{now: c.now}}
}

// plan says what to do for a waiting job.
func (c *cycle) plan(r *request) *outcome {
	var o *outcome
	c.guard(r.job, func() { o = c.newPlanner(r).plan() })
	if o == nil {
		return &outcome{action: reject, reason: v1alpha1.ReasonInvalid, message: says(r.job.panicked)}
	}
	// A message may search too.
	if describe := o.message; describe != nil {
		o.message = sync.OnceValue(func() (message string) {
			c.guard(r.job, func() { message = describe() })
			return message
		})
	}
	return o
}

func (p *planner) plan() *outcome {
	o := p.job.mode.plan(p)
	o = p.evaluate(o)
	if !p.cycle.isForecast {
		o = p.deferIfOverResourceQuota(p.deferIfNotReady(o))
	}
	o.reservation = p.planReservation(o)

	o.retryAt = p.clock.next
	o.steps = p.steps
	o.refusedPlaceholders = p.refusedPlaceholders
	o.forClass = o.forClass && !p.hasOwnClaims && p.job.panicked == ""
	o.repeats = o.repeats && (o.forClass || p.job.standing.unique) && (o.reservation == nil || o.action == noFit) && o.refusedPlaceholders == 0 &&
		!p.isStrict() && !p.job.isAdmitted() && (o.action != deferred || !p.job.isNominated())
	o.mindsHost = p.mindsHost
	return o
}

// precheck returns an outcome that needs no look at any node, or nil.
func (p *planner) precheck() *outcome {
	if refused := p.cycle.shapes.refusalOf(p.job.object); refused != nil && !p.job.isAdmitted() {
		o := rejectAsInvalid("the API server refuses the job's pod: " + refused.message)
		// A refusal binds only the template that was tried.
		o.forClass = p.job.standing.refused
		o.needsDryRun = p.clock.hasPassed(refused.retryAt)
		return o
	}
	switch {
	case p.invalid != nil && p.awaitsFirstDryRun():
		return awaitDryRun()
	case p.invalid != nil:
		return rejectAsInvalid(p.invalid.Error())
	case p.job.phase() == recovering:
		return nil
	case p.cycle.progressOf(p.queue.Name).isClosed():
		return p.waitInClosedQueue()
	}
	// A nominated job keeps its nomination, and is deferred once it fits.
	if other := p.unscheduledJob(); other != nil && !p.job.isNominated() {
		return refuse(block, v1alpha1.ReasonBlocked, fmt.Sprintf("the pods of %s are not all bound yet, and the queue sets waitForPodsScheduled", other.nameFor(p.job)))
	}
	return nil
}

func (p *planner) waitInClosedQueue() *outcome {
	if blocked := p.cycle.progressOf(p.queue.Name).blocked; blocked != nil {
		return refuse(block, v1alpha1.ReasonBlocked, describeBlocker(blocked, p.job))
	}
	return &outcome{action: deferred, forClass: true, message: says("a job ahead of it awaits its dry run")}
}

func awaitDryRun() *outcome {
	return &outcome{action: deferred, forClass: true, needsDryRun: true, message: says("it awaits a dry run of its pod")}
}

// findCapacity admits the job if it can, and otherwise does the cheapest thing that will
// make it fit: wait for pods that are leaving, grow a pool, preempt, or ask the
// autoscaler for whatever it can find.
func (p *planner) findCapacity() *outcome {
	scopes, now := p.scopes(), search{capacity: p.available(p.limit)}
	assignments, misfit := p.fit(now, scopes)
	switch {
	case misfit == nil:
		return admitOn(assignments)
	case p.awaitsFirstDryRun():
		// What the template says may be wrong, so neither tell nor spend anything.
		o := awaitDryRun()
		o.misfit = misfit
		o.starves = !misfit.isFinal()
		return o
	case misfit.isFinal(), p.cycle.isForecast:
		return misfit.outcome()
	}

	soon := p.cycle.observed.gaps.closed(now)
	if o := p.awaitDevices(soon, scopes, misfit); o != nil {
		return o
	}
	if o := p.awaitExits(soon, scopes, misfit); o != nil {
		return o
	}
	growth := newScaleUpPlanner(p, scopes, misfit)
	if o := growth.growPool(); o != nil {
		return o
	}
	// With no pools listed, spanning them is better than waiting for ever.
	if !misfit.beyondQuota && len(scopes) > 1 && len(p.queue.Spec.Pools) == 0 && !p.maySpanPools() {
		if spanning, still := p.fit(now, anyNode); still == nil {
			return admitOn(spanning)
		}
	}
	if o := (preemptor{p}).preempt(soon, scopes, misfit); o != nil {
		return o
	}
	if o := growth.askAutoscaler(); o != nil {
		return o
	}
	return growth.refusal.outcome()
}

func admitOn(assignments []placement.Assignment) *outcome {
	return &outcome{action: admit, assignments: assignments, message: func() string { return "there is room for " + describeAssignments(assignments) }}
}

// awaitExits keeps a job waiting for capacity that is about to be free, so that it
// neither evicts nor buys for nothing. Only a preemptor waits for pods to end; any job
// waits the moment that it takes to release an ended pod's claims.
func (p *planner) awaitExits(s search, scopes []scope, misfit *fitError) *outcome {
	var leaving []*jobState
	if p.mayPreempt() {
		leaving = p.cycle.jobs.leaving.UnsortedList()
	}
	if len(leaving) == 0 && (misfit.beyondQuota || !p.cycle.observed.cluster.HasAbandonedClaims()) {
		return nil
	}
	s.capacity = p.cycle.withoutLeaving(s.capacity, leaving)
	assignments, still := p.fit(s, scopes)
	if still != nil {
		return nil
	}
	o := &outcome{action: awaitExits, message: says(exitsMessage), assignments: assignments, holds: true, misfit: misfit, preempting: p.job.ticket.Status().Preempting}
	if len(leaving) > 0 {
		o.verdict = v1alpha1.VerdictMustPreempt
	}
	// This takes a moment, which is no cause to rewrite a Ticket.
	if o.preempting || p.job.ticket.Shows("") {
		o.reason = misfit.reason
	}
	return o
}

const exitsMessage = "room is kept for the job while the pods that had it exit"

// deferIfNotReady holds back a job that is about to start, evict or buy on a stale dry
// run, or to start while its queue waits for pods. Meanwhile nobody behind gets its capacity.
func (p *planner) deferIfNotReady(o *outcome) *outcome {
	spends := o.action == admit || o.action == preempt || o.scaleUp != nil && o.scaleUp.startsAttempt
	stale := spends && slices.ContainsFunc(p.shapes, func(s *shape) bool { return !p.isFresh(s, p.clock.now) })
	switch {
	case stale:
		held := awaitDryRun()
		held.misfit = o.misfit
		held.starves = o.starves
		if o.action == admit && !p.isDryRunOverdue() {
			held.forClass = false
			held.holds = true
			held.assignments = o.assignments
			held.forecast = o.forecast
		}
		return held
	case o.action == admit && p.job.phase() != recovering && p.unscheduledJob() != nil:
		return &outcome{action: deferred, message: says("the queue sets waitForPodsScheduled"), assignments: o.assignments, holds: true, forecast: o.forecast}
	default:
		return o
	}
}

func (p *planner) isDryRunOverdue() bool {
	return slices.ContainsFunc(p.shapes, func(s *shape) bool {
		return !p.isFresh(s, p.clock.now) && p.clock.hasPassed(cmp.Or(s.askedAt, p.clock.now).Add(dryRunPatience))
	})
}

// unscheduledJob returns a job that the queue waits for under waitForPodsScheduled.
func (p *planner) unscheduledJob() *jobState {
	for _, queue := range p.queue.Path {
		if !queue.Spec.WaitForPodsScheduled {
			continue
		}
		for _, other := range inOrder(maps.Keys(p.cycle.jobs.unbound)) {
			if other != p.job && other.isAdmitted() && !other.hasScheduled() && slices.Contains(other.charge.Path, queue) {
				return other
			}
		}
	}
	return nil
}
