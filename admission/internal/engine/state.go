package engine

import (
	"time"

	"github.com/gpugate/gpugate/admission/internal/pending"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/admission/internal/ticket"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// state is what the modes and the cycle share.
type state struct {
	options Options
	// now is the time that the current call of Decide was given, and out is its result so far.
	now time.Time
	out Output

	observed *observed
	tree     *quota.Tree
	ledger   *quota.Ledger
	pools    *poolState
	shapes   *shapeCache

	jobs    *jobStore
	tickets *ticket.Tracker
	pending *pending.Queues[*jobState, classState]
	trigger cycleTrigger
}

func newState(options Options) *state {
	return &state{
		options:  options,
		observed: newObserved(options.Features),
		pools:    newPoolState(),
		shapes:   newShapeCache(),
		jobs:     newJobStore(),
		tickets:  &ticket.Tracker{},
		pending:  pending.NewQueues[*jobState, classState](),
	}
}

// timeoutsFor returns the defaults for a job whose queue is gone.
func (s *state) timeoutsFor(job *jobState) timeouts {
	if queue := s.tree.Queue(job.ticket.Queue()); queue != nil {
		return timeoutsOf(queue.Spec)
	}
	return timeoutsOf(&v1alpha1.QueueSpec{})
}

// cycleTrigger says when a cycle is due.
type cycleTrigger struct {
	due bool
	// at is when time alone may change an outcome.
	at time.Time
	// messagesAt is when messages may next be refreshed.
	messagesAt time.Time
}

// wakeAll asks for a cycle because any waiting job's outcome may have changed.
func (t *cycleTrigger) wakeAll() { t.due = true }

func (t *cycleTrigger) wakeIf(changed bool) {
	if changed {
		t.wakeAll()
	}
}

func (t *cycleTrigger) wakeAt(at time.Time) { t.at = earliest(t.at, at) }

// take reports whether a cycle is due, and if so counts it as run.
func (t *cycleTrigger) take(now time.Time) bool {
	if next := t.next(now); next.IsZero() || now.Before(next) {
		return false
	}
	t.due = false
	t.at = time.Time{}
	return true
}

func (t *cycleTrigger) next(now time.Time) time.Time {
	if t.due {
		return now
	}
	return t.at
}
