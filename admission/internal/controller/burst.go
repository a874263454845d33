package controller

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

const (
	// A burst is burstWrites urgent writes, each less than burstGap after the one before.
	burstWrites = 32
	burstGap    = time.Second
	// maxDeferral bounds how long a write waits for a burst to end.
	maxDeferral = time.Minute
)

// burstDetector tells when jobs are started so fast that the API server is what they
// wait for. Writes that only record that all went well are then deferred.
type burstDetector struct {
	writes    int
	lastWrite time.Time
}

func (b *burstDetector) observeWrite(now time.Time) {
	if now.Sub(b.lastWrite) >= burstGap {
		b.writes = 0
	}
	b.writes++
	b.lastWrite = now
}

// defers reports whether a write that has been due since the given time should still wait.
func (b *burstDetector) defers(due, now time.Time) bool {
	return b.writes >= burstWrites && now.Sub(b.lastWrite) < burstGap && now.Sub(due) < maxDeferral
}

func onlyAnnounceAdmission(events []engine.Event) bool {
	return len(events) == 1 && events[0].Reason == v1alpha1.ReasonAdmitted
}

// onlyRecordsBinding reports whether PodsScheduled is all that the stored Ticket lacks.
// After a crash the engine reads that from the pods again.
func onlyRecordsBinding(stored, wanted *v1alpha1.Ticket) bool {
	if stored == nil || meta.FindStatusCondition(wanted.Status.Conditions, v1alpha1.ConditionPodsScheduled) == nil {
		return false
	}
	rest := *wanted
	rest.Status.Conditions = slices.Clone(wanted.Status.Conditions)
	meta.RemoveStatusCondition(&rest.Status.Conditions, v1alpha1.ConditionPodsScheduled)
	return sameContent(stored, &rest)
}
