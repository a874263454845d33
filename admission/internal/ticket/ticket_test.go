package ticket_test

import (
	"strings"
	"testing"
	"time"

	"github.com/gpugate/gpugate/admission/internal/ticket"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

func newTicket() (*ticket.Tracker, *ticket.Ticket) {
	tracker := &ticket.Tracker{Now: time.Unix(1000, 0)}
	t := tracker.New("ns", v1alpha1.JobReference{Name: "job", UID: "uid"}, tracker.Now)
	tracker.ClearChanged()
	return tracker, t
}

func TestOnlyAChangeIsWritten(t *testing.T) {
	for name, change := range map[string]func(*ticket.Ticket){
		"queue":      func(t *ticket.Ticket) { t.SetQueue("q") },
		"priority":   func(t *ticket.Ticket) { t.SetPriority(1) },
		"reason":     func(t *ticket.Ticket) { t.SetWaiting(v1alpha1.ReasonNoFit, "full") },
		"evaluation": func(t *ticket.Ticket) { t.SetEvaluation(v1alpha1.VerdictNo, "full") },
		"answers":    func(t *ticket.Ticket) { t.SetAnswers([]v1alpha1.WorkerAnswer{{Cluster: "east"}}) },
	} {
		tracker, tracked := newTicket()
		for _, want := range []int{1, 0} {
			change(tracked)
			got := len(tracker.Changed())
			tracker.ClearChanged()
			if got != want {
				t.Errorf("%s: %d Tickets changed, want %d", name, got, want)
			}
		}
	}
}

func TestOnlyANewReasonIsAnEvent(t *testing.T) {
	_, tracked := newTicket()
	tracked.SetWaiting(v1alpha1.ReasonNoFit, "first")
	tracked.SetWaiting(v1alpha1.ReasonNoFit, strings.Repeat("é", 1000))
	revision := tracked.TakeRevision()
	if len(revision.Events) != 1 || len(tracked.TakeRevision().Events) != 0 {
		t.Errorf("got the events %v, want one, once", revision.Events)
	}
	if message := tracked.Verdict().Message; len(message) > 1024 || !strings.HasSuffix(message, "é...") {
		t.Errorf("the message is %q", message)
	}
}

func TestAnEarlierWriteDoesNotStoreALaterChange(t *testing.T) {
	_, tracked := newTicket()
	tracked.Admit(v1alpha1.Admission{}, "")
	earlier := tracked.TakeRevision()
	tracked.Revoke()
	revokedIn := tracked.NextRevision()
	tracked.SetStored(earlier.Number)
	if tracked.IsStored(revokedIn) || earlier.Object.Status.Admission == nil {
		t.Error("the revision with the admission passed for one without")
	}
	tracked.SetStored(tracked.TakeRevision().Number)
	if !tracked.IsStored(revokedIn) {
		t.Error("the revocation is not known to be stored")
	}
}

func TestJobsOfOneSecondKeepTheirOrder(t *testing.T) {
	tracker, first := newTicket()
	if second := tracker.New("ns", v1alpha1.JobReference{Name: "a"}, tracker.Now); !second.QueuedAt().After(first.QueuedAt()) {
		t.Errorf("queued at %v and then at %v", first.QueuedAt(), second.QueuedAt())
	}
}
