package engine

import (
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// assumeBootingNodes lets plans count on what booting nodes will offer.
func (c *cycle) assumeBootingNodes() {
	for _, pool := range c.pools.pools {
		for _, member := range pool.Members {
			node := member.Node
			// A node that runs jobs has booted, and what it lacks now is a fault.
			isNew := member.State == nodestate.Starting || isArriving(node, bootGrace, c.now) && len(c.jobs.byNode[node.Name]) == 0
			if isNew && pool.Shape != nil && pool.IsBooting(member) && c.growth.assumed[node.Name] == nil {
				c.assume(pool.Booted(node))
			}
		}
	}
}

func (c *cycle) assume(node placement.Assumed) {
	c.future.view.Assume(node)
	c.growth.assumed[node.Node.Name] = node.Node
}

// awaitNodes asks for the nodes of a plan, and keeps from later jobs what it may.
func (c *cycle) awaitNodes(r *request, plan *scaleUpPlan) {
	job := r.job
	for _, node := range plan.added {
		c.assume(node)
	}
	c.growth.add(plan, r.podCount())
	if plan.startsAttempt {
		job.ticket.StartAttempt(plan.source)
	}
	if r.scaleUpMethod() != v1alpha1.ScaleUpNone {
		job.ticket.SetProgress(plan.progress)
		unsent := c.pools.unsentOf(job)
		put(c.pools.unsentFor, r.queue.Name, unsent, unsent != "")
	}

	charge := plan.estimate
	if charge == nil {
		charge = c.chargeOf(r, plan.assignments)
	}
	c.future.view.Hold(job.uid, plan.assignments)
	c.future.ledger.Add(charge)
	c.growth.awaiting.Add(charge)
	c.present.view.Hold(job.uid, plan.onJoined)
	// A job that nothing is coming for must not hold up those behind it.
	if plan.progress.Starting > 0 || job.phase() == recovering {
		c.present.ledger.Add(charge)
		c.heldQuota = append(c.heldQuota, heldQuota{job.uid, charge})
		if !c.lendsOlderNodes(r, plan) {
			c.present.view.Hold(job.uid, plan.onOlder)
		}
	}
}

// lendsOlderNodes reports whether later jobs may have the usable nodes of a plan while its others
// boot. The job then buys replacements, so it lends only while those would still come in time.
// It lends no quota, which nothing could replace.
func (c *cycle) lendsOlderNodes(r *request, plan *scaleUpPlan) bool {
	if !plan.hasRoomToSpare || r.job.phase() == recovering || r.job.ticket.Attempt().Attempts > 1 {
		return false
	}
	return c.now.Before(r.job.ticket.Attempt().Since.Add(r.timeouts.scaleUp / 3))
}

func (c *cycle) failScaleUp(job *jobState, message string) {
	if attempt := job.ticket.Attempt(); attempt.Pool == "" && attempt.Joined == 0 && c.pools.unsentOf(job) == "" {
		c.pools.noteUnanswered(c.pools.signals[scaleup.JobKey(job.uid)])
	}
	job.ticket.FailAttempt(message, backoff(c.options.ScaleUpBackoff, maxBackoff, int(job.ticket.Attempt().Attempts)))
	delete(c.pools.answers, scaleup.JobKey(job.uid))
	c.pools.rememberFailures(job.ticket.Status().ScaleUp)
}
