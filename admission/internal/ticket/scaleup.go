package ticket

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Source is where nodes are asked for. The zero value leaves that to the autoscaler.
type Source struct{ Pool, Domain string }

// Progress counts the nodes that an attempt waits for.
type Progress struct {
	// New have yet to join, Starting have joined, and Ready came during the attempt and are usable.
	New, Starting, Ready int
}

// Attempt returns the running attempt to get nodes, or nil.
func (t *Ticket) Attempt() *v1alpha1.ScaleUpStatus {
	if status := t.object.Status.ScaleUp; status != nil && status.Since != nil {
		return status
	}
	return nil
}

// IsAttempting reports whether an attempt is running, and is at that source.
func (t *Ticket) IsAttempting(source Source) bool {
	attempt := t.Attempt()
	return attempt != nil && source == Source{attempt.Pool, attempt.Domain}
}

// HasAskedForNodes reports whether the running attempt has needed a new node, and not
// only waited for starting ones.
func (t *Ticket) HasAskedForNodes() bool { return t.askedForNodes }

// FailureAt returns the job's last failure at the source, or nil.
func (t *Ticket) FailureAt(source Source) *v1alpha1.ScaleUpFailure {
	if status := t.object.Status.ScaleUp; status != nil {
		if i := slices.IndexFunc(status.Failures, func(f v1alpha1.ScaleUpFailure) bool { return source == Source{f.Pool, f.Domain} }); i >= 0 {
			return &status.Failures[i]
		}
	}
	return nil
}

// StartAttempt begins an attempt now, in place of any that is running.
func (t *Ticket) StartAttempt(source Source) {
	if t.object.Status.ScaleUp == nil {
		t.object.Status.ScaleUp = &v1alpha1.ScaleUpStatus{}
	}
	status := t.object.Status.ScaleUp
	status.Pool = source.Pool
	status.Domain = source.Domain
	status.Since = new(t.now())
	status.Attempts++
	t.Touch()
}

// SetProgress updates the running attempt.
func (t *Ticket) SetProgress(progress Progress) {
	attempt := t.Attempt()
	set(t, &attempt.Asked, int32(progress.New+progress.Starting+progress.Ready))
	set(t, &attempt.Joined, int32(progress.Starting+progress.Ready))
	set(t, &attempt.Ready, int32(progress.Ready))
	t.askedForNodes = t.askedForNodes || progress.New > 0
}

// FailAttempt ends the running attempt, and rules its source out for a while.
func (t *Ticket) FailAttempt(message string, backoff time.Duration) {
	attempt := t.Attempt()
	failure := v1alpha1.ScaleUpFailure{Pool: attempt.Pool, Domain: attempt.Domain, Message: message, NotBefore: metav1.NewTime(t.tracker.Now.Add(backoff))}
	if earlier := t.FailureAt(Source{attempt.Pool, attempt.Domain}); earlier != nil {
		*earlier = failure
	} else {
		attempt.Failures = append(attempt.Failures, failure)
	}
	t.Record(Event{Reason: v1alpha1.ReasonScaleUpFailed, Message: message, Pool: attempt.Pool})
	t.EndAttempt()
}

// EndAttempt ends the running attempt, if there is one. Failures stay, for their back-off.
func (t *Ticket) EndAttempt() {
	attempt := t.Attempt()
	switch {
	case attempt == nil:
	case len(attempt.Failures) == 0:
		t.RemoveScaleUp()
	default:
		t.SetProgress(Progress{})
		set(t, &attempt.Since, nil)
		t.askedForNodes = false
	}
}

// RemoveScaleUp forgets all attempts and failures.
func (t *Ticket) RemoveScaleUp() {
	set(t, &t.object.Status.ScaleUp, nil)
	t.askedForNodes = false
}
