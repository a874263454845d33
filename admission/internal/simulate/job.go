package simulate

import (
	"cmp"
	"fmt"
	"maps"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/trace"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// job is one row of the trace, and what has become of it.
type job struct {
	row *trace.Job
	// number counts the rows from 1.
	number int
	result JobResult

	// object is set while the engine knows the job. It is replaced and never modified.
	object *jobs.Job
	pods   []*pod
	// unbound counts the pods that the job's start still waits for.
	unbound int
	// runs counts the times that the job was given pods.
	runs int
	// since is when the job last began to wait or to run.
	since time.Time
	// saved is the work that runs have done which ended at a time limit, as a job that is requeued then keeps checkpoints.
	saved time.Duration
	// evictions are the reasons of all its evictions.
	evictions []string
}

// jobShape is all that decides whether a job could run on an idle cluster.
type jobShape trace.Job

func (j *job) shape() jobShape {
	row := j.row
	return jobShape{Team: row.Team, Pods: row.Pods, GPUsPerPod: row.GPUsPerPod, CPUMilli: row.CPUMilli, MemoryMiB: row.MemoryMiB}
}

func (j *job) gpus() int { return int(j.row.Pods * j.row.GPUsPerPod) }

func (j *job) isRunning() bool { return len(j.pods) > 0 && j.unbound == 0 }

func (j *job) namespace() string { return cmp.Or(j.row.Team, metav1.NamespaceDefault) }

// runTime is how long the job runs if it is not evicted.
func (j *job) runTime() time.Duration {
	if j.row.Limit > 0 {
		return min(j.row.Duration-j.saved, j.row.Limit)
	}
	return j.row.Duration - j.saved
}

// read returns the job as the engine would get it if it were submitted as a batch Job.
func (j *job) read(start *setup, uid types.UID, now time.Time) *jobs.Job {
	row := j.row
	requests := corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(row.CPUMilli, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(row.MemoryMiB<<20, resource.BinarySI),
		start.gpus.resource:   *resource.NewQuantity(row.GPUsPerPod, resource.DecimalSI),
	}
	maps.DeleteFunc(requests, func(_ corev1.ResourceName, quantity resource.Quantity) bool { return quantity.IsZero() })

	object := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{
		Namespace: j.namespace(), Name: fmt.Sprintf("row-%d", j.number), UID: uid,
		CreationTimestamp: metav1.NewTime(now.Truncate(time.Second)),
		Labels:            map[string]string{v1alpha1.LabelQueue: j.result.Queue},
	}}
	object.Spec = batchv1.JobSpec{Suspend: new(true), Parallelism: new(int32(row.Pods)), Completions: new(int32(row.Pods))}
	object.Spec.Template.Spec = corev1.PodSpec{
		Containers:  []corev1.Container{{Name: "main", Resources: corev1.ResourceRequirements{Requests: requests, Limits: requests}}},
		Tolerations: start.gpus.tolerations(),
	}

	read := start.reader.Batch(object)
	// Nothing here changes a pod on its way in, so a dry run would only cost cycles.
	read.PodSets[0].Real = true
	read.Deadline = row.Limit
	if row.Priority != 0 {
		read.Priority = new(int32(row.Priority))
	}
	return read
}

// newPod returns a gated pod of the job's current run.
func (j *job) newPod(index int, now time.Time) *corev1.Pod {
	ref := j.object.Ref
	suffix := fmt.Sprintf("-%d-%05d", j.runs, index)
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: j.object.Namespace, Name: ref.Name + suffix, UID: ref.UID + types.UID(suffix),
			CreationTimestamp: metav1.NewTime(now.Truncate(time.Second)),
			OwnerReferences:   []metav1.OwnerReference{{APIVersion: ref.APIVersion, Kind: ref.Kind, Name: ref.Name, UID: ref.UID, Controller: new(true)}},
		},
		Spec: j.object.PodSets[0].Template.Spec,
	}
	pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: v1alpha1.SchedulingGate}}
	return pod
}
