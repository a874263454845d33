package engine

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// attempt returns the job's running attempt to get nodes, or nil.
func (en *entry) attempt() *v1alpha1.ScaleUpStatus {
	if status := en.ticket.Status.ScaleUp; status != nil && status.Since != nil {
		return status
	}
	return nil
}

func (en *entry) isAttempting(from source) bool {
	attempt := en.attempt()
	return attempt != nil && from == source{attempt.Pool, attempt.Domain}
}

// cameFor reports whether the node joined during the job's attempt.
func (en *entry) cameFor(node *corev1.Node) bool {
	attempt := en.attempt()
	return attempt != nil && node != nil && !node.CreationTimestamp.Time.Before(attempt.Since.Truncate(time.Second))
}

func (en *entry) failureAt(from source) *v1alpha1.ScaleUpFailure {
	if status := en.ticket.Status.ScaleUp; status != nil {
		for i, failure := range status.Failures {
			if from == (source{failure.Pool, failure.Domain}) {
				return &status.Failures[i]
			}
		}
	}
	return nil
}

// signalsOf returns the keys of the signals that the job's attempt may be part of.
func signalsOf(en *entry) []string {
	attempt := en.attempt()
	switch {
	case attempt == nil:
		return nil
	case attempt.Pool == "":
		return []string{scaleup.JobKey(en.uid)}
	default:
		return []string{scaleup.JobKey(en.uid), scaleup.PoolKey(attempt.Pool)}
	}
}

// awaitNodes records that the job waits for the nodes of a plan, and for unplanned
// more, and keeps from later jobs what it may.
func (c *cycle) awaitNodes(d *demand, from source, slots []placement.Assignment, charge *quota.Charge, unplanned int) verdict {
	asked, starting := countNodes(slots, placement.New)+unplanned, countNodes(slots, placement.Starting)
	v := verdict{reason: v1alpha1.ReasonWaitingForNodes, scaling: true}
	if asked > 0 || d.waitReason() == v1alpha1.ReasonScalingUp {
		v.reason = v1alpha1.ReasonScalingUp
	}
	if d.scaleUpMethod() != v1alpha1.ScaleUpNone {
		c.continueAttempt(d, from, v.reason)
	}

	var came, usable []placement.Assignment
	for _, slot := range slots {
		switch node := c.nodes[slot.Node]; {
		case slot.Tier == placement.Starting:
			c.cycleAgainAt(arrivesBy(node, d.scaleUp))
		case slot.Tier == placement.Usable && d.cameFor(node):
			came = append(came, slot)
		case slot.Tier == placement.Usable:
			usable = append(usable, slot)
		}
	}
	ready := countNodes(came, placement.Usable)
	if unplanned > 0 {
		starting = max(starting, min(asked, c.startingFor(d)))
		asked -= starting - countNodes(slots, placement.Starting)
	}

	// A job that nothing is coming for must not hold up those behind it.
	v.arriving = starting > 0
	v.lacksRoom = !v.arriving
	c.future.view.Hold(d.uid, slots)
	c.future.ledger.Add(charge)
	c.awaiting.Add(charge)
	if c.present.view.Hold(d.uid, came); v.arriving || d.isRecovering() {
		c.present.view.Hold(d.uid, usable)
		c.present.ledger.Add(charge)
	}

	total, joined := asked+starting+ready, starting+ready
	if attempt := d.attempt(); attempt != nil {
		assign(c.Engine, d.entry, &attempt.Asked, int32(total))
		assign(c.Engine, d.entry, &attempt.Joined, int32(joined))
		assign(c.Engine, d.entry, &attempt.Ready, int32(ready))
	}
	v.message = says("the job fits, and waits for " + plural(starting, "starting node") + " to be ready")
	if v.reason == v1alpha1.ReasonScalingUp {
		v.message = says(describeAttempt(from, total, joined, ready))
	}
	return v
}

func describeAttempt(from source, asked, joined, ready int) string {
	what := "up to " + plural(asked, "node")
	if from.pool != "" {
		what = plural(asked, "node") + " of pool " + from.pool
	}
	if from.domain != "" {
		what += " in " + from.domain
	}
	return fmt.Sprintf("asked for %s: %d joined, %d ready", what, joined, ready)
}

// startingFor counts the nodes that came during the job's attempt and do not show
// their devices yet.
func (c *cycle) startingFor(d *demand) (count int) {
	for _, node := range c.scale.starting {
		if d.cameFor(node) && c.isArriving(node, d.scaleUp) && c.assumed[node.Name] == nil &&
			slices.ContainsFunc(d.podSets, func(set placement.PodSet) bool { return scaleup.Suits(set.Pod.Object(), node) }) {
			count++
		}
	}
	return count
}

func (c *cycle) continueAttempt(d *demand, from source, reason string) {
	status := d.ticket.Status.ScaleUp
	if status == nil {
		status = &v1alpha1.ScaleUpStatus{}
		d.ticket.Status.ScaleUp = status
	}
	// Nodes that are asked for late still get the whole timeout.
	startsAsking := reason == v1alpha1.ReasonScalingUp && d.waitReason() == v1alpha1.ReasonWaitingForNodes
	if !d.isAttempting(from) || startsAsking {
		status.Pool, status.Domain, status.Since = from.pool, from.domain, new(metav1.NewTime(c.now))
		status.Attempts++
		c.unwritten.Insert(d.entry)
	}
	c.cycleAgainAt(status.Since.Add(d.scaleUp))
}

// stopScaling ends the job's attempt. Its failures are kept for their back-off.
func (e *Engine) stopScaling(en *entry) {
	attempt := en.attempt()
	if attempt == nil {
		return
	}
	attempt.Since, attempt.Asked, attempt.Joined, attempt.Ready = nil, 0, 0, 0
	if len(attempt.Failures) == 0 {
		en.ticket.Status.ScaleUp = nil
	}
	e.unwritten.Insert(en)
}
