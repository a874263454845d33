package engine

import (
	"fmt"
	"strings"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

const finishedMessage = "the job has finished"

// refusal is why a job may not wait in its queue, whatever capacity there is.
type refusal struct {
	reason, message string
}

// isHold reports whether someone has asked for the job to wait.
func (r *refusal) isHold() bool { return r.reason == v1alpha1.ReasonOnHold }

func invalid(format string, args ...any) *refusal {
	return &refusal{v1alpha1.ReasonInvalid, fmt.Sprintf(format, args...)}
}

func queueNotFound(name string) *refusal {
	return &refusal{v1alpha1.ReasonQueueNotFound, fmt.Sprintf("queue %q does not exist", name)}
}

// refusalOf returns nil for a job that may wait in the queue that it asks for.
func (s *state) refusalOf(job *jobState) *refusal {
	object := job.object
	if object.Finished {
		return &refusal{v1alpha1.ReasonFinished, finishedMessage}
	}
	if job.panicked != "" {
		return invalid("%s", job.panicked)
	}
	queue := s.tree.Queue(object.Queue)
	if queue == nil {
		return queueNotFound(object.Queue)
	}
	if _, err := s.observed.priorityOf(object, queue); err != nil {
		return invalid("%v", err)
	}
	if refused := s.validateQueue(queue, job.namespace); refused != nil {
		return refused
	}
	if _, err := termsOf(object); err != nil {
		return invalid("%v", err)
	}
	if refused := job.mode.validate(job, queue); refused != nil {
		return refused
	}
	return holdOn(object)
}

func (s *state) validateQueue(queue *quota.Queue, namespace string) *refusal {
	if fault := queue.Fault; fault.Blocks() {
		if fault.Reason == v1alpha1.ReasonParentNotFound {
			return &refusal{v1alpha1.ReasonQueueNotFound, fault.Message}
		}
		return invalid("%s", fault.Message)
	}
	if len(queue.Children) > 0 {
		return &refusal{v1alpha1.ReasonNotAllowed, fmt.Sprintf("queue %s has children, so it takes no jobs: use one of them, such as %s", queue.Name, queue.Children[0].Name)}
	}
	if refuser := queue.Refuses(s.observed.namespaces[namespace]); refuser != nil {
		return &refusal{v1alpha1.ReasonNotAllowed, fmt.Sprintf("the namespaceSelector of queue %s does not select namespace %s", refuser.Name, namespace)}
	}
	if stopped := queue.StoppedBy(v1alpha1.StopHold, v1alpha1.StopHoldAndDrain); stopped != nil {
		return &refusal{v1alpha1.ReasonOnHold, stopMessage(stopped)}
	}
	return nil
}

func stopMessage(queue *quota.Queue) string {
	return fmt.Sprintf("queue %s has stopPolicy %s", queue.Name, queue.Spec.StopPolicy)
}

// holdOn returns nil unless the job is on hold.
func holdOn(job *jobs.Job) *refusal {
	const remedy = "; remove the annotation " + v1alpha1.AnnotationHold + " to queue it again"
	value, held := job.Annotations[v1alpha1.AnnotationHold]
	switch {
	case !held || strings.EqualFold(value, "false"):
		return nil
	case value == v1alpha1.HoldSuspended:
		return &refusal{v1alpha1.ReasonOnHold, "someone suspended the job while it was admitted" + remedy}
	case value == v1alpha1.HoldTimeLimit:
		return &refusal{v1alpha1.ReasonTimeLimit, "the job reached its time limit" + remedy}
	default:
		return &refusal{v1alpha1.ReasonOnHold, "the job has the annotation " + v1alpha1.AnnotationHold + "; remove it to queue the job"}
	}
}
