package engine_test

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

const (
	admitted      = v1alpha1.ReasonAdmitted
	noFit         = v1alpha1.ReasonNoFit
	quotaExceeded = v1alpha1.ReasonQuotaExceeded
	blocked       = v1alpha1.ReasonBlocked
	preempted     = v1alpha1.ReasonPreempted
	onHold        = v1alpha1.ReasonOnHold
	invalid       = v1alpha1.ReasonInvalid
)

type queueOption func(*v1alpha1.QueueSpec)

// queue returns one that asks for no nodes, and has a quota named gpus.
func queue(name string, options ...queueOption) *v1alpha1.Queue {
	q := fixture.Queue(name, gpuQuota("gpus"))
	q.Spec.ScaleUp.Method, q.Spec.AllowPriorityAnnotation = v1alpha1.ScaleUpNone, true
	q.Spec.ReserveAfter = duration(10 * time.Minute)
	for _, option := range options {
		option(&q.Spec)
	}
	return q
}

func gpuQuota(name string) v1alpha1.Quota {
	return v1alpha1.Quota{Name: name, Resource: fixture.GPUResource, DeviceClasses: []string{fixture.GPUClass}}
}

func amount(n int) *resource.Quantity { return resource.NewQuantity(int64(n), resource.DecimalSI) }

func duration(d time.Duration) *metav1.Duration { return &metav1.Duration{Duration: d} }

func atMost(n int) queueOption { return func(s *v1alpha1.QueueSpec) { s.Quotas[0].Max = amount(n) } }
func guaranteed(n int) queueOption {
	return func(s *v1alpha1.QueueSpec) { s.Quotas[0].Min = amount(n) }
}
func under(parent string) queueOption   { return func(s *v1alpha1.QueueSpec) { s.Parent = parent } }
func withinQueue(s *v1alpha1.QueueSpec) { s.Preemption.WithinQueue = true }
func reclaiming(s *v1alpha1.QueueSpec)  { s.Preemption.Reclaim = true }
func blocking(s *v1alpha1.QueueSpec)    { s.Policy = v1alpha1.PolicyBlock }

func reservingAfter(d time.Duration) queueOption {
	return func(s *v1alpha1.QueueSpec) { s.ReserveAfter = duration(d) }
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}
