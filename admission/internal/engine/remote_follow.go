package engine

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/admission/internal/dispatch"
	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/admission/internal/ticket"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// followChoice takes a job from the choice of a worker until its copy there is gone.
func (m *remoteMode) followChoice(job *jobState) {
	choice := job.ticket.Choice()
	worker, copied := m.workers[choice.Cluster], job.remote.copies[choice.Cluster]
	isFinished := job.object != nil && job.object.Finished
	switch {
	case !worker.LostAt().IsZero() && !isFinished && job.clock.hasPassed(worker.LostAt()):
		job.ticket.AddSetback(v1alpha1.ReasonWorkerLost, 0)
		m.endChoice(job, ticket.Eviction{Reason: v1alpha1.ReasonWorkerLost, Message: fmt.Sprintf("worker %s has been unreachable for %s: %s", choice.Cluster, worker.LostAfter, worker.Problem)})
		m.clearChoice(job)
		return
	case choice.Phase == v1alpha1.DispatchOffered:
		m.followOffer(job, copied)
	case choice.Phase == v1alpha1.DispatchAdmitted:
		m.followRun(job, copied)
	}

	isEnding := choice.Phase == v1alpha1.DispatchWithdrawing || choice.Phase == v1alpha1.DispatchStopping
	if !isEnding || copied.Choice != choice.ID {
		return
	}
	// A pod on a node that is cut off is never confirmed gone.
	if copied.Gone && job.clock.hasPassed(podsGoneBy(job)) || !copied.LeavesBy.IsZero() && job.clock.hasPassed(copied.LeavesBy.Add(worker.LostAfter)) {
		m.clearChoice(job)
	}
}

// podsGoneBy returns when the pods of a copy that vanished must have ended. For any
// other copy that time has passed.
func podsGoneBy(job *jobState) time.Time {
	choice := job.ticket.Choice()
	if setback := job.ticket.SetbackOn(choice.Cluster); setback != nil && setback.Reason == v1alpha1.ReasonWorkerLost && choice.Phase == v1alpha1.DispatchStopping {
		return setback.NotBefore.Time
	}
	return time.Time{}
}

func (m *remoteMode) followOffer(job *jobState, copied dispatch.Copy) {
	choice := job.ticket.Choice()
	progress := dispatch.ProgressOf(choice, copied)
	if progress.Stage != dispatch.Silent && !job.remote.heard {
		job.remote.heard = true
		m.shared.trigger.wakeAll()
	}
	switch {
	case job.object == nil:
		m.endChoice(job, ticket.Eviction{Reason: v1alpha1.ReasonFinished, Message: "the job is gone"})
	case job.object.Finished:
		job.ticket.SetChoicePhase(v1alpha1.DispatchFinished)
	case progress.Stage == dispatch.Running:
		job.ticket.SetChoicePhase(v1alpha1.DispatchAdmitted)
		path := append([]string{job.ticket.Queue()}, choice.Parents...)
		job.admit(path, v1alpha1.Admission{ID: choice.ID, Cluster: choice.Cluster}, onWorker(choice.Cluster, progress.Message), m.shared.now)
		job.stopAsking()
		m.followRun(job, copied)
	case progress.Stage != dispatch.Finished:
		m.awaitWorker(job, progress)
	}
}

// awaitWorker goes on waiting for the chosen worker to admit the job, or ends the choice.
func (m *remoteMode) awaitWorker(job *jobState, progress dispatch.Progress) {
	choice, options := job.ticket.Choice(), m.shared.options
	end := func(reason, message string) { m.endChoice(job, ticket.Eviction{Reason: reason, Message: message}) }
	m.shared.syncPriority(job)
	if refused := m.shared.refusalOf(job); refused != nil {
		end(refused.reason, refused.message)
		return
	}
	hash := hashOf(job.object)
	job.remote.hash = cmp.Or(job.remote.hash, hash)
	if job.object.Queue != job.ticket.Queue() || !slices.Contains(m.workersFor(job), choice.Cluster) || job.remote.hash != hash || job.evaluation() == evaluateOnly {
		end(v1alpha1.ReasonDispatching, "the job or its queue was changed")
		return
	}

	answers := m.answersFor(job, hash)
	job.setAnswers(answers)
	best := dispatch.Best(slices.DeleteFunc(answers, func(a dispatch.Answer) bool { return a.Cluster == choice.Cluster }))
	switch worker := m.workers[choice.Cluster]; {
	case !worker.Reachable:
		job.remote.silentSince = time.Time{}
		if worker.Problem != "" {
			job.ticket.SetWaiting(v1alpha1.ReasonDispatching, onWorker(choice.Cluster, worker.Problem))
		}
	case progress.Stage == dispatch.Silent:
		job.remote.silentSince = earliest(job.remote.silentSince, m.shared.now)
		if job.clock.hasPassed(job.remote.silentSince.Add(options.AnswerTimeout)) {
			addSetback(job, v1alpha1.ReasonWorkerLost, options.BindBackoff)
			end(v1alpha1.ReasonWorkerLost, fmt.Sprintf("worker %s did not act on the job in %s", choice.Cluster, options.AnswerTimeout))
		}
	case progress.Stage == dispatch.Stalled && choice.Verdict == v1alpha1.VerdictFits:
		end(v1alpha1.ReasonDispatching, onWorker(choice.Cluster, "the room is taken"))
	case progress.Stage == dispatch.Stalled || progress.Stage == dispatch.Ended:
		addSetback(job, progress.Reason, m.backoffAfter(progress))
		end(progress.Reason, onWorker(choice.Cluster, progress.Message))
	case progress.Stage == dispatch.Guessing && best != nil && dispatch.IsBetter(best.Verdict, v1alpha1.VerdictMayGrow):
		end(v1alpha1.ReasonDispatching, fmt.Sprintf("no node has come on worker %s, and worker %s has a better answer", choice.Cluster, best.Cluster))
	default:
		job.ticket.SetWaiting(progress.Reason, onWorker(choice.Cluster, progress.Message))
	}
}

func (m *remoteMode) followRun(job *jobState, copied dispatch.Copy) {
	// A preemption in this cluster may have revoked the admission already.
	if job.isAdmitted() {
		m.shared.syncAdmission(job)
	}
	choice := job.ticket.Choice()
	switch progress := dispatch.ProgressOf(choice, copied); {
	case !job.isAdmitted() && job.object != nil && job.object.Finished:
		job.ticket.SetChoicePhase(v1alpha1.DispatchFinished)
	case !job.isAdmitted():
		job.ticket.SetChoicePhase(v1alpha1.DispatchStopping)
	case progress.Stage == dispatch.Running:
		takeOverAdmission(job, copied.Ticket)
	case progress.Stage == dispatch.Ended:
		if copied.Gone {
			// Deleted in the background, a copy vanishes before its pods. A successor must wait for them too.
			job.ticket.AddSetback(progress.Reason, longestGrace(job.object))
		} else {
			addSetback(job, progress.Reason, m.backoffAfter(progress))
		}
		by := ptr.Deref(copied.Ticket.Evictions, v1alpha1.Evictions{}).By
		m.endChoice(job, ticket.Eviction{Reason: progress.Reason, Message: onWorker(choice.Cluster, progress.Message), By: by})
	}
}

// takeOverAdmission replaces the estimate with what the worker charges.
func takeOverAdmission(job *jobState, theirs v1alpha1.TicketStatus) {
	for _, kind := range []string{v1alpha1.ConditionPodsScheduled, v1alpha1.ConditionWantsMorePods} {
		if condition := meta.FindStatusCondition(theirs.Conditions, kind); condition != nil {
			job.ticket.SetCondition(kind, condition.Status, condition.Reason, condition.Message)
		} else {
			job.ticket.RemoveCondition(kind)
		}
	}
	if equality.Semantic.DeepEqual(job.ticket.Status().Admission.PodSets, theirs.Admission.PodSets) {
		return
	}
	job.ticket.SetPodSets(theirs.Admission.PodSets)
	// A worker adds pods without asking, so a job that may get more stays charged for all.
	if _, elastic := job.object.Annotations[v1alpha1.AnnotationMinPods]; elastic || theirs.Admission.RecoveringSince != nil {
		return
	}
	var charges []v1alpha1.DispatchCharge
	assignments := pinning.StoredAssignments(theirs.Admission.PodSets)
	for i, assignment := range assignments {
		if i == 0 || assignment.PodSet != assignments[i-1].PodSet || !pinning.SameUsage(assignment.Usage, assignments[i-1].Usage) {
			charge := v1alpha1.DispatchCharge{PerPod: assignment.Usage}
			if set := job.podSet(assignment.PodSet); set != nil {
				charge.NodeSelector = set.Template.Spec.NodeSelector
			}
			charges = append(charges, charge)
		}
		charges[len(charges)-1].Pods++
	}
	job.ticket.SetChoiceCharges(charges)
}

// backoffAfter is zero where the worker is not to blame.
func (m *remoteMode) backoffAfter(progress dispatch.Progress) time.Duration {
	switch {
	case progress.Reason == v1alpha1.ReasonBindTimeout:
		return m.shared.options.BindBackoff
	case progress.Reason == v1alpha1.ReasonScaleUpFailed || progress.Stage == dispatch.Stalled:
		return m.shared.options.ScaleUpBackoff
	}
	return 0
}

// addSetback doubles the first wait for each earlier setback on the chosen worker.
func addSetback(job *jobState, reason string, firstWait time.Duration) {
	earlier := ptr.Deref(job.ticket.SetbackOn(job.ticket.Choice().Cluster), v1alpha1.WorkerSetback{}).Count
	job.ticket.AddSetback(reason, backoff(firstWait, maxBackoff, int(earlier)+1))
}

// endChoice has the copy removed. The job holds its worker and its quota until it is.
func (m *remoteMode) endChoice(job *jobState, cause ticket.Eviction) {
	m.unordered.Insert(job)
	switch job.ticket.Choice().Phase {
	case v1alpha1.DispatchOffered:
		job.ticket.SetChoicePhase(v1alpha1.DispatchWithdrawing)
		if cause.Reason == v1alpha1.ReasonScaleUpFailed {
			job.ticket.Record(Event{Reason: cause.Reason, Message: cause.Message})
		}
		job.ticket.SetWaiting(cause.Reason, cause.Message)
	case v1alpha1.DispatchAdmitted:
		job.ticket.SetChoicePhase(v1alpha1.DispatchStopping)
		if job.isAdmitted() {
			job.evict(cause)
		}
	}
}

// clearChoice lets admission start over.
func (m *remoteMode) clearChoice(job *jobState) {
	choice := job.ticket.Choice()
	job.draining = choice.Phase == v1alpha1.DispatchStopping && job.ticket.Evictions().LastReason == v1alpha1.ReasonPreempted
	delete(job.remote.copies, choice.Cluster)
	job.remote.askedAt = time.Time{}
	job.ticket.SetChoice(nil)
	m.shared.trigger.wakeAll()
}

func longestGrace(job *jobs.Job) time.Duration {
	var seconds int64
	for _, set := range job.PodSets {
		seconds = max(seconds, ptr.Deref(set.Template.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds))
	}
	return time.Duration(min(seconds, math.MaxInt32)) * time.Second
}
