package engine

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/admission/internal/pending"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
)

// cycle offers the capacity that there is to the waiting jobs, in order. What it keeps
// for a job lives only in its overlays, so nothing has to be cleaned up when the job goes.
type cycle struct {
	*state
	ctx context.Context
	// present is what a job can be admitted into: what is free, less what is kept for jobs ahead.
	present capacity
	// future adds the nodes on their way, less all that jobs ahead have asked for.
	future       capacity
	growth       *growth
	reservations []*reservation
	heldQuota    []heldQuota
	// These are nil until they are needed.
	deadlines *deadlines
	drained   *capacity
	bounds    *bounds
	soon      *soonCapacity
	// isForecast is true for a cycle that has yet to come, in which nothing is bought or evicted.
	isForecast bool
	// promised are the pods of the jobs that are about to start, which ResourceQuotas must have room for.
	promised map[*jobState][]placement.Assignment
	// holders counts the jobs that something is kept for.
	holders int
	queues  map[string]*queueProgress
	// misfits and descriptions remember searches that like jobs of other queues would only repeat.
	misfits      map[searchKey]*placement.Result
	descriptions map[descriptionKey]string
	// nodePools is for poolsOf.
	nodePools map[*corev1.Node][]*scaleup.Pool
	// mayLeaveOut is true while sleeping classes may be left out of the round.
	mayLeaveOut bool
	// refreshMessages is true when messages are brought up to date, and not only reasons.
	refreshMessages bool
	// recheckMessages is true when those of all sleeping classes count as stale.
	recheckMessages bool
	// classes counts those that wait, and refreshed those that were planned only for their message.
	classes, refreshed int
}

// queueProgress is what the jobs of one queue have left for those behind them.
type queueProgress struct {
	// next is the request of the job whose turn it is.
	next *request
	// blocked, if set, is the job that no further one may pass.
	blocked *jobState
	// paused is true when a job that may not be overtaken was deferred.
	paused         bool
	hasReservation bool
}

func (p *queueProgress) isClosed() bool { return p.blocked != nil || p.paused }

// cycleMode is a mode that has state of its own for each cycle.
type cycleMode interface{ beginCycle(*cycle) }

type round = pending.Round[*jobState, classState]

func newCycle(ctx context.Context, s *state) *cycle {
	return &cycle{
		state:           s,
		ctx:             ctx,
		present:         capacity{s.observed.cluster.View(), s.ledger.Fork()},
		future:          capacity{s.observed.cluster.View(), s.ledger.Fork()},
		growth:          newGrowth(s.pools.shares.next()),
		queues:          map[string]*queueProgress{},
		promised:        map[*jobState][]placement.Assignment{},
		misfits:         map[searchKey]*placement.Result{},
		descriptions:    map[descriptionKey]string{},
		nodePools:       map[*corev1.Node][]*scaleup.Pool{},
		refreshMessages: !s.now.Before(s.trigger.messagesAt),
	}
}

func (c *cycle) run(modes ...cycleMode) {
	c.trigger.begin()
	c.classes = c.pending.Classes()
	if c.refreshMessages {
		c.beginMessages()
	}
	for _, mode := range modes {
		mode.beginCycle(c)
	}
	if c.classes > 0 {
		c.assumeBootingNodes()
	}
	c.mayLeaveOut = c.hasManyClasses()
	for round, events := c.newRound(), c.trigger.events; !round.Done(); {
		round.Advance(c.takeTurn(round))
		// What a turn has freed may help a class that was left out.
		if c.mayLeaveOut && c.trigger.events != events {
			c.mayLeaveOut = false
			round.Restore()
		}
	}

	goesOn, again := c.budget.endCycle(c.trigger.cycles)
	if goesOn && c.refreshMessages {
		// The rest of the pass has its messages refreshed too.
		c.trigger.messagesAt = c.now
	}
	if goesOn || again {
		c.trigger.goOn()
	}
	if c.growth.shares.areUnsettled() {
		c.trigger.runCycle()
	}
	c.out.Signals = c.publishSignals(c.classes > 0)
	c.out.Changed = true
	c.hadHolders = c.holders > 0
	if c.refreshMessages {
		c.shapes.dropUnused(c.now)
	}
}

// takeTurn decides about the job at the head of the round, and reports whether that
// settles the rest of its class too.
func (c *cycle) takeTurn(round *round) (forClass bool) {
	job, class := round.Head()
	if job.phase() == revoking {
		// A preemption earlier in this cycle has evicted a job that was growing.
		return false
	}
	s, take := class.State.sleep, c.decide
	switch isAsleep := c.isAsleep(job, s); {
	case isAsleep && c.isDueForMessage(s):
		c.refreshed++
		return c.decideUncharged(round)
	case isAsleep && !c.mayReserve(s):
		c.letSleep(round, s)
		return true
	case isAsleep:
		take = c.renewReservation
	case c.progressOf(job.ticket.Queue()).isClosed():
		return c.decideUncharged(round)
	}
	if passed, forClass := c.passOver(job); passed {
		return forClass
	}
	t, before := &turn{}, c.observed.cluster.Steps()
	o := take(round, t)
	c.endTurn(job, o, t, stepsPerTurn+c.observed.cluster.Steps()-before)
	return o.forClass
}

// decideUncharged is for a turn that needs no budget: only so many messages are refreshed in
// a cycle, and a job in a closed queue takes no search.
func (c *cycle) decideUncharged(round *round) (forClass bool) {
	job, _ := round.Head()
	job.lastTurn = nil
	return c.decide(round, &turn{}).forClass
}

// decide plans the job at the head of the round, and commits the outcome.
func (c *cycle) decide(round *round, t *turn) *outcome {
	job, class := round.Head()
	r := c.requestOf(job)
	o := c.plan(r)
	for o.action == failScaleUp {
		c.commit(r, o)
		o = c.plan(r)
	}
	o = c.holdBack(job, o, t)
	c.letBackfill(round, r, o)

	// Messages describe the cluster as the plan saw it, so they go before the commit.
	t.staleMessage = !c.tell(job, &class.State, o)
	if o.forClass && !c.tellClass(round, o, false) {
		t.staleMessage = true
	}
	c.commit(r, o)

	if t.staleMessage {
		c.trigger.wakeAt(c.trigger.messagesAt)
	}
	class.State.sleep = nil
	if o.repeats {
		class.State.sleep = &sleep{
			job: job, queue: r.queue.Name, outcome: o.summary(c.sharedMessage(job)), wanted: r.likely(fewestPods),
			since: c.trigger.events, shapes: r.shapes, answers: countAnswers(r.shapes), staleMessage: t.staleMessage,
			starves: o.starves && o.action == noFit, reservedAt: c.trigger.events, plannedAt: c.now, shortage: shortageOf(round, r, o),
		}
	}
	return o
}

func (c *cycle) hasManyClasses() bool { return c.classes > c.effort.fewClasses }

func (c *cycle) progressOf(queue string) *queueProgress {
	if c.queues[queue] == nil {
		c.queues[queue] = &queueProgress{}
	}
	return c.queues[queue]
}

// requestOf is for the job at the head of its queue.
func (c *cycle) requestOf(job *jobState) *request {
	progress := c.progressOf(job.ticket.Queue())
	if progress.next == nil || progress.next.job != job {
		queue := c.tree.Queue(job.ticket.Queue())
		progress.next = &request{job: job, queue: queue, invalid: errPanicked}
		c.guard(job, func() { progress.next = c.newRequest(job, queue) })
	}
	return progress.next
}

// newRound orders queues by what they go on using. A job that has just ended must not cost
// its queue the very room that it leaves.
func (c *cycle) newRound() *round {
	staying := c.future.ledger.Fork()
	for job := range c.jobs.leaving {
		if !c.isForecast {
			staying.Remove(job.charge)
		}
	}
	return c.pending.NewRound(c.tree, func(queue *quota.Queue, next *jobState) quota.Standing {
		var wanted *quota.Charge
		if queue.HasGuarantee() || queue.HalfLife() > 0 {
			wanted = c.wantedBy(next)
		}
		return staying.Standing(queue, wanted, c.histories.pastUse(queue, wanted, c.now))
	})
}

// wantedBy estimates the charge of the job at the head of its queue.
func (c *cycle) wantedBy(job *jobState) *quota.Charge {
	if _, class := c.pending.Get(job); class.State.sleep.isOf(job) && class.State.sleep.wanted.Path[0] == c.tree.Queue(job.ticket.Queue()) {
		return class.State.sleep.wanted
	}
	return c.requestOf(job).likely(fewestPods)
}

// chargeOf prices a plan, which may count on nodes that are assumed.
func (c *cycle) chargeOf(r *request, assignments []placement.Assignment) *quota.Charge {
	if !r.job.mode.placesPods() {
		return r.likely(allPods)
	}
	charge := r.emptyCharge()
	for _, assignment := range assignments {
		item := quota.Item{Pods: 1, Usage: assignment.Usage, NodeLabels: c.observed.labelsOfNode(assignment.Node)}
		if assumed := c.growth.assumed[assignment.Node]; assumed != nil {
			item.NodeLabels = assumed.Labels
		}
		charge.Items = append(charge.Items, item)
	}
	return charge
}
