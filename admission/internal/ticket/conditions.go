package ticket

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// maxMessage is the longest message that an event may have.
const maxMessage = 1024

// warnings are the reasons that someone should act on.
var warnings = sets.New(
	v1alpha1.ReasonQueueNotFound, v1alpha1.ReasonNotAllowed, v1alpha1.ReasonInvalid, v1alpha1.ReasonScaleUpFailed,
	v1alpha1.ReasonPreempted, v1alpha1.ReasonBindTimeout, v1alpha1.ReasonNodeLost, v1alpha1.ReasonWorkerLost,
	v1alpha1.ReasonUnhealthy, v1alpha1.ReasonGPUFailed, v1alpha1.ReasonNodeFailed,
	v1alpha1.ReasonTimeLimit, v1alpha1.ReasonTimeLimitNear, v1alpha1.ReasonWriteRefused,
)

// Event is an event on a job.
type Event struct {
	Type, Reason, Message string
	At                    time.Time
	// Waited is set on admission, to how long the job waited for it.
	Waited time.Duration
	// Evicted is true when the job lost an admission.
	Evicted bool
	// Pool is set when a scale-up fails, to the pool that was asked.
	Pool string
	// OnService is true for a copy that goes on the job's service.
	OnService bool
}

// Record adds an event, and fills in its type and time.
func (t *Ticket) Record(event Event) {
	event.Type = corev1.EventTypeNormal
	if warnings.Has(event.Reason) {
		event.Type = corev1.EventTypeWarning
	}
	event.Message = shorten(event.Message)
	event.At = t.tracker.Now
	t.events = append(t.events, event)
	t.Touch()
}

// Condition returns the condition of that type, or nil.
func (t *Ticket) Condition(kind string) *metav1.Condition {
	return meta.FindStatusCondition(t.object.Status.Conditions, kind)
}

// Verdict returns the Admitted condition, or nil before the first decision.
func (t *Ticket) Verdict() *metav1.Condition { return t.Condition(v1alpha1.ConditionAdmitted) }

// SetCondition sets a condition, with no event.
func (t *Ticket) SetCondition(kind string, status metav1.ConditionStatus, reason, message string) {
	condition := metav1.Condition{Type: kind, Status: status, Reason: reason, Message: shorten(message), LastTransitionTime: t.now()}
	if meta.SetStatusCondition(&t.object.Status.Conditions, condition) {
		t.Touch()
	}
}

// RemoveCondition removes a condition if it is there.
func (t *Ticket) RemoveCondition(kind string) {
	if meta.RemoveStatusCondition(&t.object.Status.Conditions, kind) {
		t.Touch()
	}
}

// waitCondition returns the condition that says why the job waits or, once it is
// admitted, why its further pods do.
func (t *Ticket) waitCondition() (kind string, status metav1.ConditionStatus) {
	if t.object.Status.Admission != nil {
		return v1alpha1.ConditionWantsMorePods, metav1.ConditionTrue
	}
	return v1alpha1.ConditionAdmitted, metav1.ConditionFalse
}

// Shows reports whether the Ticket gives this reason for a wait; the empty reason stands
// for none. It serves to save a write, never to decide anything.
func (t *Ticket) Shows(reason string) bool {
	kind, _ := t.waitCondition()
	if condition := t.Condition(kind); condition != nil {
		return condition.Reason == reason
	}
	return reason == ""
}

// WaitMessage returns the message that the Ticket gives for a wait.
func (t *Ticket) WaitMessage() string {
	kind, _ := t.waitCondition()
	return ptr.Deref(t.Condition(kind), metav1.Condition{}).Message
}

// SetWaiting says why the job waits. Only a new reason is an event, so neither a retry
// nor a restart repeats one.
func (t *Ticket) SetWaiting(reason, message string) {
	// A failed scale-up has its event where it fails, whatever reason follows.
	if !t.Shows(reason) && reason != v1alpha1.ReasonScaleUpFailed {
		t.Record(Event{Reason: reason, Message: message})
	}
	kind, status := t.waitCondition()
	t.SetCondition(kind, status, reason, message)
}

// WaitingSince returns when the job was queued or last evicted.
func (t *Ticket) WaitingSince() time.Time {
	if verdict := t.Verdict(); verdict != nil && t.Evictions().Count > 0 {
		return verdict.LastTransitionTime.Time
	}
	return t.QueuedAt()
}

// SetEvaluation records what would be done with a job that is only evaluated.
func (t *Ticket) SetEvaluation(verdict v1alpha1.Verdict, message string) {
	evaluation := &v1alpha1.Evaluation{Verdict: verdict, Message: shorten(message)}
	if before := t.object.Status.Evaluation; before != nil {
		evaluation.Explanation = before.Explanation
	}
	setDeep(t, &t.object.Status.Evaluation, evaluation)
}

// SetExplanation adds to the evaluation, which must be set. With nil it changes nothing.
func (t *Ticket) SetExplanation(explanation *v1alpha1.Explanation) {
	if explanation != nil {
		explanation.Message = shorten(explanation.Message)
		setDeep(t, &t.object.Status.Evaluation.Explanation, explanation)
	}
}

// RemoveEvaluation undoes SetEvaluation.
func (t *Ticket) RemoveEvaluation() { set(t, &t.object.Status.Evaluation, nil) }

func setDeep[T any](t *Ticket, field *T, value T) {
	if !equality.Semantic.DeepEqual(*field, value) {
		*field = value
		t.Touch()
	}
}

func shorten(message string) string {
	if len(message) <= maxMessage {
		return message
	}
	return strings.ToValidUTF8(message[:maxMessage-len("...")], "") + "..."
}
