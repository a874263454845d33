package ticket

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Choice returns the choice of a worker, or nil.
func (t *Ticket) Choice() *v1alpha1.WorkerChoice {
	if status := t.object.Status.Dispatch; status != nil {
		return status.Choice
	}
	return nil
}

// SetbackOn returns the job's last failure on the worker, or nil.
func (t *Ticket) SetbackOn(worker string) *v1alpha1.WorkerSetback {
	if status := t.object.Status.Dispatch; status != nil {
		if i := slices.IndexFunc(status.Setbacks, func(s v1alpha1.WorkerSetback) bool { return s.Cluster == worker }); i >= 0 {
			return &status.Setbacks[i]
		}
	}
	return nil
}

// SetAnswers records the workers' answers. To be listed is what asks a worker.
func (t *Ticket) SetAnswers(answers []v1alpha1.WorkerAnswer) {
	status := &t.object.Status
	if status.Dispatch == nil {
		if len(answers) == 0 {
			return
		}
		status.Dispatch = &v1alpha1.DispatchStatus{}
	}
	answers = slices.Clone(answers)
	for i := range answers {
		answers[i].Message = shorten(answers[i].Message)
	}
	setDeep(t, &status.Dispatch.Answers, answers)
}

// SetChoice records the choice of one of the workers that answered, or with nil its end.
func (t *Ticket) SetChoice(choice *v1alpha1.WorkerChoice) {
	set(t, &t.object.Status.Dispatch.Choice, choice)
	if choice != nil {
		t.RemoveEvaluation()
	}
}

// SetChoicePhase moves the dispatch on. A finished one is charged nothing.
func (t *Ticket) SetChoicePhase(phase v1alpha1.DispatchPhase) {
	choice := t.Choice()
	set(t, &choice.Phase, phase)
	if phase == v1alpha1.DispatchFinished {
		choice.Charges = nil
		choice.Parents = nil
	}
}

// SetChoiceCharges replaces what the dispatch is charged.
func (t *Ticket) SetChoiceCharges(charges []v1alpha1.DispatchCharge) {
	setDeep(t, &t.Choice().Charges, charges)
}

// AddSetback records a failure on the chosen worker, and rules that out for a while.
func (t *Ticket) AddSetback(reason string, backoff time.Duration) {
	status := t.object.Status.Dispatch
	if t.SetbackOn(status.Choice.Cluster) == nil {
		status.Setbacks = append(status.Setbacks, v1alpha1.WorkerSetback{Cluster: status.Choice.Cluster})
	}
	setback := t.SetbackOn(status.Choice.Cluster)
	setback.Count++
	setback.Reason = reason
	setback.NotBefore = metav1.NewTime(t.tracker.Now.Add(backoff))
	t.Touch()
}

// PausePreemption keeps a job that workers were asked about from preempting for a while.
func (t *Ticket) PausePreemption(pause time.Duration) {
	set(t, &t.object.Status.Dispatch.PreemptAfter, new(metav1.NewTime(t.tracker.Now.Add(pause))))
}
