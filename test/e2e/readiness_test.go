package e2e

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/nodestate"
	"github.com/gpugate/gpugate/internal/testenv"
)

func TestReadinessLiftsAnyStartupKeyInOneWrite(t *testing.T) {
	for _, key := range []string{fixture.StartupTaint.Key, "startup-taint.cluster-autoscaler.kubernetes.io/gpu"} {
		t.Run(key, func(t *testing.T) {
			f := newReadinessFleet(t, testenv.Shared(t), func(s *v1alpha1.ReadinessRuleSpec) { s.Taint.Key = key })
			node := f.add("a", corev1.ConditionFalse, f.rule.Spec.Taint, corev1.Taint{Key: "theirs", Effect: corev1.TaintEffectNoSchedule})
			f.Update(node, func() { node.Annotations = map[string]string{"theirs": "kept"} })
			f.start()
			f.waitForStatus(v1alpha1.ReadinessRuleStatus{Nodes: 1, Starting: 1})

			f.report(node, corev1.ConditionTrue)
			f.waitForTaints(node, "theirs")
			f.WaitForEvent(node, "StartupTaintLifted", key)
			f.waitForMetric(1, "gpugate_readiness_startup_duration_seconds_count")
			f.waitForMetric(1, "gpugate_readiness_nodes", `state="ready"`)
			if err := testenv.Equal("annotations", node.Annotations, map[string]string{"theirs": "kept"}); err != nil {
				t.Error(err)
			}

			// By default a rule is done with a node that has started.
			f.report(node, corev1.ConditionFalse)
			f.waitForStatus(v1alpha1.ReadinessRuleStatus{Nodes: 1, Failing: 1})
			f.waitForMetric(1, "rest_client_requests_total", `method="PATCH"`)
		})
	}
}

func TestReadinessWaitsForAdvertisedGPUs(t *testing.T) {
	f := newReadinessFleet(t, testenv.Shared(t), func(s *v1alpha1.ReadinessRuleSpec) { s.RequireDevices = true })
	dra := f.add("dra", corev1.ConditionTrue, fixture.StartupTaint)
	plugin := f.add("plugin", corev1.ConditionTrue, fixture.StartupTaint)
	f.Create(fixture.Node{Name: "dra", OtherDevices: map[string]int{"compute-domain.nvidia.com": 1}}.Slices()[0])
	f.start()
	f.waitForStatus(v1alpha1.ReadinessRuleStatus{Nodes: 2, Starting: 2})
	f.waitForTaints(dra, fixture.StartupTaint.Key)

	f.Create(fixture.Node{Name: "dra", GPUs: 8}.Slices()[0])
	f.waitForTaints(dra)
	f.waitForTaints(plugin, fixture.StartupTaint.Key)

	f.UpdateStatus(plugin, func() { plugin.Status.Allocatable = fixture.Node{GPUs: 8, DevicePlugin: true}.ExtendedResources() })
	f.waitForTaints(plugin)
}

func TestReadinessWaitsUntilTheSliceShowsTheMIGLayout(t *testing.T) {
	f := newReadinessFleet(t, testenv.Shared(t), func(s *v1alpha1.ReadinessRuleSpec) { s.RequireDevices = true })
	node := f.add("a", corev1.ConditionTrue, fixture.StartupTaint)
	f.Update(node, func() { node.Labels["nvidia.com/mig.config"] = "all-1g.10gb" })
	slice := fixture.Node{Name: "a", GPUs: 1}.Slices()[0]
	f.Create(slice)
	f.start()
	f.waitForStatus(v1alpha1.ReadinessRuleStatus{Nodes: 1, Starting: 1})
	f.waitForTaints(node, fixture.StartupTaint.Key)

	f.Update(slice, func() {
		slice.Spec.Devices = fixture.Node{Name: "a", MIG: map[string]int{"1g.10gb": 7}}.Slices()[0].Spec.Devices
	})
	f.waitForTaints(node)
}

func TestReadinessReportsAStoredRuleThatItCannotDecode(t *testing.T) {
	f := newReadinessFleet(t, testenv.Shared(t), nil)
	// Without its pattern, the CRD takes what an older one would have stored.
	crd := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": map[string]any{"name": "readinessrules.gpugate.dev"},
	}}
	patchCRD := func(from, to string) {
		const schema = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/taint/properties/timeAdded"
		patch := fmt.Sprintf(`[{"op": "move", "from": "%s%s", "path": "%[1]s%[3]s"}]`, schema, from, to)
		if err := f.Client.Patch(context.Background(), crd, client.RawPatch(types.JSONPatchType, []byte(patch))); err != nil {
			t.Fatal(err)
		}
	}
	patchCRD("/pattern", "/example")
	restore := sync.OnceFunc(func() { patchCRD("/example", "/pattern") })
	t.Cleanup(restore)
	bad := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(`{apiVersion: gpugate.dev/v1alpha1, kind: ReadinessRule, metadata: {name: bad}, spec: {
  nodeSelector: {matchLabels: {a: b}}, conditions: [{type: A, requiredStatus: "True"}],
  taint: {key: a, effect: NoSchedule, timeAdded: "2026-01-01t00:00:00z"}}}`), bad); err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, func() error { return f.Client.Create(t.Context(), bad) })
	restore()

	f.start()
	f.waitForTaints(f.add("a", corev1.ConditionTrue, fixture.StartupTaint))
	f.WaitForEvent(bad, v1alpha1.ReasonUndecodable, "spec.taint.timeAdded")
	f.waitForMetric(1, "gpugate_readiness_rule_valid")
}

func TestReadinessCombinesConditionsWithDefaults(t *testing.T) {
	f := newReadinessFleet(t, testenv.Shared(t), func(s *v1alpha1.ReadinessRuleSpec) {
		s.Conditions = append(s.Conditions, v1alpha1.ConditionRequirement{
			Type: "MaintenanceRequired", RequiredStatus: corev1.ConditionFalse, DefaultStatus: corev1.ConditionFalse,
		})
	})
	both := f.add("both", corev1.ConditionTrue, fixture.StartupTaint)
	one := f.add("one", corev1.ConditionFalse, fixture.StartupTaint)
	f.start()
	f.waitForTaints(both)
	f.waitForStatus(v1alpha1.ReadinessRuleStatus{Nodes: 2, Starting: 1, Ready: 1})

	f.Update(f.rule, func() { f.rule.Spec.ConditionPolicy = v1alpha1.ConditionPolicyAnyOf })
	f.waitForTaints(one)
}

func TestReadinessDryRunOnlyCounts(t *testing.T) {
	f := newReadinessFleet(t, testenv.Shared(t), func(s *v1alpha1.ReadinessRuleSpec) {
		s.DryRun, s.EnforcementMode = true, v1alpha1.EnforcementContinuous
	})
	ready, broken := f.add("ready", corev1.ConditionTrue, fixture.StartupTaint), f.add("broken", corev1.ConditionFalse)
	f.start()
	f.waitForStatus(v1alpha1.ReadinessRuleStatus{Nodes: 2, Starting: 1, Failing: 1, DryRun: &v1alpha1.DryRunCounts{WouldLift: 1, WouldTaint: 1}})
	f.waitForMetric(0, "rest_client_requests_total", `method="PATCH"`)

	f.Update(f.rule, func() { f.rule.Spec.DryRun = false })
	f.waitForTaints(ready)
	f.waitForTaints(broken, nodestate.DefaultUnhealthyTaintKey)
}

func TestReadinessMarksAStuckNodeUntilItIsReady(t *testing.T) {
	f := newReadinessFleet(t, testenv.Shared(t), func(s *v1alpha1.ReadinessRuleSpec) {
		s.StartupTimeout = &metav1.Duration{Duration: 2 * time.Second}
	})
	f.start()
	node := f.add("a", corev1.ConditionFalse, fixture.StartupTaint)
	f.waitForTaints(node, fixture.StartupTaint.Key, nodestate.DefaultUnhealthyTaintKey)
	f.WaitForEvent(node, "StartupTimeout", "nvidia.com/GPUReady is False (checked 100% of GPUs)")
	f.waitForStatus(v1alpha1.ReadinessRuleStatus{Nodes: 1, Stuck: 1})
	f.waitForMetric(1, "gpugate_readiness_nodes", `state="stuck"`)

	f.report(node, corev1.ConditionTrue)
	f.waitForTaints(node)
}

func TestReadinessDeletesStuckNodesOneAtATime(t *testing.T) {
	f := newReadinessFleet(t, testenv.Shared(t), func(s *v1alpha1.ReadinessRuleSpec) {
		s.StartupTimeout, s.OnStartupTimeout = &metav1.Duration{Duration: time.Second}, v1alpha1.StartupTimeoutDeleteNode
	})
	ignored := f.add("a-ignored", "", fixture.StartupTaint)
	f.Update(ignored, func() { ignored.Annotations = map[string]string{v1alpha1.AnnotationIgnoreHealth: "true"} })
	oldest := f.add("b", "", fixture.StartupTaint)
	for _, name := range []string{"c", "d", "e"} {
		f.add(name, "", fixture.StartupTaint)
	}
	began := time.Now()
	f.start()

	f.WaitForEvent(oldest, "StuckNodeDeleted", "nvidia.com/GPUReady is not reported")
	if err := f.Client.Get(t.Context(), client.ObjectKeyFromObject(oldest), oldest); !apierrors.IsNotFound(err) {
		t.Errorf("reading the deleted node: got %v, want NotFound", err)
	}
	testenv.Consistently(t, 2*time.Second, func() error {
		var nodes corev1.NodeList
		f.List(&nodes)
		if deleted, allowed := 5-len(nodes.Items), 1+int(time.Since(began).Minutes()); deleted > allowed {
			return fmt.Errorf("%d nodes are deleted, want at most %d", deleted, allowed)
		}
		return nil
	})
	f.WaitForEvent(ignored, "StartupTimeout", "")
	f.waitForTaints(ignored, fixture.StartupTaint.Key)
}

func TestReadinessReportsFaultyRules(t *testing.T) {
	f := newReadinessFleet(t, testenv.Shared(t), nil)
	rival, typo := fixture.ReadinessRule(), fixture.ReadinessRule()
	rival.Name, rival.Spec.Conditions[0].Type = "rival", "NetworkReady"
	typo.Name, typo.Spec.NodeSelector.MatchLabels = "typo", map[string]string{"not a key": "x"}
	f.Create(rival, typo)
	node := f.add("a", corev1.ConditionTrue, fixture.StartupTaint)
	f.start()

	f.WaitForEvent(f.rule, v1alpha1.ReasonTaintConflict, "rule rival")
	f.WaitForEvent(rival, v1alpha1.ReasonTaintConflict, "rule "+f.rule.Name)
	f.WaitForEvent(typo, v1alpha1.ReasonInvalidSelector, "not a key")
	f.waitForTaints(node, fixture.StartupTaint.Key)

	f.Delete(rival)
	f.waitForTaints(node)
	f.waitForStatus(v1alpha1.ReadinessRuleStatus{Nodes: 1, Ready: 1})
	if !meta.IsStatusConditionTrue(f.rule.Status.Conditions, v1alpha1.ConditionValid) {
		t.Errorf("with its rival gone the rule has %v, want Valid", f.rule.Status.Conditions)
	}
}

func TestReadinessReportsARefusedWriteAndRetries(t *testing.T) {
	f := newReadinessFleet(t, testenv.Shared(t), nil)
	guarded := f.add("guarded", corev1.ConditionTrue, fixture.StartupTaint)
	f.Apply([]byte(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: pool-taints}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes], resourceNames: [guarded]}]
  validations: [{expression: "false", message: the pool owns these taints}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: pool-taints}
spec: {policyName: pool-taints, validationActions: [Deny]}
`))
	testenv.Eventually(t, func() error {
		f.Get(guarded)
		return testenv.Equal("refused", apierrors.IsInvalid(f.Client.Update(t.Context(), guarded, client.DryRunAll)), true)
	})
	f.start()
	f.WaitForEvent(guarded, "WriteFailed", "the pool owns these taints")
	f.waitForTaints(f.add("other", corev1.ConditionTrue, fixture.StartupTaint))
	f.waitForStatus(v1alpha1.ReadinessRuleStatus{Nodes: 2, Starting: 1, Ready: 1})

	f.Delete(&admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: metav1.ObjectMeta{Name: "pool-taints"}})
	f.waitForTaints(guarded)
}
