package jobs

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Batch reads a batch/v1 Job. The result shares memory with it.
func (r *Reader) Batch(obj *batchv1.Job) *Job {
	job := r.newJob(BatchJob, obj)
	job.Deadline = seconds(ptr.Deref(obj.Spec.ActiveDeadlineSeconds, 0))
	if managedBy := ptr.Deref(obj.Spec.ManagedBy, ""); managedBy != batchv1.JobControllerName {
		job.ManagedBy = managedBy
	}
	job.Gated = slices.ContainsFunc(obj.Spec.Template.Spec.SchedulingGates, isOurGate)
	job.Started = obj.Status.StartTime != nil
	job.Suspended = ptr.Deref(obj.Spec.Suspend, false)
	job.SuspendedByApply = job.Suspended && job.Admission != "" && wasApplied(obj, path("spec.suspend"))
	job.Stopped = job.Suspended && obj.Status.Active == 0 && (!job.Started || hasCondition(obj, batchv1.JobSuspended))
	// Complete and Failed wait for the last pod to go, which on a lost node is
	// never. The outcome is settled earlier, and such pods stay charged anyway.
	job.Finished = hasCondition(obj, batchv1.JobComplete, batchv1.JobFailed, batchv1.JobSuccessCriteriaMet, batchv1.JobFailureTarget)
	job.FinishedAt = batchFinishedAt(obj)

	var generated map[string]string
	if !ptr.Deref(obj.Spec.ManualSelector, false) {
		generated = map[string]string{
			batchv1.JobNameLabel: obj.Name, "job-name": obj.Name,
			batchv1.ControllerUidLabel: string(obj.UID), "controller-uid": string(obj.UID),
		}
	}
	job.addPodSet(PodSet{Name: MainPodSet, Count: podsWanted(obj)}, &obj.Spec.Template, additions{labels: generated})
	return job
}

func hasCondition(job *batchv1.Job, types ...batchv1.JobConditionType) bool {
	return slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Status == corev1.ConditionTrue && slices.Contains(types, c.Type)
	})
}

// podsWanted is the most pods that the Job controller will run at once from now on.
func podsWanted(job *batchv1.Job) int {
	parallelism := int(ptr.Deref(job.Spec.Parallelism, 1))
	if ptr.Deref(job.Spec.ManagedBy, "") == v1alpha1.ManagedByDispatch {
		// Each dispatch starts from the beginning.
		return min(parallelism, int(ptr.Deref(job.Spec.Completions, math.MaxInt32)))
	}
	succeeded := int(job.Status.Succeeded)
	indexed := ptr.Deref(job.Spec.CompletionMode, "") == batchv1.IndexedCompletion
	// An Indexed Job counts a success at once; others first list it as uncounted.
	if uncounted := job.Status.UncountedTerminatedPods; uncounted != nil && !indexed {
		succeeded += len(uncounted.Succeeded)
	}

	if job.Spec.Completions == nil {
		// A work queue: after the first success no pod is replaced.
		if succeeded > 0 {
			return min(parallelism, int(job.Status.Active))
		}
		return parallelism
	}
	completions := int(*job.Spec.Completions)
	left := completions - succeeded
	if indexed {
		// Indexes past the end stay in the status for a moment after a scale-down.
		left = completions - countIndexes(job.Status.CompletedIndexes, completions) -
			countIndexes(ptr.Deref(job.Status.FailedIndexes, ""), completions)
	}
	return min(parallelism, max(left, 0))
}

// countIndexes counts the indexes below limit in a list such as "1,3-5".
func countIndexes(list string, limit int) int {
	count := 0
	for interval := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(interval, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.Atoi(from)
		last, errLast := strconv.Atoi(to)
		if errFirst == nil && errLast == nil {
			count += max(min(last, limit-1)-first+1, 0)
		}
	}
	return count
}

// seconds makes a deadline. One too long for a Duration is as good as none.
func seconds(n int64) time.Duration {
	if n < 0 || n > math.MaxInt64/int64(time.Second) {
		return 0
	}
	return time.Duration(n) * time.Second
}
