package engine

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// match is an assignment and the live pod that has it, if any.
type match struct {
	pinning.StoredAssignment
	pod *trackedPod
	// givenUp is true once the releaser has found that the assignment no longer holds.
	givenUp bool
}

type podSetOnNode struct{ podSet, node string }

func matchPods(assignments []pinning.StoredAssignment, live []*trackedPod) []match {
	pods := map[podSetOnNode][]*trackedPod{}
	for _, pod := range live {
		key := podSetOnNode{pod.podSet, pod.stamp.Node}
		pods[key] = append(pods[key], pod)
	}
	matches := make([]match, len(assignments))
	for i, assignment := range assignments {
		matches[i].StoredAssignment = assignment
		if key := (podSetOnNode{assignment.PodSet, assignment.Node}); len(pods[key]) > 0 {
			matches[i].pod = pods[key][0]
			pods[key] = pods[key][1:]
		}
	}
	return matches
}

func assignmentsOf(matches []match) []pinning.StoredAssignment {
	assignments := make([]pinning.StoredAssignment, len(matches))
	for i := range matches {
		assignments[i] = matches[i].StoredAssignment
	}
	return assignments
}

func toStored(planned []placement.Assignment) []pinning.StoredAssignment {
	stored := make([]pinning.StoredAssignment, len(planned))
	for i, assignment := range planned {
		stored[i] = pinning.StoredAssignment{PodSet: assignment.PodSet, Node: assignment.Node, Usage: assignment.Usage}
	}
	return stored
}

// reprice charges each settled pod's assignment what the pod really has. The scheduler may have
// taken another of a claim's alternatives than was planned, and the pod may have been resized.
func reprice(matches []match) (changed bool) {
	for i := range matches {
		if m := &matches[i]; m.pod != nil && m.pod.usage != nil && !pinning.SameUsage(*m.pod.usage, m.Usage) {
			m.Usage = *m.pod.usage
			changed = true
		}
	}
	return changed
}

// dropSpareAssignments gives back the unused assignments of a job that wants fewer pods than before.
func (job *jobState) dropSpareAssignments(matches []match) []match {
	spare := map[string]int{}
	for _, m := range matches {
		spare[m.PodSet]++
	}
	for _, set := range job.object.PodSets {
		spare[set.Name] -= set.Count
	}
	return slices.DeleteFunc(matches, func(m match) bool {
		if m.pod != nil || spare[m.PodSet] <= 0 {
			return false
		}
		spare[m.PodSet]--
		job.giveUp(m.StoredAssignment)
		// A pod of a group that is replaced by one of another shape must not lose its room to other jobs.
		if _, essential := job.shortfall(); len(job.object.Members) > 0 && essential > 0 {
			job.displace("the room of a pod that was replaced by another")
		}
		return true
	})
}

// dropLostAssignments gives up assignments whose node is gone. One whose node is cordoned
// or unhealthy is given up only when a pod needs it, or its own pod was evicted and cannot
// be stopped, since health never evicts.
func (m *localMode) dropLostAssignments(job *jobState, matches []match) []match {
	unassigned := map[string]int{}
	for _, pod := range job.pods {
		if pod.awaitsRelease() {
			unassigned[pod.podSet]++
		}
	}
	for _, match := range matches {
		if match.pod == nil && unassigned[match.PodSet] > 0 && m.accepts(job, match.StoredAssignment) {
			unassigned[match.PodSet]--
		}
	}
	unreachable := sets.New[string]()
	for _, pod := range job.overduePods() {
		unreachable.Insert(pod.Spec.NodeName)
	}
	return slices.DeleteFunc(matches, func(match match) bool {
		vacant := match.pod == nil || match.pod.DeletionTimestamp != nil
		needed := unassigned[match.PodSet] > 0 || unreachable.Has(match.Node)
		if !vacant || m.observed.nodes[match.Node] != nil && (!needed || m.accepts(job, match.StoredAssignment)) {
			return false
		}
		unassigned[match.PodSet]--
		job.giveUp(match.StoredAssignment)
		job.admission.lost = match.Node
		job.ticket.SetRecovering(true)
		return true
	})
}

func (job *jobState) giveUp(assignment pinning.StoredAssignment) {
	job.admission.released = append(job.admission.released, assignment)
	job.admission.releasedIn = job.ticket.NextRevision()
}

// displace has the job recover from the loss of room that may soon be free again.
func (job *jobState) displace(lost string) {
	job.admission.lost = lost
	job.admission.displaced = true
	job.ticket.SetRecovering(true)
}

// recoveryTimeout is how long a recovering job may wait. Pods that run are not stopped
// sooner than they would be for a pod that was released and did not bind.
func (s *state) recoveryTimeout(job *jobState) time.Duration {
	timeouts := s.timeoutsFor(job)
	if job.admission.displaced && slices.ContainsFunc(job.live, (*trackedPod).isBound) {
		return max(timeouts.recovery, timeouts.bind)
	}
	return timeouts.recovery
}

// accepts reports whether the assignment's node would take a new pod.
func (s *state) accepts(job *jobState, assignment pinning.StoredAssignment) bool {
	set := job.podSet(assignment.PodSet)
	if set == nil {
		return false
	}
	shape := s.plannedShape(job, set)
	if accepted := s.observed.cluster.Accepts(assignment.Node, shape.pod); accepted || shape.isReal {
		return accepted
	}
	// That a node refuses a bare template proves nothing, as its real pod may gain a toleration.
	node, state := s.observed.cluster.Node(assignment.Node)
	return node != nil && state == nodestate.Usable && !node.Spec.Unschedulable
}

// allWereBound reports whether every assignment has had a bound pod. Pods that have
// ended count, since short ones may never all run at the same moment.
func (job *jobState) allWereBound(matches []match) bool {
	missing := map[string]int{}
	for _, m := range matches {
		if set := job.podSet(m.PodSet); set != nil && (!set.Late || m.pod != nil) {
			missing[m.PodSet]++
		}
	}
	admittedAt := job.ticket.Status().Admission.AdmittedAt.Truncate(time.Second)
	for _, pod := range job.pods {
		if pod.stamp != nil && pod.isBound() && !pod.stamp.ReleasedAt.Time.Before(admittedAt) {
			missing[pod.podSet]--
		}
	}
	for _, count := range missing {
		if count > 0 {
			return false
		}
	}
	return true
}

// shortfall counts the pods that have no assignment, and those of them that the job cannot do without.
func (job *jobState) shortfall() (missing, essential int) {
	terms, _ := termsOf(job.object)
	floors, assigned := terms.floors(job.object.PodSets), job.assignmentCounts()
	for i, set := range job.object.PodSets {
		missing += max(0, set.Count-assigned[set.Name])
		essential += max(0, floors[i]-assigned[set.Name])
	}
	return missing, essential
}
