// Package ticket owns a job's Ticket: its content, whether that has changed, its events
// and its revisions. Nothing else writes a Ticket's fields, so no change goes unstored.
package ticket

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpugate/gpugate/admission/internal/names"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Tracker makes Tickets, and knows which have changed.
type Tracker struct {
	// Now is the time that changes are dated with.
	Now time.Time
	// ProductOf, if set, returns the model of a node's GPUs.
	ProductOf func(node string) string
	// revision counts for all Tickets, so that a job that leaves its queue and comes
	// back cannot take a late confirmation for a new one.
	revision     uint64
	changed      []*Ticket
	lastQueuedAt time.Time
}

// Ticket is a v1alpha1.Ticket as it should be stored.
type Ticket struct {
	tracker *Tracker
	object  *v1alpha1.Ticket
	events  []Event
	changed bool
	// stored is the last revision that the API server is known to have.
	stored uint64
	// askedForNodes is true once the current scale-up attempt has needed a new node.
	askedForNodes bool
	// widest are the admission's pod sets from when it had the most pods.
	widest []v1alpha1.PodSetAdmission
}

// New returns the Ticket of a job that was just queued. Creation times count only
// seconds, so jobs of one second are spaced out in the order of the calls.
func (tr *Tracker) New(namespace string, ref v1alpha1.JobReference, created time.Time) *Ticket {
	queuedAt := created
	if tr.lastQueuedAt.Truncate(time.Second).Equal(created) {
		queuedAt = tr.lastQueuedAt.Add(time.Microsecond)
	}
	tr.lastQueuedAt = queuedAt
	return tr.track(&v1alpha1.Ticket{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: names.WithHash(ref.Name, ref.UID)},
		Spec:       v1alpha1.TicketSpec{JobRef: ref, QueuedAt: metav1.NewMicroTime(queuedAt)},
	})
}

// Adopt takes over a stored Ticket. It counts as changed, since the writer can only
// put back a Ticket that it has been given.
func (tr *Tracker) Adopt(stored *v1alpha1.Ticket) *Ticket {
	t := tr.track(stored.DeepCopy())
	t.SetQueue(stored.Spec.Queue)
	if evictions := t.object.Status.Evictions; evictions != nil {
		// Earlier releases named the preemptors of other namespaces too.
		evictions.By = t.ifSameNamespace(evictions.By)
	}
	t.askedForNodes = t.Attempt() != nil && !t.Shows(v1alpha1.ReasonWaitingForNodes)
	return t
}

func (tr *Tracker) track(object *v1alpha1.Ticket) *Ticket {
	t := &Ticket{tracker: tr, object: object}
	t.SetLabel(v1alpha1.LabelJob, names.LabelValue(object.Spec.JobRef.Name))
	t.Touch()
	return t
}

// Changed returns the Tickets that have changed since ClearChanged.
func (tr *Tracker) Changed() []*Ticket { return tr.changed }

// ClearChanged records that all changes so far have been seen to.
func (tr *Tracker) ClearChanged() {
	for _, t := range tr.changed {
		t.changed = false
	}
	tr.changed = nil
}

// Touch counts the Ticket as changed, for the sake of a write that goes with it.
func (t *Ticket) Touch() {
	if !t.changed {
		t.changed = true
		t.tracker.changed = append(t.tracker.changed, t)
	}
}

func set[T comparable](t *Ticket, field *T, value T) {
	if *field != value {
		*field = value
		t.Touch()
	}
}

// Revision is one version of a Ticket, and the events since the one before.
type Revision struct {
	Number uint64
	Object *v1alpha1.Ticket
	Events []Event
}

// TakeRevision returns what is to be written.
func (t *Ticket) TakeRevision() Revision {
	t.tracker.revision++
	revision := Revision{Number: t.tracker.revision, Object: t.object.DeepCopy(), Events: t.events}
	t.events = nil
	return revision
}

// NextRevision returns a number that IsStored holds for once the changes so far are stored.
func (t *Ticket) NextRevision() uint64 { return t.tracker.revision + 1 }

// SetStored records that the API server has a revision.
func (t *Ticket) SetStored(revision uint64) { t.stored = max(t.stored, revision) }

// IsStored reports whether the API server has that revision or a later one.
func (t *Ticket) IsStored(revision uint64) bool { return t.stored >= revision }

// JobRef returns the Ticket's job.
func (t *Ticket) JobRef() v1alpha1.JobReference { return t.object.Spec.JobRef }

// Queue returns the Queue that the job waits in, or is charged to.
func (t *Ticket) Queue() string { return t.object.Spec.Queue }

// Priority returns the job's priority.
func (t *Ticket) Priority() int32 { return t.object.Spec.Priority }

// QueuedAt returns when the job was first queued.
func (t *Ticket) QueuedAt() time.Time { return t.object.Spec.QueuedAt.Time }

// Status returns the status, which the caller must not modify.
func (t *Ticket) Status() *v1alpha1.TicketStatus { return &t.object.Status }

// SetQueue sets both the field and the label.
func (t *Ticket) SetQueue(name string) {
	set(t, &t.object.Spec.Queue, name)
	t.SetLabel(v1alpha1.LabelQueue, name)
}

// SetPriority sets the job's priority.
func (t *Ticket) SetPriority(priority int32) { set(t, &t.object.Spec.Priority, priority) }

// SendToBack puts the job behind all that wait now.
func (t *Ticket) SendToBack() {
	set(t, &t.object.Spec.QueuedAt, metav1.NewMicroTime(t.tracker.Now.Truncate(time.Microsecond)))
}

// SetPosition records the job's place in its queue.
func (t *Ticket) SetPosition(position int) { set(t, &t.object.Status.Position, int32(position)) }

// SetExpectedStart records when the job should start.
func (t *Ticket) SetExpectedStart(start v1alpha1.ExpectedStart) {
	setDeep(t, &t.object.Status.ExpectedStart, start)
}

// RemoveForecast undoes SetPosition and SetExpectedStart.
func (t *Ticket) RemoveForecast() {
	t.SetPosition(0)
	set(t, &t.object.Status.ExpectedStart, v1alpha1.ExpectedStart{})
}

// SetLabel sets one label.
func (t *Ticket) SetLabel(key, value string) {
	if current, ok := t.object.Labels[key]; !ok || current != value {
		t.object.Labels = labels.Merge(t.object.Labels, labels.Set{key: value})
		t.Touch()
	}
}

func (t *Ticket) now() metav1.Time { return metav1.NewTime(t.tracker.Now) }
