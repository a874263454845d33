package engine

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/admission/internal/ticket"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// commit carries out a new outcome.
func (c *cycle) commit(r *request, o *outcome) {
	logOutcome(klog.FromContext(c.ctx), r, o)
	c.carryOut(r, o)
}

func (c *cycle) carryOut(r *request, o *outcome) {
	job := r.job
	defer c.requeueIfMoved(job)
	c.trigger.wakeAt(o.retryAt)
	c.trigger.mindsHost = c.trigger.mindsHost || o.mindsHost
	c.askForDryRuns(r, o)
	c.noteEffects(r, o)
	job.mode.commit(c, r, o)

	switch o.action {
	case admit:
		c.admit(r, o.assignments)
		return
	case chooseWorker:
		return
	case failScaleUp:
		c.failScaleUp(job, o.message())
		return
	case preempt:
		c.evictVictims(r, o)
	case scaleUp, askAutoscaler:
		c.awaitNodes(r, o.scaleUp)
	}
	if o.holds {
		c.hold(job, o.assignments, c.chargeOf(r, o.assignments))
	}
	if o.reservation != nil {
		c.addReservation(r, o.reservation)
	}

	// A job that is about to start keeps its nomination, and its request for nodes.
	if o.action == deferred || o.action == awaitExits && !o.preempting {
		c.keepNomination(r)
	} else {
		c.leaveWaiting(r, o)
	}
}

func (c *cycle) requeueIfMoved(job *jobState) {
	if c.standingOf(job) != job.standing {
		c.jobs.resync(job)
	}
}

// noteEffects records what the outcome keeps from other jobs.
func (c *cycle) noteEffects(r *request, o *outcome) {
	job := r.job
	next := effects{holds: o.holds, scalesUp: o.scaleUp != nil, reserves: o.reservation != nil, blocks: r.isStrict() && o.action != admit}
	if o.action == admit {
		// The job takes what was held for it.
		job.effects.holds = false
		c.trigger.outdated = true
	}
	c.setEffects(job, next)
	job.drained = o.drained
	var kept sets.Set[string]
	if o.reservation != nil {
		kept = nodesOf(o.reservation.assignments)
	}
	// A reservation that moves leaves its old nodes to others.
	c.trigger.wakeIf(!kept.IsSuperset(job.keptNodes))
	job.keptNodes = kept
	if o.holds {
		c.promised[job] = o.assignments
	} else if o.scaleUp != nil && o.scaleUp.source.Pool != "" {
		c.promised[job] = o.scaleUp.assignments
	}
	if next.holds || next.scalesUp || next.reserves {
		c.holders++
	}
	if next.holds || next.scalesUp || next.reserves || o.action == admit {
		clear(c.misfits)
		clear(c.descriptions)
		c.bounds = nil
	}
	if next.holds || next.scalesUp || o.action == admit {
		c.deadlines = nil
		c.drained = nil
	}
	if next.scalesUp || o.action == admit {
		c.soon = nil
	}

	var placeholders int
	if o.scaleUp != nil {
		placeholders = o.scaleUp.placeholders()
	}
	c.growth.shares.record(tenantOf(job), placeholders, o.refusedPlaceholders)
}

func (c *cycle) askForDryRuns(r *request, o *outcome) {
	for i, shape := range r.shapes {
		set := r.job.podSet(r.podSets[i].Name)
		isRefused := c.shapes.refusals[set.Key] != nil
		if o.needsDryRun && (isRefused || shape.overQuota != nil || !r.isFresh(shape, c.now)) || !isRefused && !r.isKnown(shape) {
			c.shapes.ask(r.job.namespace, set, c.now)
		}
	}
}

// admit gives a job its first assignments, or more if it is admitted already.
func (c *cycle) admit(r *request, planned []placement.Assignment) {
	job := r.job
	if !job.isAdmitted() {
		var record v1alpha1.Admission
		if r.limit > 0 {
			record.ExpiresAt = new(metav1.NewTime(c.now.Add(r.limit)))
		}
		job.devices = r.likely(allPods).Devices()
		job.admit(r.queue.PathNames(), record, describeAdmission(r.queue.Name, toStored(planned)), c.now)
	}
	a := job.admission
	a.progressAt = c.now
	a.cycle = c.trigger.cycles
	job.setAssignments(append(a.assignments, toStored(planned)...))
	if len(a.assignments) > len(planned) || len(a.released) > 0 {
		job.ticket.SetCondition(v1alpha1.ConditionAdmitted, metav1.ConditionTrue, v1alpha1.ReasonAdmitted, describeAdmission(r.queue.Name, a.assignments))
	}
	// One write records both the assignments that were lost and those that replace them.
	a.released = a.released[min(len(planned), len(a.released)):]
	a.withdrawn = signalsOf(job)
	job.ticket.RemoveScaleUp()
	job.ticket.SetPreempting(false)
	job.ticket.SetReservation(false, nil)

	// The jobs behind it in this cycle must already see the capacity as taken.
	c.reserve(job, matchPods(a.assignments, job.live))
	c.account(job)
	c.jobs.resync(job)
}

func describeAdmission(queue string, stored []pinning.StoredAssignment) string {
	assignments := make([]placement.Assignment, len(stored))
	for i := range stored {
		assignments[i].Node = stored[i].Node
	}
	return fmt.Sprintf("queue %s admitted %s", queue, describeAssignments(assignments))
}

func (c *cycle) evictVictims(r *request, o *outcome) {
	for _, victim := range o.victims {
		cause := fmt.Sprintf("whose priority %d is higher than %d", r.job.ticket.Priority(), victim.ticket.Priority())
		if victim.ticket.Queue() != r.queue.Name {
			cause = fmt.Sprintf("which takes back the guarantee of queue %s", r.queue.Guarantor().Name)
		}
		message := fmt.Sprintf("preempted by %s, %s", r.job.nameFor(victim), cause)
		if pods := o.surplus[victim]; pods != nil {
			c.shrink(victim, pods, message)
		} else {
			victim.evict(ticket.Eviction{Reason: v1alpha1.ReasonPreempted, Message: message, By: r.job.name()})
		}
		victim.mode.account(victim)
		c.jobs.resync(victim)
	}
}

// hold keeps nodes and quota from the jobs behind, without taking either. The charge may be nil.
func (c *cycle) hold(job *jobState, assignments []placement.Assignment, charge *quota.Charge) {
	c.present.hold(job.uid, assignments, charge)
	c.future.hold(job.uid, assignments, charge)
	if c.soon != nil && !c.jobs.leaving.Has(job) {
		// Its ledger follows the present one.
		c.soon.view.Hold(job.uid, assignments)
	}
	if charge != nil {
		c.heldQuota = append(c.heldQuota, heldQuota{job.uid, charge})
	}
}

func (c *cycle) addReservation(r *request, reserved *reservation) {
	c.hold(r.job, reserved.assignments, nil)
	if c.drained != nil {
		c.drained.hold(r.job.uid, reserved.assignments, nil)
	}
	c.present.ledger.Keep(reserved.quota)
	c.future.ledger.Keep(reserved.quota)
	c.reservations = append(c.reservations, reserved)
	c.progressOf(r.queue.Name).hasReservation = true
}

func (c *cycle) keepNomination(r *request) {
	for _, key := range signalsOf(r.job) {
		if signal := c.pools.signals[key]; signal != nil {
			c.growth.signals[key] = signal
		}
	}
	c.pauseIfStrict(r.job)
}

func (c *cycle) pauseIfStrict(job *jobState) {
	queue := c.tree.Queue(job.ticket.Queue())
	if strict := queue.Spec.Policy == v1alpha1.PolicyBlock || queue.Spec.WaitForPodsScheduled; strict && !job.isAdmitted() && job.evaluation() != evaluateOnly {
		c.progressOf(queue.Name).paused = true
	}
}

// leaveWaiting records what is being done for a job, and what its wait means for its queue.
func (c *cycle) leaveWaiting(r *request, o *outcome) {
	job := r.job
	job.ticket.SetPreempting(o.preempting)
	job.ticket.SetReservation(o.reservation != nil, o.reservation.podSets())
	if o.scaleUp == nil {
		job.ticket.EndAttempt()
	}

	switch {
	case job.phase() == recovering:
		if deadline := job.ticket.Status().Admission.RecoveringSince.Add(c.recoveryTimeout(job)); c.now.Before(deadline) {
			c.trigger.wakeAt(deadline)
		} else {
			c.evictForLostNode(job)
			job.mode.account(job)
			c.jobs.resync(job)
		}
	case job.isAdmitted(), o.action == reject, o.action == evaluated:
	default:
		c.blockIfStrict(r)
	}
}

func (c *cycle) blockIfStrict(r *request) {
	if progress := c.progressOf(r.queue.Name); r.queue.Spec.Policy == v1alpha1.PolicyBlock && progress.blocked == nil {
		progress.blocked = r.job
	}
}
