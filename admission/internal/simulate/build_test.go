package simulate_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/admission/internal/simulate"
	"github.com/gpugate/gpugate/admission/internal/trace"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

// never stands for the start of a job that has none.
const never = -1

var plugin = fixture.Node{DevicePlugin: true}

// nodes returns nodes of 8 GPUs, named n00 and so on.
func nodes(count int, like fixture.Node) []runtime.Object {
	var objects []runtime.Object
	for i := range count {
		like.Name = fmt.Sprintf("n%02d", i)
		like.GPUs = 8
		for _, object := range like.Objects() {
			objects = append(objects, object)
		}
	}
	return objects
}

// gpuPool returns a pool of nodes with 8 GPUs, which a device plugin serves.
func gpuPool(maxNodes int32) *v1alpha1.GPUPool {
	return &v1alpha1.GPUPool{ObjectMeta: metav1.ObjectMeta{Name: "pool"}, Spec: v1alpha1.GPUPoolSpec{
		NodeSelector: map[string]string{"pool": "pool"},
		MaxNodes:     &maxNodes,
		Node:         &v1alpha1.NodeShape{Allocatable: corev1.ResourceList{"cpu": resource.MustParse("64"), fixture.GPUResource: resource.MustParse("8")}},
	}}
}

func queue(name string, change func(*v1alpha1.QueueSpec)) *v1alpha1.Queue {
	q := fixture.Queue(name)
	change(&q.Spec)
	return q
}

type rowOption func(*trace.Job)

func team(name string) rowOption      { return func(j *trace.Job) { j.Team = name } }
func priority(value int64) rowOption  { return func(j *trace.Job) { j.Priority = value } }
func cpus(count int64) rowOption      { return func(j *trace.Job) { j.CPUMilli = 1000 * count } }
func limit(d time.Duration) rowOption { return func(j *trace.Job) { j.Limit = d } }

func row(submit, duration int, pods, gpus int64, options ...rowOption) trace.Job {
	job := trace.Job{Submit: time.Duration(submit) * time.Second, Duration: time.Duration(duration) * time.Second, Pods: pods, GPUsPerPod: gpus}
	for _, option := range options {
		option(&job)
	}
	return job
}

func replay(t testing.TB, rows []trace.Job, cluster []runtime.Object, options simulate.Options) *simulate.Result {
	t.Helper()
	result, err := simulate.Run(t.Context(), rows, cluster, options)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// expectStarts replays the rows with the default options.
func expectStarts(t *testing.T, cluster []runtime.Object, rows []trace.Job, want ...float64) *simulate.Result {
	t.Helper()
	result := replay(t, rows, cluster, simulate.DefaultOptions)
	var starts []float64
	for _, job := range result.Jobs {
		starts = append(starts, ptr.Deref(job.StartSeconds, never))
	}
	if !cmp.Equal(starts, want) {
		t.Fatalf("jobs start at %v, want %v: %+v", starts, want, result.Jobs)
	}
	return result
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
