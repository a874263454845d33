package engine

import (
	"fmt"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/admission/internal/dispatch"
	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// This file follows a manager's job from the choice of a worker until its copy is gone.

func (en *entry) choice() *v1alpha1.WorkerChoice {
	if en.ticket == nil || en.ticket.Status.Dispatch == nil {
		return nil
	}
	return en.ticket.Status.Dispatch.Choice
}

// holdsWorker reports whether a worker may be running the job, or making room for it.
func (en *entry) holdsWorker() bool {
	return en.choice() != nil && en.choice().Phase != v1alpha1.DispatchFinished
}

func (en *entry) setbackOn(worker string) *v1alpha1.WorkerSetback {
	setbacks := en.ticket.Status.Dispatch.Setbacks
	if i := slices.IndexFunc(setbacks, func(s v1alpha1.WorkerSetback) bool { return s.Cluster == worker }); i >= 0 {
		return &setbacks[i]
	}
	return nil
}

// tendDispatched is tend for a job that holds a worker. It reports false for any
// other, also one that has just let go.
func (e *Engine) tendDispatched(en *entry) bool {
	if en.ticket == nil || en.ticket.Status.Dispatch == nil {
		return false
	}
	e.dispatch.unordered.Insert(en)
	if !en.holdsWorker() {
		return false
	}
	e.leaveLine(en)
	if !e.giveUpIfLost(en) {
		e.followChoice(en)
	}
	if !en.holdsWorker() {
		e.dispatch.offered.Delete(en)
		return false
	}
	switch {
	case en.job == nil:
		en.step = NoStep
	case !en.isAdmitted():
		e.setStep(en, stepToKeepWaiting(en))
	default:
		// No pod of its own has to stop first.
		stopped := *en.job
		stopped.Stopped = stopped.Suspended
		e.setStep(en, stepToRun(&stopped, en.ticket.Status.Admission.ID))
	}
	e.account(en, nil)
	return true
}

func (e *Engine) giveUpIfLost(en *entry) bool {
	name := en.choice().Cluster
	worker := e.worker(name)
	if worker.LostAt().IsZero() || en.job != nil && en.job.Finished || !e.hasPassed(en, worker.LostAt()) {
		return false
	}
	e.setBack(en, v1alpha1.ReasonWorkerLost, 0)
	e.endChoice(en, v1alpha1.ReasonWorkerLost, fmt.Sprintf("worker %s has been unreachable for %s: %s", name, worker.LostAfter, worker.Problem))
	e.clearChoice(en)
	return true
}

func (e *Engine) followChoice(en *entry) {
	choice := en.choice()
	copied := en.remote.copies[choice.Cluster]
	switch choice.Phase {
	case v1alpha1.DispatchOffered:
		e.followOffer(en, copied)
	case v1alpha1.DispatchAdmitted:
		e.followRun(en, copied)
	}
	if choice.Phase != v1alpha1.DispatchWithdrawing && choice.Phase != v1alpha1.DispatchStopping || copied.Choice != choice.ID {
		return
	}
	// A pod on a node that is cut off is never confirmed gone.
	if copied.Gone && e.hasPassed(en, en.podsGoneBy()) || !copied.LeavesBy.IsZero() && e.hasPassed(en, copied.LeavesBy.Add(e.worker(choice.Cluster).LostAfter)) {
		e.clearChoice(en)
	}
}

// podsGoneBy returns when the pods of a copy that vanished must have ended. For any
// other copy that time has passed.
func (en *entry) podsGoneBy() time.Time {
	if setback := en.setbackOn(en.choice().Cluster); setback != nil && setback.Reason == v1alpha1.ReasonWorkerLost && en.choice().Phase == v1alpha1.DispatchStopping {
		return setback.NotBefore.Time
	}
	return time.Time{}
}

func longestGrace(job *jobs.Job) time.Duration {
	var seconds int64
	for _, set := range job.PodSets {
		seconds = max(seconds, ptr.Deref(set.Template.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds))
	}
	return time.Duration(min(seconds, math.MaxInt32)) * time.Second
}

func (e *Engine) followOffer(en *entry, copied dispatch.Copy) {
	choice := en.choice()
	if en.job == nil {
		e.endChoice(en, v1alpha1.ReasonFinished, "the job is gone")
		return
	}
	if en.job.Finished {
		e.finishChoice(en)
		return
	}
	p := dispatch.ProgressOf(choice, copied)
	if p.Stage != dispatch.Silent && !en.remote.heard {
		en.remote.heard, e.needCycle = true, true
	}
	message := onWorker(choice.Cluster, p.Message)
	if p.Stage == dispatch.Running {
		e.admitOnWorker(en, message)
		e.followRun(en, copied)
		return
	}
	if p.Stage == dispatch.Finished {
		return
	}
	if reason, message := e.screen(en); reason != "" {
		e.endChoice(en, reason, message)
		return
	}
	workers := e.tree.Queue(en.job.Queue).Spec.Workers
	if en.remote.hash == "" {
		en.remote.hash = hashOf(en.job)
	}
	if en.job.Queue != en.ticket.Spec.Queue || !slices.Contains(workers, choice.Cluster) || en.remote.hash != hashOf(en.job) || en.isEvaluateOnly() {
		e.endChoice(en, v1alpha1.ReasonDispatching, "the job or its queue was changed")
		return
	}

	best := dispatch.Best(slices.DeleteFunc(e.collectAnswers(en, workers), func(a dispatch.Answer) bool { return a.Cluster == choice.Cluster }))
	switch worker := e.worker(choice.Cluster); {
	case !worker.Reachable:
		if en.remote.silentSince = (time.Time{}); worker.Problem != "" {
			e.setWaiting(en, v1alpha1.ReasonDispatching, onWorker(choice.Cluster, worker.Problem))
		}
	case p.Stage == dispatch.Silent:
		en.remote.silentSince = earliest(en.remote.silentSince, e.now)
		if e.hasPassed(en, en.remote.silentSince.Add(e.options.AnswerTimeout)) {
			e.setBack(en, v1alpha1.ReasonWorkerLost, e.options.BindBackoff)
			e.endChoice(en, v1alpha1.ReasonWorkerLost, fmt.Sprintf("worker %s did not act on the job in %s", choice.Cluster, e.options.AnswerTimeout))
		}
	case p.Stage == dispatch.Stalled && choice.Verdict == v1alpha1.VerdictFits:
		e.endChoice(en, v1alpha1.ReasonDispatching, onWorker(choice.Cluster, "the room is taken"))
	case p.Stage == dispatch.Stalled || p.Stage == dispatch.Ended:
		e.setBack(en, p.Reason, e.backoffAfter(p))
		e.endChoice(en, p.Reason, message)
	case p.Stage == dispatch.Guessing && best != nil && dispatch.IsBetter(best.Verdict, v1alpha1.VerdictMayGrow):
		e.endChoice(en, v1alpha1.ReasonDispatching, fmt.Sprintf("no node has come on worker %s, and worker %s has a better answer", choice.Cluster, best.Cluster))
	default:
		e.setWaiting(en, p.Reason, message)
	}
}

func (e *Engine) admitOnWorker(en *entry, message string) {
	choice := en.choice()
	choice.Phase = v1alpha1.DispatchAdmitted
	en.plan = &plan{path: append([]string{en.ticket.Spec.Queue}, choice.Parents...)}
	en.ticket.Status.Admission = &v1alpha1.Admission{ID: choice.ID, AdmittedAt: metav1.NewTime(e.now), Cluster: choice.Cluster, Parents: choice.Parents}
	e.announce(en, Event{Reason: v1alpha1.ReasonAdmitted, Message: message, Waited: e.now.Sub(en.waitingSince())})
	e.setCondition(en, v1alpha1.ConditionAdmitted, metav1.ConditionTrue, v1alpha1.ReasonAdmitted, message)
	e.stopAsking(en)
	e.needCycle = true
}

func (e *Engine) followRun(en *entry, copied dispatch.Copy) {
	choice := en.choice()
	// A preemption here has revoked the admission already.
	if !en.isAdmitted() || e.endsNow(en) {
		if assign(e, en, &choice.Phase, v1alpha1.DispatchStopping); en.job != nil && en.job.Finished {
			e.finishChoice(en)
		}
		return
	}
	if queue := e.tree.Queue(en.ticket.Spec.Queue); queue != nil {
		if priority, err := e.priorityOf(en.job, queue); err == nil {
			assign(e, en, &en.ticket.Spec.Priority, priority)
		}
	}
	switch p := dispatch.ProgressOf(choice, copied); p.Stage {
	case dispatch.Ended:
		e.setBack(en, p.Reason, e.backoffAfter(p))
		if copied.Gone {
			// Deleted in the background, a copy vanishes before its pods. A successor must wait for them too.
			en.setbackOn(choice.Cluster).NotBefore = metav1.NewTime(e.now.Add(longestGrace(en.job)))
		}
		e.endChoice(en, p.Reason, onWorker(choice.Cluster, p.Message))
		if evictions := copied.Ticket.Evictions; evictions != nil {
			en.ticket.Status.Evictions.By = evictions.By
		}
	case dispatch.Running:
		e.takeOverAdmission(en, copied.Ticket)
	}
}

// takeOverAdmission replaces the estimate with what the worker charges.
func (e *Engine) takeOverAdmission(en *entry, theirs v1alpha1.TicketStatus) {
	for _, kind := range []string{v1alpha1.ConditionPodsScheduled, v1alpha1.ConditionWantsMorePods} {
		if condition := meta.FindStatusCondition(theirs.Conditions, kind); condition != nil {
			e.setCondition(en, kind, condition.Status, condition.Reason, condition.Message)
		} else {
			e.removeCondition(en, kind)
		}
	}
	admission, choice := en.ticket.Status.Admission, en.choice()
	if equality.Semantic.DeepEqual(admission.PodSets, theirs.Admission.PodSets) {
		return
	}
	admission.PodSets = theirs.Admission.PodSets
	e.unwritten.Insert(en)
	// A worker adds pods without asking, so a job that may get more stays charged for all.
	if _, elastic := en.job.Annotations[v1alpha1.AnnotationMinPods]; elastic || theirs.Admission.RecoveringSince != nil {
		return
	}
	choice.Charges = nil
	var last pinning.StoredAssignment
	for i, seat := range pinning.StoredAssignments(admission.PodSets) {
		if i == 0 || seat.PodSet != last.PodSet || !pinning.SameUsage(seat.Usage, last.Usage) {
			charge := v1alpha1.DispatchCharge{PerPod: seat.Usage}
			if set := en.podSet(seat.PodSet); set != nil {
				charge.NodeSelector = set.Template.Spec.NodeSelector
			}
			choice.Charges, last = append(choice.Charges, charge), seat
		}
		choice.Charges[len(choice.Charges)-1].Pods++
	}
}

// backoffAfter is zero where the worker is not to blame.
func (e *Engine) backoffAfter(p dispatch.Progress) time.Duration {
	switch {
	case p.Reason == v1alpha1.ReasonBindTimeout:
		return e.options.BindBackoff
	case p.Reason == v1alpha1.ReasonScaleUpFailed || p.Stage == dispatch.Stalled:
		return e.options.ScaleUpBackoff
	}
	return 0
}

func (e *Engine) setBack(en *entry, reason string, firstWait time.Duration) {
	status := en.ticket.Status.Dispatch
	if en.setbackOn(status.Choice.Cluster) == nil {
		status.Setbacks = append(status.Setbacks, v1alpha1.WorkerSetback{Cluster: status.Choice.Cluster})
	}
	setback := en.setbackOn(status.Choice.Cluster)
	setback.Count++
	setback.Reason, setback.NotBefore = reason, metav1.NewTime(e.now.Add(backoff(firstWait, maxBackoff, int(setback.Count))))
}

// endChoice has the copy removed. The job holds its worker and its quota until it is.
func (e *Engine) endChoice(en *entry, reason, message string) {
	switch choice := en.choice(); choice.Phase {
	case v1alpha1.DispatchOffered:
		choice.Phase = v1alpha1.DispatchWithdrawing
		if reason == v1alpha1.ReasonScaleUpFailed {
			e.announce(en, Event{Reason: reason, Message: message})
		}
		e.setWaiting(en, reason, message)
	case v1alpha1.DispatchAdmitted:
		if choice.Phase = v1alpha1.DispatchStopping; en.isAdmitted() {
			e.evict(en, reason, message)
		}
	}
	e.unwritten.Insert(en)
	e.dispatch.unordered.Insert(en)
}

func (e *Engine) finishChoice(en *entry) {
	choice := en.choice()
	choice.Phase, choice.Charges, choice.Parents = v1alpha1.DispatchFinished, nil, nil
	e.unwritten.Insert(en)
}

// clearChoice lets admission start over.
func (e *Engine) clearChoice(en *entry) {
	choice := en.choice()
	en.draining = choice.Phase == v1alpha1.DispatchStopping && en.waitReason() == v1alpha1.ReasonPreempted
	delete(en.remote.copies, choice.Cluster)
	en.ticket.Status.Dispatch.Choice, en.remote.askedAt, e.needCycle = nil, time.Time{}, true
	e.unwritten.Insert(en)
}

// accountDispatched is account for a job that holds a worker.
func (e *Engine) accountDispatched(en *entry) {
	choice := en.choice()
	charge := &quota.Charge{Namespace: en.namespace, Path: e.tree.Resolve(append([]string{en.ticket.Spec.Queue}, choice.Parents...))}
	for _, pods := range choice.Charges {
		charge.Items = append(charge.Items, quota.Item{Pods: int(pods.Pods), Usage: pods.PerPod, NodeLabels: pods.NodeSelector, Unplaced: true})
	}
	leaving := !en.isAdmitted() && choice.Phase != v1alpha1.DispatchOffered
	if e.ledger.Replace(en.charge, charge) || leaving != e.leaving.Has(en) {
		e.needCycle, e.out.Changed = true, true
	}
	en.charge = charge
	include(e.leaving, en, leaving)
	include(e.admitted, en, en.isAdmitted())
	include(e.dispatch.offered, en, choice.Phase == v1alpha1.DispatchOffered || choice.Phase == v1alpha1.DispatchWithdrawing)
}
