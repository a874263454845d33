package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
)

// The simulated kubelet fails the pods of a deleted Node at once, where the real pod garbage
// collector takes a minute. This policy keeps it from that.
const podsOutliveTheirNode = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: pods-outlive-their-node}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}]
  validations:
  - expression: '!object.status.?conditions.orValue([]).exists(c, c.?reason.orValue("") == "DeletionByPodGC")'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: pods-outlive-their-node}
spec: {policyName: pods-outlive-their-node, validationActions: [Deny]}
`

func TestAPodStaysChargedWhileItsNodeRegistersAgain(t *testing.T) {
	f := newFixedFleet(t, withMaxGPUs(8), 8, 8)
	f.Apply([]byte(podsOutliveTheirNode))
	job := f.submit("job", fixture.Pods(2), fixture.GPUs(8), fixture.Annotate(v1alpha1.AnnotationMinPods, "1"))
	pod := f.WaitForRunning(job, 1)[0]
	testenv.Eventually(t, func() error {
		f.Get(&pod)
		collected := pod.DeepCopy()
		collected.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "DeletionByPodGC"}}
		err := f.Client.Status().Update(t.Context(), collected, client.DryRunAll)
		return testenv.Equal("the policy is in force", strings.Contains(fmt.Sprint(err), "pods-outlive-their-node"), true)
	})
	withinQuota := func() error {
		live := slices.DeleteFunc(f.Pods(job), func(pod corev1.Pod) bool { return pod.Status.Phase != corev1.PodRunning })
		return testenv.Equal("more than one pod runs", len(live) > 1, false)
	}

	node := fixture.Node{Name: pod.Spec.NodeName, GPUs: 8}
	f.Delete(node.Node())
	testenv.Consistently(t, 2*time.Second, withinQuota)
	f.Create(node.Node())
	testenv.Consistently(t, 2*time.Second, withinQuota)
	f.WaitForRunning(job, 1)
	f.waitForUsed(8)

	f.Create(fixture.Queue("other"))
	f.run("on-the-empty-node", fixture.GPUs(8), fixture.InQueue("other"))
}

func (f *fixedFleet) recreateTemplate(name string, gpus int) {
	f.t.Helper()
	template := fixture.ClaimTemplate(name, fixture.GPUClass, gpus)
	f.Delete(template)
	f.Create(template)
}

func TestAPodIsJudgedByItsOwnClaimAndNotByItsTemplate(t *testing.T) {
	f := newFixedFleet(t, withMaxGPUs(4), 8)
	f.Create(fixture.ClaimTemplate("changing", fixture.GPUClass, 8))
	pod := fixture.Pod("pod", fixture.FromTemplate("changing"))
	pod.Labels = map[string]string{v1alpha1.LabelQueue: "default"}
	pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: v1alpha1.SchedulingGate}}
	f.Create(pod)
	f.WaitForReason(pod, v1alpha1.ReasonQuotaExceeded)
	testenv.Eventually(t, func() error {
		f.Get(pod)
		return testenv.Equal("claims", len(pod.Status.ResourceClaimStatuses), 1)
	})

	f.recreateTemplate("changing", 1)
	f.run("after-the-change", fixture.FromTemplate("changing"))
	f.WaitForReason(pod, v1alpha1.ReasonQuotaExceeded)
	f.Get(pod)
	if len(pod.Spec.SchedulingGates) == 0 {
		t.Error("the pod was released with a claim of 8 GPUs")
	}
	f.waitForUsed(1)
}

func TestAJobWhoseLaterPodsCannotStartGivesItsQuotaBack(t *testing.T) {
	for name, test := range map[string]struct {
		block func(*fixedFleet)
		cause string
	}{
		"a template that has grown": {func(f *fixedFleet) { f.recreateTemplate("changing", 8) }, "quota"},
		"a full ResourceQuota":      {(*fixedFleet).allowNoPods, "exceeded quota"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixedFleet(t, withMaxGPUs(4), 8)
			f.Create(fixture.ClaimTemplate("changing", fixture.GPUClass, 1))
			job := f.run("job", fixture.FromTemplate("changing"), func(job *batchv1.Job) { job.Spec.Completions = new(int32(2)) })
			f.Update(f.queue, func() { f.queue.Spec.BindTimeout = &metav1.Duration{Duration: 2 * time.Second} })

			test.block(f)
			f.Finish(job)
			f.waitForUsed(0)
			testenv.Eventually(t, func() error {
				f.Get(job)
				told := slices.ContainsFunc(f.Events(job), func(event corev1.Event) bool {
					return event.Source.Component == "gpugate" && strings.Contains(strings.ToLower(event.Reason+event.Message), test.cause)
				})
				return errors.Join(testenv.Equal("suspended", *job.Spec.Suspend, true), testenv.Equal("an event names the cause", told, true))
			})
		})
	}
}

// allowNoPods also writes the ResourceQuota's status, as the sandbox runs no controller for it.
func (f *fixedFleet) allowNoPods() {
	f.t.Helper()
	none := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("0")}
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "full"}, Spec: corev1.ResourceQuotaSpec{Hard: none}}
	f.Create(quota)
	f.UpdateStatus(quota, func() { quota.Status = corev1.ResourceQuotaStatus{Hard: none, Used: none} })
	testenv.Eventually(f.t, func() error {
		err := f.Client.Create(f.t.Context(), fixture.Pod("probe"), client.DryRunAll)
		return testenv.Equal("the ResourceQuota is in force", strings.Contains(fmt.Sprint(err), "exceeded quota"), true)
	})
}
