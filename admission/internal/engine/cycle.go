package engine

import (
	"context"
	"time"

	"github.com/gpugate/gpugate/admission/internal/pending"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/internal/nodestate"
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
	queues       map[string]*queueProgress
	// refreshMessages is true when messages are brought up to date, and not only reasons.
	refreshMessages bool
}

// queueProgress is what the jobs of one queue have left for those behind them.
type queueProgress struct {
	// next is the request of the job whose turn it is.
	next *request
	// blocked, if set, is why no further job may run.
	blocked string
	// paused is true when a job that may not be overtaken was deferred.
	paused         bool
	hasReservation bool
}

// cycleMode is a mode that has state of its own for each cycle.
type cycleMode interface{ beginCycle(*cycle) }

func newCycle(ctx context.Context, s *state) *cycle {
	return &cycle{
		state:           s,
		ctx:             ctx,
		present:         capacity{s.observed.cluster.View(), s.ledger.Fork()},
		future:          capacity{s.observed.cluster.View(), s.ledger.Fork()},
		growth:          newGrowth(),
		queues:          map[string]*queueProgress{},
		refreshMessages: !s.now.Before(s.trigger.messagesAt),
	}
}

func (c *cycle) run(modes ...cycleMode) {
	for _, mode := range modes {
		mode.beginCycle(c)
	}
	classes := c.pending.Classes()
	if classes > 0 {
		c.assumeBootingNodes()
	}
	round := c.pending.NewRound(c.tree, c.future.ledger, func(job *jobState) *quota.Charge { return c.requestOf(job).likely(fewestPods) })
	for !round.Done() {
		round.Advance(c.decide(round))
	}
	c.out.Signals = c.pools.publish(c.growth)
	c.out.Changed = true

	// Messages change with every pod that comes or goes, and each is a write.
	if c.refreshMessages {
		c.trigger.messagesAt = c.now.Add(max(time.Second, time.Duration(classes)*100*time.Millisecond))
		c.shapes.dropUnused(c.now)
	} else if classes > 0 {
		c.trigger.wakeAt(c.trigger.messagesAt)
	}
}

// decide plans the job at the head of the round and commits the outcome. It reports
// whether that settles the rest of the job's class too.
func (c *cycle) decide(round *pending.Round[*jobState, classState]) (forClass bool) {
	job, class := round.Head()
	// A preemption earlier in this cycle may have evicted a job that was growing.
	if job.phase() == revoking {
		return false
	}
	r := c.requestOf(job)
	o := c.plan(r)
	for o.action == failScaleUp {
		c.commit(r, o)
		o = c.plan(r)
	}

	// Messages describe the cluster as the plan saw it, so they go before the commit.
	c.tell(job, &class.State, o)
	if o.forClass {
		c.tellClass(round, o)
	}
	c.commit(r, o)
	if c.standingOf(job) != job.standing {
		c.jobs.resync(job)
	}
	return o.forClass
}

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
		progress.next = c.newRequest(job, c.tree.Queue(job.ticket.Queue()))
	}
	return progress.next
}

// assumeBootingNodes lets plans count on what booting nodes will offer.
func (c *cycle) assumeBootingNodes() {
	for _, pool := range c.pools.pools {
		for _, member := range pool.Members {
			node := member.Node
			if pool.Shape == nil || !pool.IsBooting(member) || c.growth.assumed[node.Name] != nil {
				continue
			}
			// A node that runs jobs has booted, and what it lacks now is a fault.
			if member.State == nodestate.Starting || isArriving(node, bootGrace, c.now) && len(c.jobs.byNode[node.Name]) == 0 {
				c.assume(pool.Booted(node))
			}
		}
	}
}

func (c *cycle) assume(node placement.Assumed) {
	c.future.view.Assume(node)
	c.growth.assumed[node.Node.Name] = node.Node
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
