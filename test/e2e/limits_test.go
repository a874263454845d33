package e2e

import (
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
)

func runTime(limit string) fixture.JobOption {
	return fixture.Annotate(v1alpha1.AnnotationRunTime, limit)
}

func TestAJobIsHeldAtItsLimitAndTheHistorySurvivesACrash(t *testing.T) {
	f := newFixedFleet(t, withMaxGPUs(8), 8)
	brief := f.submit("brief", fixture.GPUs(8), runTime("3s"))
	f.WaitForReason(brief, v1alpha1.ReasonTimeLimit, "remove the annotation")
	f.WaitForEvent(brief, v1alpha1.ReasonTimeLimitNear, "time limit of 3s")
	testenv.Eventually(t, func() error {
		f.Get(f.queue)
		return testenv.Equal("jobs in the history", f.queue.Status.History.All.Count, 1)
	})

	f.controller.Kill()
	f.StartController()
	f.run("running", fixture.GPUs(8), runTime("1h"))
	f.submit("first", fixture.GPUs(8), runTime("1h"))
	second := f.submit("second", fixture.GPUs(8))
	f.WaitForReason(second, v1alpha1.ReasonQuotaExceeded)
	testenv.Eventually(t, func() error {
		status := f.Ticket(second).Status
		return testenv.Equal("position, likely and latest", []any{status.Position, status.ExpectedStart.Likely != nil, status.ExpectedStart.Latest != nil}, []any{int32(2), true, true})
	})
}

func TestASweepGivesUpOnePodWithoutFailing(t *testing.T) {
	f := newFixedFleet(t, preemptingWithinQueue, 8)
	sweep := f.submit("sweep", fixture.GPUs(1), fixture.Pods(8), fixture.Annotate(v1alpha1.AnnotationMinPods, "1"),
		func(job *batchv1.Job) { job.Spec.BackoffLimit = new(int32(0)) })
	f.WaitForRunning(sweep, 8)
	urgent := f.run("urgent", fixture.GPUs(1), withPriority(10))
	f.WaitForEvent(sweep, v1alpha1.ReasonPreempted, "gives up 1 pod, and goes on with 7")

	f.Finish(urgent)
	f.WaitForRunning(sweep, 8)
	f.expectNeverEvicted(sweep)
	f.Get(sweep)
	if sweep.Status.Failed != 0 {
		t.Errorf("the Job counts %d failures", sweep.Status.Failed)
	}
}

func TestAResourceQuotaHoldsAWholeGangAndCanBePreemptedFor(t *testing.T) {
	f := newFixedFleet(t, preemptingWithinQueue, 8, 8)
	hard := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("1")}
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "team"}, Spec: corev1.ResourceQuotaSpec{Hard: hard}}
	// The test plays the quota's controller.
	recount := func() {
		f.UpdateStatus(quota, func() {
			quota.Status = corev1.ResourceQuotaStatus{Hard: hard, Used: corev1.ResourceList{corev1.ResourcePods: resource.MustParse("0")}}
		})
	}
	f.Create(quota)
	recount()
	f.WaitForReason(f.submit("gang", fixture.GPUs(8), fixture.Pods(2)), v1alpha1.ReasonQuotaExceeded, "ResourceQuota team", "the job needs 2")

	low := f.run("low", fixture.GPUs(1))
	urgent := f.submit("urgent", fixture.GPUs(8), withPriority(10))
	f.waitForEviction(low, v1alpha1.ReasonPreempted)
	f.WaitForReason(low, v1alpha1.ReasonQuotaExceeded)
	recount()
	f.WaitForRunning(urgent, 1)
}

func TestAVictimThatADisruptionBudgetProtectsGoesLast(t *testing.T) {
	f := newFixedFleet(t, preemptingWithinQueue, 8, 8)
	f.Create(&policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "protected"},
		Spec: policyv1.PodDisruptionBudgetSpec{
			MinAvailable: new(intstr.FromInt32(1)),
			Selector:     &metav1.LabelSelector{MatchLabels: map[string]string{batchv1.JobNameLabel: "protected"}},
		},
	})
	older, protected := f.run("older", fixture.GPUs(8)), f.run("protected", fixture.GPUs(8))
	f.run("urgent", fixture.GPUs(8), withPriority(10))
	f.waitForEviction(older, v1alpha1.ReasonPreempted)
	f.expectNeverEvicted(protected)
}

func TestAJobStartsWhereAPausePodHoldsTheGPUs(t *testing.T) {
	f := newFixedFleet(t, withMaxGPUs(8))
	f.AddNodes(fixture.Node{Name: "spare", GPUs: 8, DevicePlugin: true})
	f.Create(&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "spare"}, Value: -5})
	pause := fixture.Pod("pause", fixture.Unqueued, fixture.Limit(fixture.GPUResource, "8"), fixture.PriorityClass("spare"))
	testenv.Eventually(t, func() error { return f.Client.Create(t.Context(), pause) })
	testenv.Eventually(t, func() error {
		f.Get(pause)
		return testenv.Equal("node", pause.Spec.NodeName, "spare")
	})
	f.expectNeverEvicted(f.run("job", fixture.Limit(fixture.GPUResource, "8")))
}
