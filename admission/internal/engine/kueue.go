package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/kueue"
	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/admission/internal/ticket"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

const (
	// recheckLabels is how soon a Workload notices that its job has left gpugate's own queue.
	recheckLabels      = 5 * time.Second
	deactivatedMessage = "someone else deactivated the Workload; set its spec.active to queue it again"
)

// kueueMode stands in front of Kueue, which keeps the quota and starts the pods. To admit
// a Workload is to let Kueue have it, and to suspend one is to deactivate it.
type kueueMode struct {
	*state
	workloads *workloadStore
	// ungated are the Workloads that wait, and that Kueue could admit at any moment.
	ungated sets.Set[*jobState]
	// strayed is set when a pod was bound to another node than was planned for it.
	strayed bool
	// flavored keeps pods with their flavors, and with them placement's caches.
	flavored map[flavoredKey]*placement.Pod
	headroom headroom
}

func newKueueMode(s *state) *kueueMode {
	return &kueueMode{state: s, workloads: newWorkloadStore(s), ungated: sets.New[*jobState](), flavored: map[flavoredKey]*placement.Pod{}}
}

func (m *kueueMode) placesPods() bool { return true }

func (m *kueueMode) validate(job *jobState, _ *quota.Queue) *refusal {
	w := m.workloads.of(job)
	for _, owner := range w.OwnerReferences {
		if other := m.jobs.byUID[owner.UID]; other != nil && other.object != nil {
			// Removing the label does not change the Workload.
			job.clock.wakeAt(m.now.Add(recheckLabels))
			return invalid("%s %s names both a gpugate queue and a Kueue queue; remove one of the labels", owner.Kind, owner.Name)
		}
	}
	switch {
	case w.Deactivated:
		return &refusal{v1alpha1.ReasonOnHold, deactivatedMessage}
	case len(w.OtherGates) > 0:
		// Capacity cannot be kept for as long as other gates may take, so gpugate goes last.
		return &refusal{v1alpha1.ReasonOnHold, "the Workload is also gated by " + strings.Join(w.OtherGates, ", ")}
	}
	if reason, message := m.workloads.Refuses(w, m.observed.namespaces[w.Namespace]); reason != "" {
		return &refusal{reason, message}
	}
	return nil
}

func (m *kueueMode) sync(job *jobState) {
	w := m.workloads.of(job)
	if job.isAdmitted() {
		m.syncAdmission(job)
	}
	if job.isAdmitted() {
		m.syncReleased(job, w)
	}
	m.dropRevokedAdmission(job)
	if !job.isAdmitted() {
		m.syncHeld(job, w)
	}
}

// syncHeld keeps a waiting Workload from Kueue, and queues it if nothing stands in the way.
func (m *kueueMode) syncHeld(job *jobState, w *kueue.Workload) {
	job.ticket.SetQueue(job.object.Queue)
	m.syncPriority(job)
	queue := m.tree.Queue(job.object.Queue)
	isOpen := !w.IsHeld() && !w.Deactivated && !job.object.Finished
	mustStop := job.isBackingOff() || queue != nil && queue.StoppedBy(v1alpha1.StopHoldAndDrain) != nil
	if isOpen && w.Reservation != nil && !mustStop && job.phase() != revoking {
		m.adopt(job, w)
		return
	}

	// gpugate has no grounds to stop a Workload that it has not judged.
	mustWait := job.lacksCapacity
	switch refused := m.refusalOf(job); {
	case refused != nil:
		job.ticket.SetWaiting(refused.reason, refused.message)
		m.dequeue(job)
		mustWait = refused.isHold()
	case mustStop || job.phase() == revoking || w.Reservation != nil || m.hasPodsOnNodes(job):
		if job.ticket.Verdict() == nil {
			job.ticket.SetWaiting(v1alpha1.ReasonBlocked, stoppingMessage)
		}
		m.dequeue(job)
		mustWait = true
	default:
		m.enqueue(job, fmt.Sprint("\n", m.workloads.ClusterQueueOf(w), w.MinCounts))
	}

	// A gate cannot be put back. So a Workload that has none, as after Kueue preempted
	// it, is deactivated while it waits, or it would take the next quota that is free.
	ungated := isOpen && w.Reservation == nil && !w.OfPods && !w.Retrying
	include(m.ungated, job, ungated)
	if ungated && mustWait || isOpen && w.Reservation != nil && mustStop {
		job.setStep(Suspend)
	} else {
		job.setStep(NoStep)
	}
}

// hasPodsOnNodes keeps a Workload from buying nodes in place of those that it is leaving.
func (m *kueueMode) hasPodsOnNodes(job *jobState) bool {
	return slices.ContainsFunc(m.workloads.podsOf(job), func(pod *trackedPod) bool {
		return m.observed.nodes[pod.Spec.NodeName] != nil && !pod.hasEnded() && pod.DeletionTimestamp != nil && !job.clock.hasPassed(pod.DeletionTimestamp.Time)
	})
}

// adopt tracks a Workload that Kueue admitted while gpugate was not gating it.
func (m *kueueMode) adopt(job *jobState, w *kueue.Workload) {
	job.admit([]string{job.object.Queue}, v1alpha1.Admission{}, "Kueue gave the Workload quota while gpugate did not hold it", m.now)
	job.admission.plannedKeys = nil
	m.syncReleased(job, w)
}

// syncReleased follows a Workload that Kueue may have. Its pods are not pinned, so the
// assignments follow them, and capacity for those still to come is kept only for a while.
func (m *kueueMode) syncReleased(job *jobState, w *kueue.Workload) {
	m.ungated.Delete(job)
	m.dequeue(job)
	pods := m.workloads.podsOf(job)
	m.evictIfStuck(job, w, pods)
	if !job.isAdmitted() {
		return
	}
	if w.IsHeld() {
		job.setStep(Resume)
	} else {
		job.setStep(NoStep)
	}

	timeout, since := m.timeoutsFor(job).bind, job.ticket.Status().Admission.AdmittedAt.Time
	if w.Reservation != nil {
		job.admission.hadQuota = true
		job.admission.flavors = w.Reservation.Flavors
		since = latest(since, w.Reservation.Since)
	}
	switch scheduled := job.ticket.Condition(v1alpha1.ConditionPodsScheduled); {
	case scheduled != nil && scheduled.Status == metav1.ConditionTrue:
	case w.Reservation != nil && allWerePlaced(job, w, pods):
		job.ticket.SetScheduled()
		m.trigger.wakeAll()
	case scheduled == nil && job.clock.hasPassed(since.Add(timeout)):
		// The pods may wait for an admission check or for each other, which is no fault.
		job.ticket.SetCondition(v1alpha1.ConditionPodsScheduled, metav1.ConditionFalse, v1alpha1.ReasonBindTimeout,
			fmt.Sprintf("not all pods were bound within %s, so no room is kept for the rest", timeout))
		m.trigger.wakeAll()
	}
	m.setMatches(job, m.followPods(job))
}

// evictIfStuck ends the admission of a Workload that was stopped, or that gets no quota or no node.
func (m *kueueMode) evictIfStuck(job *jobState, w *kueue.Workload, pods []*trackedPod) {
	timeout := m.timeoutsFor(job).bind
	switch {
	case w.Deactivated:
		job.evict(ticket.Eviction{Reason: v1alpha1.ReasonOnHold, Message: deactivatedMessage})
	case w.Reservation != nil:
		if pod := overdueToBind(job, w, pods, timeout); pod != nil {
			m.evictForBindTimeout(job, fmt.Sprintf("pod %s did not bind within %s%s", pod.Name, timeout, schedulerSays(pod.Pod)), nil)
		}
	case job.admission.hadQuota || job.hasScheduled():
		job.evict(ticket.Eviction{Reason: v1alpha1.ReasonPreempted, Message: "Kueue took back the Workload's quota: " + w.Pending})
	case job.clock.hasPassed(job.ticket.Status().Admission.AdmittedAt.Add(timeout)):
		cause := fmt.Sprintf("Kueue gave the Workload no quota within %s (%.600s)", timeout, cmp.Or(w.Pending, "it gave no reason"))
		if w.OfPods || w.Retrying {
			// A Workload that is never deactivated may get quota at any moment, so it does not back off.
			job.evict(ticket.Eviction{Reason: v1alpha1.ReasonBindTimeout, Message: cause, BindTimeout: true})
		} else {
			m.evictForBindTimeout(job, cause, nil)
		}
	}
}

// overdueToBind returns a pod that has waited too long for a node. Pods beyond those
// that the quota is for, such as a Ray cluster may add, do not count.
func overdueToBind(job *jobState, w *kueue.Workload, pods []*trackedPod, timeout time.Duration) *trackedPod {
	if !w.Reservation.Running {
		return nil
	}
	pods = slices.DeleteFunc(slices.Clone(pods), func(pod *trackedPod) bool { return pod.hasEnded() || pod.DeletionTimestamp != nil })
	bound := map[string]int{}
	for _, pod := range pods {
		if pod.isBound() {
			bound[pod.podSet]++
		}
	}
	for _, pod := range pods {
		set := job.podSet(pod.podSet)
		if !pod.isBound() && len(pod.Spec.SchedulingGates) == 0 && set != nil && bound[set.Name] < set.Count &&
			job.clock.hasPassed(latest(pod.CreationTimestamp.Time, w.Reservation.Since).Add(timeout)) {
			return pod
		}
	}
	return nil
}

// allWerePlaced counts pods that have ended too, unless they are from an earlier admission.
func allWerePlaced(job *jobState, w *kueue.Workload, pods []*trackedPod) bool {
	bound := map[string]int{}
	for _, pod := range pods {
		if pod.isBound() && (!pod.hasEnded() || !pod.CreationTimestamp.Time.Before(w.Reservation.Since)) {
			bound[pod.podSet]++
		}
	}
	return !slices.ContainsFunc(job.object.PodSets, func(set jobs.PodSet) bool { return bound[set.Name] < set.Count })
}

// followPods assigns each bound pod to the node that it is on. One that is not on a
// planned node frees an assignment elsewhere.
func (m *kueueMode) followPods(job *jobState) []match {
	var matches []match
	planned, unassigned := map[podSetOnNode]int{}, map[string]int{}
	for _, assignment := range job.admission.assignments {
		planned[podSetOnNode{assignment.PodSet, assignment.Node}]++
	}
	for _, set := range job.object.PodSets {
		unassigned[set.Name] = set.Count
	}
	for _, pod := range m.workloads.podsOf(job) {
		if !pod.isBound() || pod.hasEnded() {
			continue
		}
		usage, settled := m.observed.cluster.Settled(pod.Pod)
		pod.settled = settled
		matches = append(matches, match{StoredAssignment: pinning.StoredAssignment{PodSet: pod.podSet, Node: pod.Spec.NodeName, Usage: usage}, pod: pod})
		unassigned[pod.podSet]--
		key := podSetOnNode{pod.podSet, pod.Spec.NodeName}
		planned[key]--
		if planned[key] < 0 {
			m.strayed = true
			m.trigger.wakeAll()
		}
	}
	for _, assignment := range job.admission.assignments {
		if key := (podSetOnNode{assignment.PodSet, assignment.Node}); !job.hasScheduled() && planned[key] > 0 && unassigned[assignment.PodSet] > 0 {
			planned[key]--
			unassigned[assignment.PodSet]--
			matches = append(matches, match{StoredAssignment: assignment})
		}
	}
	return matches
}

// setMatches makes those the job's assignments, and reserves their capacity.
func (m *kueueMode) setMatches(job *jobState, matches []match) {
	if assignments := assignmentsOf(matches); !equality.Semantic.DeepEqual(assignments, job.admission.assignments) {
		job.setAssignments(assignments)
	}
	m.reserve(job, matches)
}
