package engine

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/admission/internal/dispatch"
	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/admission/internal/ticket"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Output is what to do after a decision.
type Output struct {
	// Ready is false while the engine waits for the dry runs that it needs to pick
	// up where its predecessor stopped. Until then only DryRuns is set.
	Ready   bool
	Intents []Intent
	// Signals has the signals that changed, by key. Nil withdraws one.
	Signals map[string]*scaleup.Signal
	// Orders has the orders that changed, by job. Nil withdraws one.
	Orders  map[types.UID]*dispatch.Order
	DryRuns []DryRun
	// Outsiders are Workloads that gpugate holds and no Queue wants. They are to be released.
	Outsiders []*jobs.Job
	// Usage are the records to store, in that order.
	Usage []*v1alpha1.UsageRecord
	// Next is when to call Decide again even if nothing happens, or zero.
	Next time.Time
	// Panics counts the jobs whose planning panicked.
	Panics int
	// Changed is true when Report may have changed.
	Changed bool
}

// Intent is the whole state that one job should have. It replaces any earlier
// Intent for that job, except that events add up. Its parts are carried out in
// the order of the fields.
type Intent struct {
	UID types.UID
	// Revision is passed to Engine.Written once the Ticket is stored.
	Revision uint64
	// Job is nil once the job is gone, and then its Ticket is to be deleted.
	Job    *jobs.Job
	Ticket *v1alpha1.Ticket
	// Withdrawn are the signals whose surplus placeholders must be gone first, or
	// the autoscaler would buy for them and for the real pods.
	Withdrawn []string
	Step      Step
	// Surplus are pods to delete, without their job counting that as a failure.
	Surplus []*corev1.Pod
	Pins    []pinning.Pin
	Events  []Event
}

// Step is a write to the job itself.
type Step int

// The steps.
const (
	NoStep Step = iota
	Resume
	Suspend
	// AddHold records that someone else suspended the job, and DropHold that they resumed it.
	AddHold
	DropHold
	// HoldAtLimit puts a job on hold that has reached its time limit.
	HoldAtLimit
)

// Event is an event on a job.
type Event = ticket.Event

// DryRun asks what a template turns into. The answer goes to Engine.SetRealPod.
type DryRun struct {
	Key       string
	Namespace string
	Template  *corev1.PodTemplateSpec
}
