// Package jobtrace turns a cluster's finished GPU Jobs into a trace.
package jobtrace

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/trace"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Objects are the Jobs, and what tells more about them.
type Objects struct {
	Jobs            batchv1.JobList
	Pods            corev1.PodList
	Templates       resourcev1.ResourceClaimTemplateList
	Claims          resourcev1.ResourceClaimList
	DeviceClasses   resourcev1.DeviceClassList
	PriorityClasses schedulingv1.PriorityClassList
	Queues          v1alpha1.QueueList
}

// Trace returns a row for each finished Job that ran on GPUs, oldest first and from
// second 0. The warnings name the Jobs whose GPUs cannot be counted.
func (o *Objects) Trace() (rows []trace.Job, warnings []string) {
	jobs := slices.Clone(o.Jobs.Items)
	slices.SortFunc(jobs, func(a, b batchv1.Job) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	podsOf := map[types.UID][]*corev1.Pod{}
	for i := range o.Pods.Items {
		if owner := metav1.GetControllerOfNoCopy(&o.Pods.Items[i]); owner != nil {
			podsOf[owner.UID] = append(podsOf[owner.UID], &o.Pods.Items[i])
		}
	}
	counter := newGPUCounter(o)

	var first time.Time
	for i := range jobs {
		job := &jobs[i]
		end := endOf(job)
		if end.IsZero() || job.Status.StartTime == nil || podsAtOnce(job) == 0 {
			continue
		}
		pod := placement.NewPod(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: job.Namespace}, Spec: job.Spec.Template.Spec}).Object()
		gpus, err := counter.count(pod, podsAtOnce(job))
		if err != nil {
			warnings = append(warnings, fmt.Sprintf("Job %s/%s is left out: %v", job.Namespace, job.Name, err))
		}
		if gpus == 0 {
			continue
		}
		if len(rows) == 0 {
			first = job.CreationTimestamp.Time
		}
		requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
		rows = append(rows, trace.Job{
			Submit:     job.CreationTimestamp.Sub(first),
			Duration:   max(0, end.Sub(startOf(job, podsOf[job.UID]))),
			Pods:       podsAtOnce(job),
			GPUsPerPod: gpus,
			CPUMilli:   requests.Cpu().MilliValue(),
			MemoryMiB:  divideRoundingUp(requests.Memory().Value(), 1<<20),
			Team:       job.Namespace,
			Limit:      limitOf(job),
			Priority:   o.priorityOf(job),
		})
	}
	return rows, warnings
}

func divideRoundingUp(a, b int64) int64 { return (a + b - 1) / b }

func podsAtOnce(job *batchv1.Job) int64 {
	parallelism := ptr.Deref(job.Spec.Parallelism, 1)
	return int64(min(parallelism, ptr.Deref(job.Spec.Completions, parallelism)))
}

// endOf is zero for a Job that has not finished.
func endOf(job *batchv1.Job) time.Time {
	if job.Status.CompletionTime != nil {
		return job.Status.CompletionTime.Time
	}
	for _, condition := range job.Status.Conditions {
		if condition.Type == batchv1.JobFailed && condition.Status == corev1.ConditionTrue {
			return condition.LastTransitionTime.Time
		}
	}
	return time.Time{}
}

// startOf leaves out the time that the Job's pods were pending, if they are all still there to tell.
func startOf(job *batchv1.Job, pods []*corev1.Pod) time.Time {
	started := job.Status.StartTime.Time
	var bound []time.Time
	for _, pod := range pods {
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionTrue && !condition.LastTransitionTime.Time.Before(started) {
				bound = append(bound, condition.LastTransitionTime.Time)
			}
		}
	}
	if len(bound) == 0 || len(pods) < int(job.Status.Succeeded+job.Status.Failed) {
		return started
	}
	return slices.MinFunc(bound, time.Time.Compare)
}

// limitOf takes a deadline that is too long for a trace as none.
func limitOf(job *batchv1.Job) time.Duration {
	seconds := ptr.Deref(job.Spec.ActiveDeadlineSeconds, 0)
	if seconds > int64(trace.MaxTime/time.Second) {
		return 0
	}
	return time.Duration(seconds) * time.Second
}

func (o *Objects) priorityOf(job *batchv1.Job) int64 {
	ignoresAnnotation := slices.ContainsFunc(o.Queues.Items, func(queue v1alpha1.Queue) bool {
		return queue.Name == job.Labels[v1alpha1.LabelQueue] && !queue.Spec.AllowPriorityAnnotation
	})
	if priority, err := strconv.ParseInt(strings.TrimSpace(job.Annotations[v1alpha1.AnnotationPriority]), 10, 32); err == nil && !ignoresAnnotation {
		return priority
	}
	name := job.Spec.Template.Spec.PriorityClassName
	for _, class := range o.PriorityClasses.Items {
		if class.Name == name || name == "" && class.GlobalDefault {
			return int64(class.Value)
		}
	}
	return 0
}
