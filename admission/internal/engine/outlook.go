package engine

import (
	"fmt"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Outlook says whether a job will start. It is for people, and decides nothing.
type Outlook string

// The outlooks, best first.
const (
	StartsNow             Outlook = "Now"
	StartsAfterPreemption Outlook = "AfterPreemption"
	StartsOnNewNodes      Outlook = "OnNewNodes"
	// StartsIfAutoscaled is for a job that asks for nodes which no GPUPool says exist.
	StartsIfAutoscaled Outlook = "IfAutoscaled"
	Waits              Outlook = "Later"
	// NeverStarts is for a job that no other job's end would start.
	NeverStarts Outlook = "Never"
	CannotTell  Outlook = "Unknown"
)

// OutlookOfReason goes by the reason on a waiting job's Ticket.
func OutlookOfReason(reason string) Outlook {
	switch reason {
	case v1alpha1.ReasonQueueNotFound, v1alpha1.ReasonNotAllowed, v1alpha1.ReasonInvalid, v1alpha1.ReasonOnHold:
		return NeverStarts
	case v1alpha1.ReasonWaitingForNodes, v1alpha1.ReasonScalingUp:
		return StartsOnNewNodes
	default:
		return Waits
	}
}

// OutlookOfVerdict goes by an evaluation.
func OutlookOfVerdict(verdict v1alpha1.Verdict) Outlook {
	switch verdict {
	case v1alpha1.VerdictFits:
		return StartsNow
	case v1alpha1.VerdictMustPreempt:
		return StartsAfterPreemption
	case v1alpha1.VerdictCanGrow:
		return StartsOnNewNodes
	case v1alpha1.VerdictMayGrow:
		return StartsIfAutoscaled
	default:
		return Waits
	}
}

// outlookOf returns what findCapacity's outcome means for the job, and what is in its way.
func (p *planner) outlookOf(o *outcome) (outlook Outlook, obstacle string) {
	if o.action == admit {
		return StartsNow, ""
	}
	if would := o.describeWould(); would != nil && o.verdict != "" {
		return OutlookOfVerdict(o.verdict), would()
	}
	if o.action == reject {
		return NeverStarts, o.message()
	}
	if o.action == noFit && !o.misfit.timedOut && !o.misfit.poolRefused {
		empty := capacity{p.cycle.present.view.Without(func(types.UID) bool { return true }), quota.NewLedger()}
		if _, misfit := p.fit(search{capacity: empty, upTo: placement.Starting, onlyToExplain: true}, p.scopes()); misfit != nil && !misfit.timedOut {
			return NeverStarts, o.message()
		}
	}
	return Waits, o.message()
}

// blockedInLine says why a new job would wait behind the Tickets that were set, if it would.
func (s *state) blockedInLine(job *jobState, queue *quota.Queue) *refusal {
	if queue.Spec.Policy != v1alpha1.PolicyBlock {
		return nil
	}
	var ahead int
	for _, other := range s.jobs.byUID {
		verdict := other.ticket.Verdict()
		if verdict != nil && !other.isAdmitted() && verdict.Reason != v1alpha1.ReasonFinished && OutlookOfReason(verdict.Reason) != NeverStarts &&
			other.ticket.Queue() == queue.Name && other.ticket.Priority() >= job.ticket.Priority() && other.ticket.JobRef().UID != job.ticket.JobRef().UID {
			ahead++
		}
	}
	if ahead == 0 {
		return nil
	}
	return &refusal{v1alpha1.ReasonBlocked, fmt.Sprintf("it would be behind %s, and the queue's policy is Block", plural(ahead, "waiting job"))}
}

// IgnoredPriority says that a job's priority annotation has no effect in its queue, if that is so. The queue may be nil.
func IgnoredPriority(job *jobs.Job, queue *v1alpha1.Queue) string {
	if _, set := job.Annotations[v1alpha1.AnnotationPriority]; !set || queue == nil || queue.Spec.AllowPriorityAnnotation || job.Priority != nil {
		return ""
	}
	return fmt.Sprintf("the annotation %s is ignored, since queue %s does not set allowPriorityAnnotation", v1alpha1.AnnotationPriority, queue.Name)
}
