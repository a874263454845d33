package engine

import (
	"fmt"
	"strings"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// evaluation is how far a job lets this cluster act for it. A manager sets it on the
// copies that it makes.
type evaluation int

const (
	notEvaluated evaluation = iota
	// onlyIfFits jobs may be admitted, but no capacity may be made for them.
	onlyIfFits
	// evaluateOnly jobs may cause nothing at all.
	evaluateOnly
)

func (job *jobState) evaluation() evaluation {
	isOn := func(annotation string) bool {
		value, set := job.object.Annotations[annotation]
		return set && !strings.EqualFold(value, "false")
	}
	switch {
	case job.isAdmitted():
		return notEvaluated
	case isOn(v1alpha1.AnnotationEvaluateOnly):
		return evaluateOnly
	case isOn(v1alpha1.AnnotationOnlyIfFits):
		return onlyIfFits
	default:
		return notEvaluated
	}
}

// isEvictedCopy reports whether the job is a copy that was evicted. By now its manager
// may have sent the job elsewhere.
func (job *jobState) isEvictedCopy() bool {
	return job.object.Labels[v1alpha1.LabelOrigin] != "" && job.ticket.Status().Evictions != nil
}

// syncEvaluation answers for a job that gets no turn in a cycle, and labels a copy's
// Ticket for its manager to watch.
func syncEvaluation(job *jobState, isPending bool) {
	if job.object == nil {
		return
	}
	if origin := job.object.Labels[v1alpha1.LabelOrigin]; origin != "" {
		job.ticket.SetLabel(v1alpha1.LabelOrigin, origin)
	}
	switch verdict := job.ticket.Verdict(); {
	case isPending:
	case job.evaluation() != notEvaluated && verdict != nil && !job.object.Finished && !job.holdsWorker():
		job.ticket.SetEvaluation(v1alpha1.VerdictNo, verdict.Message)
	default:
		job.ticket.RemoveEvaluation()
	}
}

// evaluate turns an outcome that the job does not allow into a report of it.
func (p *planner) evaluate(o *outcome) *outcome {
	allowed := p.job.evaluation()
	fits := o.action == admit || o.action == chooseWorker && o.verdict == v1alpha1.VerdictFits
	switch {
	case allowed == notEvaluated, allowed == onlyIfFits && fits, o.action == failScaleUp:
		return o
	case o.action == deferred, o.action == admit && p.awaitsFirstDryRun():
		return awaitDryRun()
	case o.action == awaitExits && o.verdict == "":
		// The job fits in a moment, and any other answer could have nodes bought elsewhere.
		return &outcome{action: deferred, message: o.message}
	}

	report := &outcome{action: evaluated, reason: v1alpha1.ReasonEvaluated, message: o.message, verdict: o.verdict, needsDryRun: o.needsDryRun, workers: o.workers}
	report.explanation = p.explainEvaluated(o)
	if o.action == admit {
		report.verdict = v1alpha1.VerdictFits
	} else if o.verdict == "" {
		report.verdict = v1alpha1.VerdictNo
		report.reason = o.reason
	} else if would := o.describeWould(); would != nil {
		report.message = would
	}
	return report
}

// WouldAwaitStartingNodes is the evaluation's message for a job that needs no further node.
const WouldAwaitStartingNodes = "it would wait for starting nodes"

// describeWould says what an outcome that makes capacity would do, or returns nil.
func (o *outcome) describeWould() func() string {
	switch plan := o.scaleUp; {
	case o.action == awaitExits:
		return says("it would wait for evicted pods to exit")
	case o.action == preempt:
		return says("it would evict " + plural(len(o.victims), "job"))
	case plan == nil:
		return nil
	case len(plan.added) > 0:
		return says(fmt.Sprintf("it would ask for %s of pool %s", plural(len(plan.added), "node"), plan.source.Pool))
	case plan.unplanned > 0:
		return func() string { return "it would ask the autoscaler: " + o.misfit.message() }
	default:
		return says(WouldAwaitStartingNodes)
	}
}
