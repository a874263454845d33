package engine

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// evictIfUnbound ends an admission whose released pods do not bind. A pin cannot be
// changed, and deleting the pod would count against the job, so the whole job yields.
func (e *Engine) evictIfUnbound(en *entry, seating []seated) (evicted bool) {
	timeout := e.timeoutsFor(en).bind
	var late *trackedPod
	var nodes []string
	for _, seat := range seating {
		pod := seat.pod
		if pod == nil || pod.isBound() || pod.DeletionTimestamp != nil {
			continue
		}
		if e.nodes[seat.Node] == nil {
			e.evict(en, v1alpha1.ReasonNodeLost, fmt.Sprintf("node %s was deleted before pod %s could bind to it", seat.Node, pod.Name))
			return true
		}
		nodes = append(nodes, seat.Node)
		if late == nil && e.hasPassed(en, pod.stamp.ReleasedAt.Add(timeout)) {
			late = pod
		}
	}
	if late == nil {
		return false
	}
	e.evictForBindTimeout(en, fmt.Sprintf("pod %s did not bind to node %s within %s%s", late.Name, late.stamp.Node, timeout, schedulerSays(late.Pod)), nodes)
	return true
}

// evictIfOverQuota ends an admission whose pods got more devices than were planned,
// and more than there is quota for, as when their claim template was replaced.
func (e *Engine) evictIfOverQuota(en *entry, repriced []pinning.StoredAssignment) (evicted bool) {
	others := e.ledger.Fork()
	others.Remove(en.charge)
	planned, actual := e.chargeForSeats(en, en.plan.seats), e.chargeForSeats(en, repriced)
	for _, q := range others.Exceeded(actual) {
		if cost := others.Cost(q, actual); quota.IsAccelerator(q.Resource) && cost > others.Cost(q, planned) {
			message := fmt.Sprintf("the job's pods got %s of quota %s of queue %s, which is more than was planned and more than it has room for", q.Format(cost), q.Name, q.Queue.Name)
			e.evict(en, v1alpha1.ReasonQuotaExceeded, message).NotBefore = new(metav1.NewTime(e.now.Add(e.options.BindBackoff)))
			return true
		}
	}
	return false
}

func schedulerSays(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Message != "" {
			return fmt.Sprintf(" (%.600s)", condition.Message)
		}
	}
	return ""
}

// evictIfPodsMissing ends an admission whose pods never appear, as when a
// ResourceQuota has room for only some. Once they have all been bound, a gap is the
// job's own business, such as the back-off after a failure.
func (e *Engine) evictIfPodsMissing(en *entry, seating []seated) (evicted bool) {
	if en.hasScheduled() {
		return false
	}
	var missing int
	for _, seat := range seating {
		if set := en.podSet(seat.PodSet); seat.pod == nil && (set == nil || !set.Late) {
			missing++
		}
	}
	timeout := e.timeoutsFor(en).bind
	if missing == 0 || !e.hasPassed(en, en.plan.progressAt.Add(timeout)) {
		return false
	}
	e.evictForBindTimeout(en, fmt.Sprintf("%d of the job's %d pods were not created within %s: see the job's events", missing, len(seating), timeout), nil)
	return true
}

func (e *Engine) evictForLostNode(en *entry) {
	message := fmt.Sprintf("the job lost %s, and no other node has room for its pods", cmp.Or(en.plan.lostNode, "a node"))
	if timeout := e.timeoutsFor(en).recovery; timeout > 0 {
		message += fmt.Sprintf(" after %s", timeout)
	}
	e.evict(en, v1alpha1.ReasonNodeLost, message)
}
