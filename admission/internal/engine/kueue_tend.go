package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/kueue"
	"github.com/gpugate/gpugate/admission/internal/names"
	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// recheckLabels is how soon a Workload notices that its job has left gpugate's own queue.
const recheckLabels = 5 * time.Second

// leftToKueue are the reasons for which a Workload that is not held stays so: gpugate
// has not judged it, so it has no grounds to stop it.
var leftToKueue = sets.New("", v1alpha1.ReasonInvalid, v1alpha1.ReasonNotAllowed, v1alpha1.ReasonQueueNotFound, v1alpha1.ReasonFinished)

// tendHeld is tendWaiting for a Workload.
func (e *Engine) tendHeld(en *entry, w *kueue.Workload) {
	reason, message := e.screen(en)
	if reason == "" {
		reason, message = e.screenWorkload(en, w)
	}
	isOpen := !w.IsHeld() && !w.Deactivated && !en.job.Finished
	queue := e.tree.Queue(en.job.Queue)
	mustStop := e.isBackingOff(en) || queue != nil && queue.StoppedBy(v1alpha1.StopHoldAndDrain) != nil
	if isOpen && w.Reservation != nil && !mustStop && en.plan == nil {
		e.adoptWorkload(en, w)
		return
	}

	switch {
	case reason != "":
		e.setWaiting(en, reason, message)
		e.leaveLine(en)
	case mustStop || en.plan != nil || w.Reservation != nil || e.hasPodsOnNodes(en):
		if en.verdict() == nil {
			e.setWaiting(en, v1alpha1.ReasonBlocked, "pods from an earlier admission are still running")
		}
		e.leaveLine(en)
	default:
		e.joinLine(en)
	}

	// A gate cannot be put back. So a Workload that has none, as after Kueue preempted
	// it, is deactivated while it waits, or it would take the next quota that is free.
	mayPark := isOpen && w.Reservation == nil && !w.OfPods && !w.Retrying
	include(e.kueue.open, en, mayPark)
	if mayPark && !leftToKueue.Has(en.waitReason()) || isOpen && w.Reservation != nil && mustStop {
		e.setStep(en, Suspend)
	} else {
		e.setStep(en, NoStep)
	}
}

func (e *Engine) screenWorkload(en *entry, w *kueue.Workload) (reason, message string) {
	for _, owner := range w.OwnerReferences {
		if other := e.entries[owner.UID]; other != nil && other.job != nil {
			// Removing the label does not change the Workload.
			e.alarms.set(en, e.now.Add(recheckLabels))
			return v1alpha1.ReasonInvalid, fmt.Sprintf("%s %s names both a gpugate queue and a Kueue queue; remove one of the labels", owner.Kind, owner.Name)
		}
	}
	switch {
	case w.Deactivated:
		return v1alpha1.ReasonOnHold, deactivatedMessage
	case len(w.OtherGates) > 0:
		// Room cannot be kept for as long as they may take, so gpugate goes last.
		return v1alpha1.ReasonOnHold, "the Workload is also gated by " + strings.Join(w.OtherGates, ", ")
	}
	return e.kueue.Refuses(w, e.namespaces[w.Namespace])
}

const deactivatedMessage = "someone else deactivated the Workload; set its spec.active to queue it again"

// hasPodsOnNodes keeps a Workload from buying nodes in place of those that it is leaving.
func (e *Engine) hasPodsOnNodes(en *entry) bool {
	return slices.ContainsFunc(e.workloadPods(en), func(pod *trackedPod) bool {
		return e.nodes[pod.Spec.NodeName] != nil && !pod.hasEnded() && pod.DeletionTimestamp != nil && !e.hasPassed(en, pod.DeletionTimestamp.Time)
	})
}

// adoptWorkload watches over a Workload that got quota without gpugate's leave.
func (e *Engine) adoptWorkload(en *entry, w *kueue.Workload) {
	e.leaveLine(en)
	en.plan = &plan{path: []string{en.job.Queue}}
	en.ticket.Status.Admission = &v1alpha1.Admission{ID: names.Hash(en.uid, e.now.UnixNano()), AdmittedAt: metav1.NewTime(e.now)}
	e.setCondition(en, v1alpha1.ConditionAdmitted, metav1.ConditionTrue, v1alpha1.ReasonAdmitted, "Kueue gave the Workload quota while gpugate did not hold it")
	e.tendReleased(en, w)
}

// tendReleased is keepPlan for a Workload. Its pods are not pinned, so the plan
// follows them, and the room of those still to come is kept only for a while.
func (e *Engine) tendReleased(en *entry, w *kueue.Workload) {
	e.kueue.open.Delete(en)
	e.leaveLine(en)
	if e.evictIfKueueStopped(en, w) {
		return
	}
	if w.IsHeld() {
		e.setStep(en, Resume)
	} else {
		e.setStep(en, NoStep)
	}

	timeout, since := e.timeoutsFor(en).bind, en.ticket.Status.Admission.AdmittedAt.Time
	if w.Reservation == nil && e.hasPassed(en, since.Add(timeout)) {
		cause := fmt.Sprintf("Kueue gave the Workload no quota within %s (%.600s)", timeout, cmp.Or(w.Pending, "it gave no reason"))
		if w.OfPods || w.Retrying {
			// One that is never parked may get quota at any moment, so it does not back off.
			e.evict(en, v1alpha1.ReasonBindTimeout, cause).BindTimeouts++
		} else {
			e.evictForBindTimeout(en, cause, nil)
		}
		return
	}
	if w.Reservation != nil {
		en.plan.hadQuota, en.plan.flavors = true, w.Reservation.Flavors
		since = latest(since, w.Reservation.Since)
		if e.evictIfWorkloadUnbound(en, w) {
			return
		}
	}

	switch {
	case w.Reservation != nil && e.allWerePlaced(en, w):
		if !meta.IsStatusConditionTrue(en.ticket.Status.Conditions, v1alpha1.ConditionPodsScheduled) {
			e.markScheduled(en)
		}
	case !en.hasScheduled() && e.hasPassed(en, since.Add(timeout)):
		// They may wait for an admission check or for each other, which is no fault.
		e.setCondition(en, v1alpha1.ConditionPodsScheduled, metav1.ConditionFalse, v1alpha1.ReasonBindTimeout,
			fmt.Sprintf("not all pods were bound within %s, so no room is kept for the rest", timeout))
		e.needCycle = true
	}
	e.keepSeating(en, e.followPods(en))
}

func (e *Engine) evictIfKueueStopped(en *entry, w *kueue.Workload) (evicted bool) {
	switch {
	case w.Deactivated:
		e.evict(en, v1alpha1.ReasonOnHold, deactivatedMessage)
	case w.Reservation == nil && (en.plan.hadQuota || en.hasScheduled()):
		e.evict(en, v1alpha1.ReasonPreempted, "Kueue took back the Workload's quota: "+w.Pending)
	}
	return !en.isAdmitted()
}

// evictIfWorkloadUnbound acts only on a pod that it sees waiting for a node. Pods
// beyond those that the quota is for, such as a Ray cluster may add, do not count.
func (e *Engine) evictIfWorkloadUnbound(en *entry, w *kueue.Workload) (evicted bool) {
	if !w.Reservation.Running {
		return false
	}
	pods := slices.DeleteFunc(e.workloadPods(en), func(pod *trackedPod) bool { return pod.hasEnded() || pod.DeletionTimestamp != nil })
	bound := map[string]int{}
	for _, pod := range pods {
		if pod.isBound() {
			bound[pod.podSet]++
		}
	}
	timeout := e.timeoutsFor(en).bind
	for _, pod := range pods {
		set := en.podSet(pod.podSet)
		if pod.isBound() || len(pod.Spec.SchedulingGates) > 0 || set == nil || bound[set.Name] >= set.Count {
			continue
		}
		if e.hasPassed(en, latest(pod.CreationTimestamp.Time, w.Reservation.Since).Add(timeout)) {
			e.evictForBindTimeout(en, fmt.Sprintf("pod %s did not bind within %s%s", pod.Name, timeout, schedulerSays(pod.Pod)), nil)
			return true
		}
	}
	return false
}

// allWerePlaced counts pods that have ended too, unless they are from an earlier admission.
func (e *Engine) allWerePlaced(en *entry, w *kueue.Workload) bool {
	bound := map[string]int{}
	for _, pod := range e.workloadPods(en) {
		if pod.isBound() && (!pod.hasEnded() || !pod.CreationTimestamp.Time.Before(w.Reservation.Since)) {
			bound[pod.podSet]++
		}
	}
	for _, set := range en.job.PodSets {
		if bound[set.Name] < set.Count {
			return false
		}
	}
	return true
}

// followPods seats each bound pod where it is. One that is not on a planned node
// frees a seat elsewhere.
func (e *Engine) followPods(en *entry) []seated {
	var seating []seated
	type key struct{ podSet, node string }
	planned, homeless := map[key]int{}, map[string]int{}
	for _, seat := range en.plan.seats {
		planned[key{seat.PodSet, seat.Node}]++
	}
	for _, set := range en.job.PodSets {
		homeless[set.Name] = set.Count
	}
	for _, pod := range e.workloadPods(en) {
		if !pod.isBound() || pod.hasEnded() {
			continue
		}
		var usage v1alpha1.Usage
		usage, pod.settled = e.cluster.Settled(pod.Pod)
		seating = append(seating, seated{pinning.StoredAssignment{PodSet: pod.podSet, Node: pod.Spec.NodeName, Usage: usage}, pod})
		homeless[pod.podSet]--
		k := key{pod.podSet, pod.Spec.NodeName}
		if planned[k]--; planned[k] < 0 {
			e.kueue.strayed, e.needCycle = true, true
		}
	}
	for _, seat := range en.plan.seats {
		if k := (key{seat.PodSet, seat.Node}); !en.hasScheduled() && planned[k] > 0 && homeless[seat.PodSet] > 0 {
			planned[k]--
			homeless[seat.PodSet]--
			seating = append(seating, seated{StoredAssignment: seat})
		}
	}
	return seating
}

// keepSeating makes the seating the plan, and reserves its room.
func (e *Engine) keepSeating(en *entry, seating []seated) {
	seats := make([]pinning.StoredAssignment, len(seating))
	for i := range seating {
		seats[i] = seating[i].StoredAssignment
	}
	if !slices.EqualFunc(seats, en.plan.seats, func(a, b pinning.StoredAssignment) bool {
		return a.PodSet == b.PodSet && a.Node == b.Node && pinning.SameUsage(a.Usage, b.Usage)
	}) {
		e.setSeats(en, seats)
	}
	e.reserve(en, seating)
}
