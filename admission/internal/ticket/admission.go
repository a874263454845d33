package ticket

import (
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// maxAvoidedNodes keeps the list of a large gang from outgrowing its Ticket.
const maxAvoidedNodes = 256

// Admit records an admission that begins now.
func (t *Ticket) Admit(admission v1alpha1.Admission, message string) {
	admission.AdmittedAt = t.now()
	t.Record(Event{Reason: v1alpha1.ReasonAdmitted, Message: message, Waited: t.tracker.Now.Sub(t.WaitingSince())})
	t.object.Status.Admission = &admission
	t.SetCondition(v1alpha1.ConditionAdmitted, metav1.ConditionTrue, v1alpha1.ReasonAdmitted, message)
	t.RemoveEvaluation()
	t.RemoveForecast()
}

// SetPodSets records where an admitted job's pods go.
func (t *Ticket) SetPodSets(podSets []v1alpha1.PodSetAdmission) {
	t.noteWidest()
	t.object.Status.Admission.PodSets = podSets
	t.Touch()
}

// SetSurplusPods records the pods that an admitted job gives up.
func (t *Ticket) SetSurplusPods(pods []types.UID) {
	setDeep(t, &t.object.Status.Admission.SurplusPods, pods)
}

// SetRecovering records whether an admitted job waits to replace a lost node.
func (t *Ticket) SetRecovering(recovering bool) {
	since := &t.object.Status.Admission.RecoveringSince
	if !recovering {
		set(t, since, nil)
	} else if *since == nil {
		set(t, since, new(t.now()))
	}
}

// SetPreempting records whether capacity that evicted jobs are leaving is kept for the job.
func (t *Ticket) SetPreempting(preempting bool) { set(t, &t.object.Status.Preempting, preempting) }

// SetReservation records whether nodes or quota are kept for the job as they come free, and which nodes.
func (t *Ticket) SetReservation(reserving bool, podSets []v1alpha1.PodSetAdmission) {
	set(t, &t.object.Status.Reserving, reserving)
	setDeep(t, &t.object.Status.Reservation, podSets)
}

// SetScheduled records that all planned pods were bound, which ends a run of bind timeouts.
func (t *Ticket) SetScheduled() {
	t.SetCondition(v1alpha1.ConditionPodsScheduled, metav1.ConditionTrue, v1alpha1.ReasonPodsBound, "all planned pods were bound")
	if evictions := t.object.Status.Evictions; evictions != nil {
		set(t, &evictions.BindTimeouts, 0)
		setDeep(t, &evictions.AvoidNodes, nil)
	}
}

// Revoke removes the admission, which becomes the last run.
func (t *Ticket) Revoke() {
	t.endRun()
	set(t, &t.object.Status.Admission, nil)
	t.RemoveScaleUp()
	t.RemoveCondition(v1alpha1.ConditionPodsScheduled)
	t.RemoveCondition(v1alpha1.ConditionWantsMorePods)
}

// Eviction is the end of an admission whose job has not finished.
type Eviction struct {
	Reason, Message string
	// By is the preemptor as NAMESPACE/NAME, if there is one.
	By string
	// Backoff is how long the job may not be admitted again.
	Backoff time.Duration
	// BindTimeout counts the eviction towards a longer back-off.
	BindTimeout bool
	// AvoidNodes are to be tried last from now on.
	AvoidNodes []string
}

// Evict removes the admission, and records why.
func (t *Ticket) Evict(eviction Eviction) {
	t.Revoke()
	if run := t.object.Status.LastRun; run != nil {
		run.Reason = eviction.Reason
	}
	t.Record(Event{Reason: eviction.Reason, Message: eviction.Message, Evicted: true})
	t.SetCondition(v1alpha1.ConditionAdmitted, metav1.ConditionFalse, eviction.Reason, eviction.Message)

	history := t.Evictions()
	history.Count++
	history.LastReason = eviction.Reason
	history.By = t.ifSameNamespace(eviction.By)
	history.NotBefore = nil
	if eviction.Backoff > 0 {
		history.NotBefore = new(metav1.NewTime(t.tracker.Now.Add(eviction.Backoff)))
	}
	if eviction.BindTimeout {
		history.BindTimeouts++
	}
	for _, node := range eviction.AvoidNodes {
		if !slices.Contains(history.AvoidNodes, node) {
			history.AvoidNodes = append(history.AvoidNodes, node)
		}
	}
	history.AvoidNodes = history.AvoidNodes[max(0, len(history.AvoidNodes)-maxAvoidedNodes):]
	t.object.Status.Evictions = &history
}

// ifSameNamespace returns a job's NAMESPACE/NAME, or "" if the Ticket's readers may have no rights there.
func (t *Ticket) ifSameNamespace(job string) string {
	if strings.HasPrefix(job, t.object.Namespace+"/") {
		return job
	}
	return ""
}

// Evictions returns the record of lost admissions, which is zero if there were none.
func (t *Ticket) Evictions() v1alpha1.Evictions {
	if evictions := t.object.Status.Evictions; evictions != nil {
		return *evictions
	}
	return v1alpha1.Evictions{}
}

// InheritBackoff makes the job back off, and avoid nodes, as another with that history does.
func (t *Ticket) InheritBackoff(other v1alpha1.Evictions) {
	history := other.DeepCopy()
	history.Count = t.Evictions().Count
	setDeep(t, &t.object.Status.Evictions, history)
}
