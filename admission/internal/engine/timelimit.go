package engine

import (
	"cmp"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/admission/internal/ticket"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

const (
	// A job is warned when a fifth of its time is left, and no sooner than this before its limit.
	longestWarning = 15 * time.Minute
	// deadlineGrace allows for a job's controller, which counts from the job's start and not its admission.
	deadlineGrace = 5 * time.Minute
)

// limitOf returns how long a job could run if it were admitted now, or zero if there is no limit.
func limitOf(object *jobs.Job, queue *quota.Queue) time.Duration {
	stated, _ := runTimeIn(object)
	limit, ceiling := cmp.Or(stated, object.Deadline), object.Deadline
	for _, ancestor := range queue.Path {
		policy := ancestor.Spec.RunTime
		limit = cmp.Or(limit, ptr.Deref(policy.Default, metav1.Duration{}).Duration)
		ceiling = shorter(ceiling, ptr.Deref(policy.Max, metav1.Duration{}).Duration)
	}
	return shorter(limit, ceiling)
}

// shorter treats zero as no limit.
func shorter(a, b time.Duration) time.Duration { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// endsBy returns when an admitted job must have ended, or zero if it has no limit.
func (job *jobState) endsBy() time.Time {
	if !job.isAdmitted() || job.object == nil {
		return time.Time{}
	}
	// A job that the last release admitted has only its own deadline.
	switch record := job.ticket.Status().Admission; {
	case record.ExpiresAt != nil:
		return record.ExpiresAt.Time
	case job.object.Deadline > 0:
		return record.AdmittedAt.Add(job.object.Deadline)
	default:
		return time.Time{}
	}
}

// enforceTimeLimit stops an admitted job at its limit, and warns it beforehand.
func (s *state) enforceTimeLimit(job *jobState) {
	record := job.ticket.Status().Admission
	if record.ExpiresAt == nil {
		return
	}
	expiry := record.ExpiresAt.Time
	limit := expiry.Sub(record.AdmittedAt.Time).Round(time.Second)
	// The job's own controller ends it at its deadline, unless that was raised since the admission,
	// or the job was suspended and resumed, which has it count anew.
	if deadline := job.object.Deadline; deadline > 0 && deadline <= limit && !job.clock.hasPassed(expiry.Add(deadlineGrace)) {
		return
	}

	if !job.admission.warned && job.clock.hasPassed(expiry.Add(-min(limit/5, longestWarning))) {
		job.admission.warned = true
		message := fmt.Sprintf("the job reaches its time limit of %s at %s, and will be stopped then", limit, expiry.UTC().Format(time.RFC3339))
		job.ticket.Record(Event{Reason: v1alpha1.ReasonTimeLimitNear, Message: message})
	}
	switch {
	case !job.clock.hasPassed(expiry):
	case s.expiryPolicyFor(job) == v1alpha1.ExpiryRequeue:
		s.recordRun(job)
		job.evict(ticket.Eviction{Reason: v1alpha1.ReasonTimeLimit, Message: fmt.Sprintf("the job reached its time limit of %s, and goes to the back of its queue", limit)})
		job.ticket.SendToBack()
	default:
		// The hold evicts the job once it is on the object, so no crash can come between the two.
		job.setStep(HoldAtLimit)
	}
}

func (s *state) expiryPolicyFor(job *jobState) (policy v1alpha1.ExpiryPolicy) {
	for _, queue := range s.tree.Resolve(job.admission.path) {
		policy = cmp.Or(policy, queue.Spec.RunTime.OnExpiry)
	}
	return policy
}
