package engine

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/admission/internal/pinning"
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
		if cost := others.Cost(q, actual); q.CountsDevices() && cost > others.Cost(q, planned) {
			message := fmt.Sprintf("the job's pods got %s of quota %s of queue %s, which is more than was planned and more than it has room for", q.Format(cost), q.Name, q.Queue.Name)
			job.evict(ticket.Eviction{Reason: v1alpha1.ReasonQuotaExceeded, Message: message, Backoff: m.options.BindBackoff})
			return
		}
	}
}

// The Job controller waits this long before it replaces a failed pod, twice as long for each further one.
const firstPodBackoff, lastPodBackoff = 10 * time.Second, 10 * time.Minute

// evictIfPodsMissing ends an admission whose pods cannot be made or released, as when a
// ResourceQuota has room for only some.
func (m *localMode) evictIfPodsMissing(job *jobState, matches []match) {
	a, missing := job.admission, job.countMissingPods(matches)
	if missing == 0 {
		a.missingSince = time.Time{}
		return
	}
	timeout, since := m.timeoutsFor(job).bind, a.progressAt
	if job.hasScheduled() {
		a.missingSince = earliest(a.missingSince, m.now)
		since = latest(since, a.missingSince).Add(job.replacementDelay())
	}
	if !job.clock.hasPassed(since.Add(timeout)) {
		return
	}
	why := cmp.Or(m.observed.resourceQuotas.Shortage(job.namespace, m.podsToCome(job, nil), nil), "see the job's events")
	cause := fmt.Sprintf("%d of the job's %d pods were not created within %s: %s", missing, len(matches), timeout, why)
	if pod := job.outgrownPod(); pod != nil {
		cause = fmt.Sprintf("pod %s could not be released within %s: %s", pod.Name, timeout, outgrownMessage)
	}
	m.evictForBindTimeout(job, cause, nil)
}

// countMissingPods counts the assignments whose lack of a pod is a fault.
func (job *jobState) countMissingPods(matches []match) (missing int) {
	if !slices.ContainsFunc(matches, func(m match) bool { return m.pod == nil }) {
		return 0
	}
	// Only a batch Job's count says exactly how many pods it should have by now. A pod of
	// another kind may have succeeded for good, or wait for the others.
	isExact := job.object.Ref.APIVersion == batchv1.SchemeGroupVersion.String()
	excused := map[string]int{}
	refused := job.outgrownPod() != nil
	for _, pod := range job.pods {
		if job.hasScheduled() && !isExact && pod.Status.Phase == corev1.PodSucceeded {
			excused[pod.podSet]++
		}
	}
	for _, match := range matches {
		switch set := job.podSet(match.PodSet); {
		case match.pod != nil, set != nil && set.Late && !refused:
		case excused[match.PodSet] > 0:
			excused[match.PodSet]--
		default:
			missing++
		}
	}
	if !job.hasScheduled() || refused || len(job.live) == 0 {
		return missing
	}
	if terms, _ := termsOf(job.object); !isExact || len(job.live) >= sum(terms.floors(job.object.PodSets)) {
		return 0
	}
	return missing
}

func (job *jobState) outgrownPod() *trackedPod {
	for _, pod := range job.podsInOrder() {
		if pod.refused && pod.awaitsRelease() {
			return pod
		}
	}
	return nil
}

// replacementDelay is how long the job's controller may be backing off.
func (job *jobState) replacementDelay() time.Duration {
	var failed int
	for _, pod := range job.pods {
		if pod.hasFailed() {
			failed++
		}
	}
	failed = max(failed, job.admission.podFailures)
	if failed == 0 {
		return 0
	}
	return backoff(firstPodBackoff, lastPodBackoff, failed)
}
