package engine

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/admission/internal/ticket"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// evictIfUnbound ends an admission whose released pods do not bind. A pin cannot be
// changed, and deleting the pod would count against the job, so the whole job yields.
func (m *localMode) evictIfUnbound(job *jobState, matches []match) {
	timeout := m.timeoutsFor(job).bind
	var late *trackedPod
	var nodes []string
	for _, match := range matches {
		pod := match.pod
		if pod == nil || pod.isBound() || pod.DeletionTimestamp != nil {
			continue
		}
		if m.observed.nodes[match.Node] == nil {
			job.evict(ticket.Eviction{Reason: v1alpha1.ReasonNodeLost, Message: fmt.Sprintf("node %s was deleted before pod %s could bind to it", match.Node, pod.Name)})
			return
		}
		nodes = append(nodes, match.Node)
		if late == nil && job.clock.hasPassed(pod.stamp.ReleasedAt.Add(timeout)) {
			late = pod
		}
	}
	if late != nil {
		m.evictForBindTimeout(job, fmt.Sprintf("pod %s did not bind to node %s within %s%s", late.Name, late.stamp.Node, timeout, schedulerSays(late.Pod)), nodes)
	}
}

func schedulerSays(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Message != "" {
			return fmt.Sprintf(" (%.600s)", condition.Message)
		}
	}
	return ""
}

// evictIfOverQuota ends an admission whose pods got more devices than were planned,
// and more than there is quota for, as when their claim template was replaced.
func (m *localMode) evictIfOverQuota(job *jobState, repriced []pinning.StoredAssignment) {
	others := m.ledger.Fork()
	others.Remove(job.charge)
	planned, actual := m.chargeFor(job, job.admission.path, job.admission.assignments), m.chargeFor(job, job.admission.path, repriced)
	for _, q := range others.Exceeded(actual) {
		if cost := others.Cost(q, actual); quota.IsAccelerator(q.Resource) && cost > others.Cost(q, planned) {
			message := fmt.Sprintf("the job's pods got %s of quota %s of queue %s, which is more than was planned and more than it has room for", q.Format(cost), q.Name, q.Queue.Name)
			job.evict(ticket.Eviction{Reason: v1alpha1.ReasonQuotaExceeded, Message: message, Backoff: m.options.BindBackoff})
			return
		}
	}
}

// evictIfPodsMissing ends an admission whose pods never appear, as when a
// ResourceQuota has room for only some. Once they have all been bound, a gap is the
// job's own business, such as the back-off after a failure.
func (m *localMode) evictIfPodsMissing(job *jobState, matches []match) {
	if job.hasScheduled() {
		return
	}
	var missing int
	for _, match := range matches {
		if set := job.podSet(match.PodSet); match.pod == nil && (set == nil || !set.Late) {
			missing++
		}
	}
	if timeout := m.timeoutsFor(job).bind; missing > 0 && job.clock.hasPassed(job.admission.progressAt.Add(timeout)) {
		m.evictForBindTimeout(job, fmt.Sprintf("%d of the job's %d pods were not created within %s: see the job's events", missing, len(matches), timeout), nil)
	}
}
