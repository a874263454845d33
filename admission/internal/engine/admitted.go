package engine

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/names"
	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// admit gives a job the slots: its first, or more for a job that is admitted already.
func (e *Engine) admit(en *entry, queue *quota.Queue, slots []placement.Assignment) {
	status := &en.ticket.Status
	if !en.isAdmitted() {
		en.plan = &plan{path: queue.PathNames(), shapes: map[string]string{}}
		for _, set := range en.job.PodSets {
			en.plan.shapes[set.Name] = set.Key
		}
		status.Admission = &v1alpha1.Admission{ID: names.Hash(en.uid, e.now.UnixNano()), AdmittedAt: metav1.NewTime(e.now), Parents: en.plan.path[1:]}

		message := fmt.Sprintf("queue %s admitted %s", queue.Name, describeSlots(slots))
		e.announce(en, Event{Reason: v1alpha1.ReasonAdmitted, Message: message, Waited: e.now.Sub(en.waitingSince())})
		e.setCondition(en, v1alpha1.ConditionAdmitted, metav1.ConditionTrue, v1alpha1.ReasonAdmitted, message)
	}
	en.plan.progressAt = e.now
	seats := en.plan.seats
	for _, slot := range slots {
		seats = append(seats, pinning.StoredAssignment{PodSet: slot.PodSet, Node: slot.Node, Usage: slot.Usage})
	}
	e.setSeats(en, seats)
	// One write records both the seats that were lost and those that replace them.
	en.plan.shed = en.plan.shed[min(len(slots), len(en.plan.shed)):]

	en.withdrawn = signalsOf(en)
	status.ScaleUp, status.Preempting, status.Reserving = nil, false, false

	// The jobs behind it in this cycle must already see the room as taken.
	live := e.livePods(en)
	e.reserve(en, seatPods(en.plan.seats, live))
	e.account(en, live)
	e.untended.Insert(en)
}

func describeSlots(slots []placement.Assignment) string {
	nodes := map[string]bool{}
	for _, slot := range slots {
		nodes[slot.Node] = true
	}
	if len(nodes) == 1 {
		return fmt.Sprintf("%s on node %s", plural(len(slots), "pod"), slots[0].Node)
	}
	return fmt.Sprintf("%s on %s", plural(len(slots), "pod"), plural(len(nodes), "node"))
}

func plural(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

func (e *Engine) setSeats(en *entry, seats []pinning.StoredAssignment) {
	en.plan.seats = seats
	en.ticket.Status.Admission.PodSets = pinning.PodSets(seats)
	e.unwritten.Insert(en)
}

func (e *Engine) chargeForSeats(en *entry, seats []pinning.StoredAssignment) *quota.Charge {
	charge := &quota.Charge{Namespace: en.namespace, Path: e.tree.Resolve(en.plan.path), Items: make([]quota.Item, len(seats))}
	for i, seat := range seats {
		charge.Items[i] = quota.Item{Pods: 1, Usage: seat.Usage, NodeLabels: e.labelsOfNode(seat.Node)}
	}
	return charge
}

// revoke takes the admission off the Ticket. The room stays taken until that is stored.
func (e *Engine) revoke(en *entry) {
	en.plan.revokedIn = e.revision + 1
	en.ticket.Status.Admission, en.ticket.Status.ScaleUp = nil, nil
	e.removeCondition(en, v1alpha1.ConditionPodsScheduled)
	e.removeCondition(en, v1alpha1.ConditionWantsMorePods)
	e.unwritten.Insert(en)
	e.needCycle = true
}

// evict revokes the admission of a job that has not finished, which is then
// suspended and waits in its old place.
func (e *Engine) evict(en *entry, reason, message string) *v1alpha1.Evictions {
	e.revoke(en)
	e.announce(en, Event{Reason: reason, Message: message, Evicted: true})
	e.setCondition(en, v1alpha1.ConditionAdmitted, metav1.ConditionFalse, reason, message)

	status := &en.ticket.Status
	if status.Evictions == nil {
		status.Evictions = &v1alpha1.Evictions{}
	}
	evictions := status.Evictions
	evictions.Count, evictions.LastReason, evictions.By, evictions.NotBefore = evictions.Count+1, reason, "", nil
	return evictions
}

// maxAvoidedNodes keeps the list of a large gang from outgrowing its Ticket.
const maxAvoidedNodes = 256

func (e *Engine) evictForBindTimeout(en *entry, cause string, nodes []string) {
	wait := e.options.BindBackoff
	if before := en.ticket.Status.Evictions; before != nil {
		wait = backoff(wait, maxBackoff, int(before.BindTimeouts)+1)
	}
	evictions := e.evict(en, v1alpha1.ReasonBindTimeout, fmt.Sprintf("%s; the job gave back its quota and is tried again in %s", cause, wait))
	evictions.BindTimeouts++
	evictions.NotBefore = new(metav1.NewTime(e.now.Add(wait)))
	for _, node := range nodes {
		if !slices.Contains(evictions.AvoidNodes, node) {
			evictions.AvoidNodes = append(evictions.AvoidNodes, node)
		}
	}
	evictions.AvoidNodes = evictions.AvoidNodes[max(0, len(evictions.AvoidNodes)-maxAvoidedNodes):]
}

func (e *Engine) tendAdmitted(en *entry) {
	if e.endsNow(en) {
		return
	}
	job := en.job
	if queue := e.tree.Queue(en.ticket.Spec.Queue); queue != nil {
		if priority, err := e.priorityOf(job, queue); err == nil {
			assign(e, en, &en.ticket.Spec.Priority, priority)
		}
	}
	if en.plan.progressAt.IsZero() {
		en.plan.progressAt = e.now
	}
	if w := e.workloadOf(en); w != nil {
		e.tendReleased(en, w)
		return
	}
	e.setStep(en, stepToRun(job, en.ticket.Status.Admission.ID))
	e.keepPlan(en)
}

// endsNow ends the admission if the job or its queue asks for that.
func (e *Engine) endsNow(en *entry) bool {
	job := en.job
	switch {
	case job == nil:
		e.revoke(en)
	case job.Finished:
		e.revoke(en)
		e.setCondition(en, v1alpha1.ConditionAdmitted, metav1.ConditionFalse, v1alpha1.ReasonFinished, "the job has finished")
	case holdOn(job) != "":
		e.evict(en, v1alpha1.ReasonOnHold, holdOn(job))
	case e.drainer(en) != nil:
		e.evict(en, v1alpha1.ReasonOnHold, stopMessage(e.drainer(en)))
	case job.Admission != en.ticket.Status.Admission.ID && en.wasEditedSincePlanned():
		e.evict(en, v1alpha1.ReasonBlocked, "the job was changed between its admission and its start")
	}
	return !en.isAdmitted()
}

func (e *Engine) drainer(en *entry) *quota.Queue {
	if path := e.tree.Resolve(en.plan.path); len(path) > 0 {
		return path[0].StoppedBy(v1alpha1.StopHoldAndDrain)
	}
	return nil
}

func (en *entry) wasEditedSincePlanned() bool {
	return en.job.Queue != en.ticket.Spec.Queue || slices.ContainsFunc(en.job.PodSets, func(set jobs.PodSet) bool {
		key, planned := en.plan.shapes[set.Name]
		return planned && key != set.Key
	})
}

func stepToRun(job *jobs.Job, admission string) Step {
	switch {
	case job.Admission == admission && job.Suspended:
		// We resumed it, so someone else has suspended it since.
		return AddHold
	case job.Admission == admission:
		return NoStep
	case job.Stopped:
		return Resume
	case job.Suspended:
		return NoStep
	default:
		// Its template may lack the gate, and can be edited only while it is suspended.
		return Suspend
	}
}

func (en *entry) isRunning() bool {
	return en.job.Admission == en.ticket.Status.Admission.ID && !en.job.Suspended
}

// hasScheduled reports whether all planned pods have been bound at some time.
func (en *entry) hasScheduled() bool { return en.condition(v1alpha1.ConditionPodsScheduled) != nil }

// endsBy returns when the job must have ended, or zero if it has no deadline.
func (en *entry) endsBy() time.Time {
	if !en.isAdmitted() || en.job == nil || en.job.Deadline == 0 {
		return time.Time{}
	}
	return en.ticket.Status.Admission.AdmittedAt.Add(en.job.Deadline)
}
