package engine

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/names"
	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/admission/internal/ticket"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// admission is what an admitted job holds.
type admission struct {
	assignments []pinning.StoredAssignment
	// released are assignments that were given up. They stay charged until revision releasedIn is stored.
	released   []pinning.StoredAssignment
	releasedIn uint64
	// unbound are the assignments that wait for a pod to bind.
	unbound []pinning.StoredAssignment
	// path is the job's queue and then its parents.
	path []string
	// revokedIn is the first revision whose Ticket lacks the admission, or zero.
	revokedIn uint64
	// progressAt is when the job was admitted or last had a pod released.
	progressAt time.Time
	// missingSince is since when pods have been missing, and podFailures counts those that failed.
	missingSince time.Time
	podFailures  int
	// warned is true once the job was told that its time limit is near.
	warned bool
	// cycle is the one that last gave the job assignments.
	cycle uint64
	// withdrawn are the signals that the job was part of.
	withdrawn []string

	// plannedKeys are the keys that the pod sets had when they were planned, if this engine did that.
	plannedKeys map[string]string
	// shapes are the real pods, by pod set key. The cache may drop them while the job runs.
	shapes map[string]*shape
	// lost is what the job is recovering from, if this engine saw it go, and displaced is
	// true if that was only its room on a node.
	lost      string
	displaced bool
	// failedOn has a node for each pod whose replacement should go elsewhere.
	failedOn []string
	// preempted is true if other jobs were evicted for this admission.
	preempted bool
	// reportedFailures are those of its hardware that the job has had an event for.
	reportedFailures sets.Set[failureKey]

	// hadQuota and flavors are what Kueue has given, or is expected to give, to a Workload.
	hadQuota bool
	flavors  map[string][]string
}

// admit starts an admission with no assignments.
func (job *jobState) admit(path []string, record v1alpha1.Admission, message string, now time.Time) {
	job.admission = &admission{path: path, progressAt: now, plannedKeys: map[string]string{}, preempted: job.ticket.Status().Preempting}
	job.refusedWrite = ""
	for _, set := range job.object.PodSets {
		job.admission.plannedKeys[set.Name] = set.Key
	}
	job.lacksCapacity = false
	record.ID = cmp.Or(record.ID, names.Hash(job.uid, now.UnixNano()))
	record.Parents = path[1:]
	job.ticket.Admit(record, message)
}

func (job *jobState) setAssignments(assignments []pinning.StoredAssignment) {
	job.admission.assignments = assignments
	job.ticket.SetPodSets(pinning.PodSets(assignments))
}

// assignmentCounts is by pod set.
func (job *jobState) assignmentCounts() map[string]int {
	if !job.isAdmitted() {
		return nil
	}
	counts := map[string]int{}
	for _, assignment := range job.admission.assignments {
		counts[assignment.PodSet]++
	}
	return counts
}

// revoke takes the admission off the Ticket. Its capacity stays taken until that is stored.
func (job *jobState) revoke() {
	job.admission.revokedIn = job.ticket.NextRevision()
	job.ticket.Revoke()
}

// evict revokes the admission of a job that has not finished, which is then suspended
// and waits in its old place.
func (job *jobState) evict(eviction ticket.Eviction) {
	job.revoke()
	job.ticket.Evict(eviction)
	job.lacksCapacity = true
}

// syncAdmission ends an admission if the job or its queue asks for that, and otherwise
// keeps its priority up to date.
func (s *state) syncAdmission(job *jobState) {
	object := job.object
	var drained *quota.Queue
	if path := s.tree.Resolve(job.admission.path); len(path) > 0 {
		drained = path[0].StoppedBy(v1alpha1.StopHoldAndDrain)
	}
	isAtLimit := object != nil && object.Annotations[v1alpha1.AnnotationHold] == v1alpha1.HoldTimeLimit
	if object == nil || object.Finished || isAtLimit {
		s.recordRun(job)
	}
	if isAtLimit {
		job.ticket.SendToBack()
	}
	switch {
	case object == nil:
		job.revoke()
	case object.Finished:
		job.revoke()
		job.ticket.SetEndedAt(object.FinishedAt)
		job.ticket.SetCondition(v1alpha1.ConditionAdmitted, metav1.ConditionFalse, v1alpha1.ReasonFinished, finishedMessage)
	case holdOn(object) != nil:
		job.evict(ticket.Eviction{Reason: holdOn(object).reason, Message: holdOn(object).message})
	case drained != nil:
		job.evict(ticket.Eviction{Reason: v1alpha1.ReasonOnHold, Message: stopMessage(drained)})
	case object.Admission != job.ticket.Status().Admission.ID && job.wasEditedSincePlanned():
		job.evict(ticket.Eviction{Reason: v1alpha1.ReasonBlocked, Message: "the job was changed between its admission and its start"})
	default:
		before := job.ticket.Priority()
		s.syncPriority(job)
		// The job may have become a victim.
		s.trigger.wakeIf(job.ticket.Priority() < before)
		if job.admission.progressAt.IsZero() {
			job.admission.progressAt = s.now
		}
	}
}

func (job *jobState) wasEditedSincePlanned() bool {
	return job.object.Queue != job.ticket.Queue() || slices.ContainsFunc(job.object.PodSets, func(set jobs.PodSet) bool {
		key, planned := job.admission.plannedKeys[set.Name]
		return planned && key != set.Key
	})
}

// syncPriority leaves the Ticket's priority as it is if the job's cannot be worked out.
func (s *state) syncPriority(job *jobState) {
	if queue := s.tree.Queue(job.ticket.Queue()); queue != nil && !job.object.Finished {
		if priority, err := s.observed.priorityOf(job.object, queue); err == nil {
			job.ticket.SetPriority(priority)
		}
	}
}

// dropRevokedAdmission gives back an admission's capacity once no successor could find
// it on the Ticket. Its pods stay charged by their stamps.
func (s *state) dropRevokedAdmission(job *jobState) {
	if job.phase() != revoking || !job.ticket.IsStored(job.admission.revokedIn) {
		return
	}
	job.admission = nil
	for _, pod := range job.pods {
		if !pod.pinned {
			pod.stamp = nil
		}
	}
	job.findLivePods()
	s.trigger.wakeIf(s.observed.cluster.Reserve(job.uid, nil))
}

// evictForBindTimeout evicts with a back-off that doubles for each timeout in a row.
func (s *state) evictForBindTimeout(job *jobState, cause string, nodes []string) {
	wait := backoff(s.options.BindBackoff, maxBackoff, int(job.ticket.Evictions().BindTimeouts)+1)
	if job.refusedWrite != "" {
		cause += fmt.Sprintf("; the API server refused %.500s", job.refusedWrite)
	}
	job.evict(ticket.Eviction{
		Reason: v1alpha1.ReasonBindTimeout, Message: fmt.Sprintf("%s; the job gave back its quota and is tried again in %s", cause, wait),
		Backoff: wait, BindTimeout: true, AvoidNodes: nodes,
	})
	s.failures.noteBindTimeout(job, nodes, s.now)
}

func (s *state) evictForLostNode(job *jobState) {
	for _, pod := range job.podsInOrder() {
		// The dry run would fit again at once, so the job must back off.
		if pod.shape != nil && pod.awaitsRelease() {
			s.evictForBindTimeout(job, fmt.Sprintf("pod %s is not what a dry run of its template showed, and no node has room for it", pod.Name), nil)
			return
		}
	}
	message := fmt.Sprintf("the job lost %s, and no other node has room for its pods", cmp.Or(job.admission.lost, "a node"))
	if timeout := s.recoveryTimeout(job); timeout > 0 {
		message += fmt.Sprintf(" after %s", timeout)
	}
	job.evict(ticket.Eviction{Reason: v1alpha1.ReasonNodeLost, Message: message})
}
