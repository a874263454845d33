package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpugate/gpugate/admission/internal/kueue"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

const (
	stoppingMessage = "pods from an earlier admission are still running"
	resumedMessage  = "applying the job's manifest suspended it, so it is resumed; to stop it, add the annotation " + v1alpha1.AnnotationHold +
		", and to spare its pods, put the scheduling gate " + v1alpha1.SchedulingGate + " in the manifest in place of suspend"
)

// localMode runs jobs on this cluster's nodes, with their pods gated and then pinned.
type localMode struct {
	*state
	releaser *releaser
	moves    moveLimiter
}

func newLocalMode(s *state) *localMode { return &localMode{state: s, releaser: newReleaser(s)} }

func (m *localMode) placesPods() bool { return true }

func (m *localMode) plan(p *planner) *outcome {
	if o := p.precheck(); o != nil {
		return o
	}
	o := p.findCapacity()
	// Only the cluster and the ledger go into this outcome, and the trigger follows both.
	o.repeats = o.action == noFit || o.action == reject || o.action == deferred
	return o
}

func (m *localMode) commit(*cycle, *request, *outcome) {}

func (m *localMode) validate(job *jobState, queue *quota.Queue) *refusal {
	if len(queue.Spec.Kueue.ClusterQueues) > 0 && !kueue.IsWorkload(job.object.Ref) {
		return &refusal{v1alpha1.ReasonNotAllowed, fmt.Sprintf("queue %s stands in front of Kueue and has no quota of its own: submit the job to a LocalQueue instead", queue.Name)}
	}
	return nil
}

func (m *localMode) sync(job *jobState) {
	m.releaser.blocked.Delete(job)
	m.learnFromEndedPods(job)
	if job.isAdmitted() {
		m.syncAdmission(job)
	}
	if job.isAdmitted() {
		m.syncHardware(job)
	}
	if job.isAdmitted() {
		m.syncAdmitted(job)
	}
	if job.isAdmitted() {
		m.enforceTimeLimit(job)
	}
	m.dropRevokedAdmission(job)
	if job.endedAt.IsZero() && job.leavesPodsBehind() {
		job.endedAt = m.now
	}
	switch {
	case job.object == nil:
		m.dequeue(job)
		job.deleteTicket()
	case !job.isAdmitted():
		m.syncWaiting(job)
	}
}

// syncWaiting keeps a job suspended, and queues it if nothing stands in the way.
func (m *localMode) syncWaiting(job *jobState) {
	t := job.ticket
	t.SetQueue(job.object.Queue)
	m.syncPriority(job)
	job.setStep(stepToWait(job.object))

	m.failures.passOn(job)
	evictions := t.Evictions()
	isStopping := job.phase() == revoking || job.phase() == stopping
	if job.draining && !isStopping {
		t.Record(Event{Reason: v1alpha1.ReasonReclaimed, Message: "the job's pods are gone and its quota is free; it waits in its old place"})
	}
	job.draining = isStopping && evictions.LastReason == v1alpha1.ReasonPreempted && !job.object.Finished

	switch refused := m.refusalOf(job); {
	case refused != nil:
		t.SetWaiting(refused.reason, refused.message)
	case isStopping:
		// The eviction's reason stands until the job could run again.
		if t.Verdict() == nil {
			t.SetWaiting(v1alpha1.ReasonBlocked, stoppingMessage)
		}
	case job.isEvictedCopy():
	case job.object.Blocker != "":
		t.SetWaiting(v1alpha1.ReasonBlocked, job.object.Blocker)
	case job.isBackingOff():
		if !t.Shows(evictions.LastReason) {
			t.SetWaiting(evictions.LastReason, "the job backs off until "+evictions.NotBefore.UTC().Format(time.RFC3339))
		}
	default:
		m.enqueue(job, "")
		return
	}
	m.dequeue(job)
}

// syncAdmitted fits a job's assignments to its pods and nodes as they are now, and
// releases the pods that have one.
func (m *localMode) syncAdmitted(job *jobState) {
	m.detachSurplus(job)
	a := job.admission
	if job.ticket.IsStored(a.releasedIn) {
		a.released = nil
	}
	step := stepToRun(job.object, job.ticket.Status().Admission.ID)
	if step == Resume && job.step != Resume && job.object.Admission == job.ticket.Status().Admission.ID {
		job.ticket.Record(Event{Reason: v1alpha1.ReasonResumed, Message: resumedMessage})
	}
	job.setStep(step)
	m.jobs.adoptUnmarkedPods(job)
	job.followReplica()

	matches := matchPods(a.assignments, job.live)
	repriced := reprice(matches)
	m.evictIfUnbound(job, matches)
	if repriced && job.isAdmitted() {
		m.evictIfOverQuota(job, assignmentsOf(matches))
	}
	if !job.isAdmitted() {
		return
	}

	// While a job cannot be read, its counts say nothing.
	readable := job.object.Problem == ""
	if readable {
		matches = m.dropLostAssignments(job, job.dropSpareAssignments(matches))
	}
	if repriced || len(matches) != len(a.assignments) {
		job.setAssignments(assignmentsOf(matches))
	}
	m.reserve(job, matches)
	if job.isResumed() && readable {
		matches = m.releaser.release(job, matches)
	}
	if len(matches) != len(a.assignments) {
		job.setAssignments(assignmentsOf(matches))
		m.reserve(job, matches)
	}
	if !job.hasScheduled() && job.isResumed() && job.phase() != recovering && job.allWereBound(matches) {
		job.ticket.SetScheduled()
		m.failures.noteScheduled(job)
		// That may be what a queue with waitForPodsScheduled waits for.
		if slices.ContainsFunc(m.tree.Resolve(a.path), func(queue *quota.Queue) bool { return queue.Spec.WaitForPodsScheduled }) {
			m.trigger.runCycle()
		}
	}
	m.evictIfPodsMissing(job, matches)
	if job.isAdmitted() {
		m.queueForMorePods(job)
	}
}

// queueForMorePods queues an admitted job for the pods that have no assignment.
func (m *localMode) queueForMorePods(job *jobState) {
	missing, essential := job.shortfall()
	if essential == 0 {
		job.ticket.SetRecovering(false)
		job.admission.displaced = false
	}
	if missing == 0 {
		job.ticket.RemoveCondition(v1alpha1.ConditionWantsMorePods)
		m.dequeue(job)
		return
	}

	refused := queueNotFound(job.ticket.Queue())
	if queue := m.tree.Queue(job.ticket.Queue()); queue != nil {
		refused = m.validateQueue(queue, job.namespace)
	}
	// A stopped queue lets its jobs finish, which may take a replacement node.
	if refused != nil && refused.isHold() && job.phase() == recovering {
		refused = nil
	}
	if _, err := termsOf(job.object); err != nil {
		refused = invalid("%v", err)
	} else if job.panicked != "" {
		refused = invalid("%s", job.panicked)
	}
	if refused == nil {
		m.enqueue(job, "")
		return
	}
	m.dequeue(job)
	job.ticket.SetWaiting(refused.reason, refused.message)
	if job.phase() == recovering {
		m.evictForLostNode(job)
	}
}
