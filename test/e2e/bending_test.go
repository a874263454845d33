package e2e

import (
	"cmp"
	"encoding/json"
	"slices"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
)

func TestAGangGoesOnWhenOneOfItsPodsIsPreemptedFromOutside(t *testing.T) {
	c := testenv.Shared(t)
	c.Create(queueThatBuysNothing(), &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "urgent"}, Value: 100})
	for _, name := range []string{"a", "b", "c"} {
		c.AddNodes(fixture.Node{Name: name, GPUs: 8, DevicePlugin: true})
	}
	c.StartController()
	gang := fixture.Job("gang", fixture.Pods(2), fixture.Limit(fixture.GPUResource, "8"))
	c.Create(gang)
	for _, pod := range c.WaitForRunning(gang, 2) {
		if pod.Annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] != "false" || pod.Annotations["karpenter.sh/do-not-disrupt"] != "true" {
			t.Errorf("an autoscaler could evict pod %s: %v", pod.Name, pod.Annotations)
		}
	}

	c.Create(fixture.Pod("outsider", fixture.Limit(fixture.GPUResource, "8"), fixture.PriorityClass("urgent"), fixture.OnNodes(corev1.LabelHostname, "a")))
	testenv.Eventually(t, func() error {
		var nodes []string
		for _, pod := range c.Pods(gang) {
			nodes = append(nodes, pod.Spec.NodeName)
		}
		slices.Sort(nodes)
		return testenv.Equal("nodes", nodes, []string{"b", "c"})
	})
	if evictions := c.Ticket(gang).Status.Evictions; evictions != nil {
		t.Errorf("the gang was evicted: %+v", evictions)
	}
}

func TestAPodWithAnotherGateWaitsUncharged(t *testing.T) {
	b := newKindsBench(t, testenv.Shared(t))
	b.StartController()
	one, two := groupMember("one"), groupMember("two")
	two.Spec.SchedulingGates = append(two.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: "example.com/other"})
	b.Create(one, two)
	b.WaitForReason(podNamed("group"), v1alpha1.ReasonBlocked, "pod two", "example.com/other")
	b.waitFor(0)
	b.Update(two, func() { two.Spec.SchedulingGates = two.Spec.SchedulingGates[:1] })
	b.waitFor(16, "one", "two")
}

func TestARefusedWriteIsQuotedOnTheJob(t *testing.T) {
	b := newKindsBench(t, testenv.Shared(t))
	b.Apply([]byte(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: frozen}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [UPDATE]}]}
  validations: [{expression: "object.metadata.name != 'frozen'", message: this Job may not change}]
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: frozen}, spec: {policyName: frozen, validationActions: [Deny]}}
`))
	job := b.job("frozen")
	b.Create(job)
	testenv.Eventually(t, func() error {
		err := b.Client.Patch(t.Context(), job, client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"labels": {"a": "b"}}}`)), client.DryRunAll)
		return testenv.Equal("the policy is in force", err != nil, true)
	})
	b.StartController()
	b.waitForEvent(job, v1alpha1.ReasonWriteRefused, "this Job may not change")
}

func TestOnlyASuspensionByAnApplyIsUndone(t *testing.T) {
	b := newKindsBench(t, testenv.Shared(t))
	b.StartController()
	suspend := client.RawPatch(types.MergePatchType, []byte(`{"spec": {"suspend": true}}`))
	apply := func(job *batchv1.Job) error {
		manifest := b.job(job.Name)
		manifest.SetGroupVersionKind(batchv1.SchemeGroupVersion.WithKind("Job"))
		data, err := json.Marshal(manifest)
		return cmp.Or(err, b.Client.Patch(t.Context(), job, client.RawPatch(types.ApplyPatchType, data), client.FieldOwner("kustomize-controller"), client.ForceOwnership))
	}
	for name, test := range map[string]struct {
		write  func(*batchv1.Job) error
		reason string
	}{
		"server-side": {apply, v1alpha1.ReasonResumed},
		"client-side": {func(job *batchv1.Job) error {
			return b.Client.Patch(t.Context(), job, suspend, client.FieldOwner("kubectl-client-side-apply"))
		}, v1alpha1.ReasonResumed},
		"patch": {func(job *batchv1.Job) error {
			return b.Client.Patch(t.Context(), job, suspend, client.FieldOwner("kubectl-patch"))
		}, v1alpha1.ReasonOnHold},
	} {
		job := b.job(name)
		if err := apply(job); err != nil {
			t.Fatal(err)
		}
		b.waitFor(8, name)
		if err := test.write(job); err != nil {
			t.Fatal(err)
		}
		b.waitForEvent(job, test.reason)
		if test.reason == v1alpha1.ReasonResumed {
			testenv.Eventually(t, func() error {
				b.Get(job)
				return testenv.Equal("suspended", *job.Spec.Suspend, false)
			})
			b.waitFor(8, name)
			b.Delete(job)
		}
		b.waitFor(0)
	}
}
