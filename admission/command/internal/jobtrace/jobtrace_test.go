package jobtrace_test

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/admission/command/internal/jobtrace"
	"github.com/gpugate/gpugate/admission/internal/trace"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

func at(second int64) metav1.Time { return metav1.Unix(1_900_000_000+second, 0) }

// finished returns a Job that was created at second 0, and ran from 10 to 70.
func finished(options ...fixture.JobOption) batchv1.Job {
	job := fixture.Job("train")
	job.UID = "uid"
	job.CreationTimestamp = at(0)
	job.Status = batchv1.JobStatus{StartTime: new(at(10)), CompletionTime: new(at(70)), Succeeded: 1}
	for _, option := range options {
		option(job)
	}
	return *job
}

func objectsWith(jobs ...batchv1.Job) *jobtrace.Objects {
	o := &jobtrace.Objects{}
	o.Jobs.Items = jobs
	all := fixture.ClaimTemplate("all", fixture.GPUClass, 0)
	all.Spec.Spec.Devices.Requests[0].Exactly.AllocationMode = resourcev1.DeviceAllocationModeAll
	o.Templates.Items = []resourcev1.ResourceClaimTemplate{*fixture.GPUTemplate(4), *fixture.ClaimTemplate("nic", "rdma.example.com", 2), *fixture.ClaimTemplate("fast", "h100", 2), *all}
	o.Claims.Items = []resourcev1.ResourceClaim{*fixture.Claim("shared", fixture.GPUClass, 8)}
	o.DeviceClasses.Items = []resourcev1.DeviceClass{{ObjectMeta: metav1.ObjectMeta{Name: "h100"}, Spec: resourcev1.DeviceClassSpec{ExtendedResourceName: new(fixture.GPUResource)}}}
	o.PriorityClasses.Items = []schedulingv1.PriorityClass{{ObjectMeta: metav1.ObjectMeta{Name: "urgent"}, Value: 100}}
	o.Queues.Items = []v1alpha1.Queue{*fixture.Queue("default")}
	return o
}

func TestRowOfAJob(t *testing.T) {
	type options = []fixture.JobOption
	oneGPU := fixture.Limit(fixture.GPUResource, "1")
	annotated := fixture.Annotate(v1alpha1.AnnotationPriority, "7")
	failed := func(job *batchv1.Job) {
		job.Status.CompletionTime = nil
		job.Status.Conditions = []batchv1.JobCondition{{Type: batchv1.JobFailed, Status: corev1.ConditionTrue, LastTransitionTime: at(70)}}
	}
	for name, test := range map[string]struct {
		options options
		want    trace.Job
	}{
		"limits":                  {options{oneGPU, fixture.Limit("cpu", "1500m"), fixture.Limit("memory", "1G")}, trace.Job{Pods: 1, GPUsPerPod: 1, CPUMilli: 1500, MemoryMiB: 954}},
		"another vendor":          {options{fixture.Limit("amd.com/gpu", "2")}, trace.Job{Pods: 1, GPUsPerPod: 2}},
		"a MIG slice":             {options{fixture.Limit("nvidia.com/mig-1g.10gb", "1")}, trace.Job{Pods: 1, GPUsPerPod: 1}},
		"GPU memory is no GPU":    {options{oneGPU, fixture.Limit("nvidia.com/gpumem", "3000")}, trace.Job{Pods: 1, GPUsPerPod: 1}},
		"claims":                  {options{fixture.Pods(3), fixture.GPUs(4), fixture.FromTemplate("nic")}, trace.Job{Pods: 3, GPUsPerPod: 4}},
		"a class of another name": {options{fixture.FromTemplate("fast")}, trace.Job{Pods: 1, GPUsPerPod: 2}},
		"a shared claim":          {options{fixture.Pods(4), fixture.NamedClaim("shared")}, trace.Job{Pods: 4, GPUsPerPod: 2}},
		"a failure":               {options{oneGPU, failed}, trace.Job{Pods: 1, GPUsPerPod: 1}},
		"fewer completions":       {options{oneGPU, func(j *batchv1.Job) { j.Spec.Parallelism = new(int32(9)) }}, trace.Job{Pods: 1, GPUsPerPod: 1}},
		"a deadline":              {options{oneGPU, func(j *batchv1.Job) { j.Spec.ActiveDeadlineSeconds = new(int64(3600)) }}, trace.Job{Pods: 1, GPUsPerPod: 1, Limit: time.Hour}},
		"an endless deadline":     {options{oneGPU, func(j *batchv1.Job) { j.Spec.ActiveDeadlineSeconds = new(int64(1 << 62)) }}, trace.Job{Pods: 1, GPUsPerPod: 1}},
		"an ignored annotation":   {options{oneGPU, fixture.PriorityClass("urgent"), annotated}, trace.Job{Pods: 1, GPUsPerPod: 1, Priority: 100}},
		"an annotation":           {options{oneGPU, fixture.Unqueued, annotated}, trace.Job{Pods: 1, GPUsPerPod: 1, Priority: 7}},
	} {
		t.Run(name, func(t *testing.T) {
			test.want.Duration = time.Minute
			test.want.Team = "default"
			rows, warnings := objectsWith(finished(test.options...)).Trace()
			if diff := cmp.Diff([]trace.Job{test.want}, rows); diff != "" || len(warnings) > 0 {
				t.Errorf("warnings %q, and rows (-want +got):\n%s", warnings, diff)
			}
		})
	}
}

func TestOnlyFinishedGPUJobsAreRowsOldestFirst(t *testing.T) {
	createdAt := func(second int64) fixture.JobOption { return func(j *batchv1.Job) { j.CreationTimestamp = at(second) } }
	rows, warnings := objectsWith(
		finished(fixture.GPUs(4), createdAt(5)),
		finished(fixture.Limit(fixture.GPUResource, "1"), createdAt(2)),
		finished(fixture.FromTemplate("nic")),
		finished(fixture.GPUs(4), func(j *batchv1.Job) { j.Status.CompletionTime = nil }),
		finished(fixture.FromTemplate("deleted"), createdAt(6)),
		finished(fixture.FromTemplate("all"), createdAt(7)),
	).Trace()
	if len(rows) != 2 || rows[0].Submit != 0 || rows[0].GPUsPerPod != 1 || rows[1].Submit != 3*time.Second {
		t.Errorf("rows are %+v", rows)
	}
	if diff := cmp.Diff([]string{
		"Job default/train is left out: its ResourceClaimTemplate deleted is gone",
		"Job default/train is left out: its ResourceClaimTemplate all asks for all of a node's GPUs, and does not say how many those were",
	}, warnings); diff != "" {
		t.Error(diff)
	}
}

func TestPendingTimeIsNoRunTime(t *testing.T) {
	job := finished(fixture.GPUs(4))
	o := objectsWith(job)
	o.Pods.Items = []corev1.Pod{{
		ObjectMeta: metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{{UID: job.UID, Controller: new(true)}}},
		Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionTrue, LastTransitionTime: at(50)}}},
	}}
	if rows, _ := o.Trace(); rows[0].Duration != 20*time.Second {
		t.Errorf("the Job ran for %s, want 20s", rows[0].Duration)
	}
	o.Jobs.Items[0].Status.Failed = 1
	if rows, _ := o.Trace(); rows[0].Duration != time.Minute {
		t.Errorf("with an earlier pod gone the Job ran for %s, want 1m", rows[0].Duration)
	}
}
