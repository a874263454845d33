package readiness_test

import (
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

func TestMain(m *testing.M) {
	testenv.Main(m, sandbox.Options{NoScheduler: true, NoControllerManager: true, NoKubelet: true})
}

const leastSpec = `
nodeSelector: {matchLabels: {pool: h100}}
conditions: [{type: nvidia.com/GPUReady, requiredStatus: "True"}]
taint: {key: readiness.k8s.io/gpu, effect: NoSchedule}
`

// submit returns the spec as the API server would store it: leastSpec, with the
// given fields replaced.
func submit(t *testing.T, c *testenv.Cluster, fields string) (any, error) {
	t.Helper()
	spec := map[string]any{}
	for _, text := range []string{leastSpec, fields} {
		if err := yaml.Unmarshal([]byte(text), &spec); err != nil {
			t.Fatal(err)
		}
	}
	rule := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "gpugate.dev/v1alpha1", "kind": "ReadinessRule",
		"metadata": map[string]any{"name": "rule"}, "spec": spec,
	}}
	err := c.Client.Create(t.Context(), rule, client.DryRunAll, client.FieldValidation("Strict"))
	return rule.Object["spec"], err
}

func TestRuleDefaults(t *testing.T) {
	got, err := submit(t, testenv.Shared(t), "{}")
	if err != nil {
		t.Fatal(err)
	}
	var want any
	if err := yaml.Unmarshal([]byte(leastSpec+`
conditionPolicy: allOf
enforcementMode: bootstrap-only
dryRun: false
unhealthyTaint: {key: status-taint.cluster-autoscaler.kubernetes.io/gpu-unhealthy, effect: NoSchedule}
maxUnhealthy: 20%
onGPUFailure: TaintNode
recoverAfter: 10s
requireDevices: false
staleAfter: 0s
startupTimeout: 30m
onStartupTimeout: Taint
`), &want); err != nil {
		t.Fatal(err)
	}
	if err := testenv.Equal("spec", got, want); err != nil {
		t.Error(err)
	}
}

func TestRuleValidation(t *testing.T) {
	c := testenv.Shared(t)
	for _, tc := range []struct{ name, fields, wantErr string }{
		{name: "every field of the Node Readiness Controller", fields: `
nodeSelector: {matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}]}
conditions:
- {type: example.com/CNIReady, requiredStatus: "True"}
- {type: MaintenanceRequired, requiredStatus: "False", defaultStatus: "False"}
- {type: Other, requiredStatus: Unknown}
conditionPolicy: anyOf
taint: {key: readiness.k8s.io/NetworkReady, value: pending, effect: NoExecute}
enforcementMode: continuous
dryRun: true`},
		{name: "an empty label value", fields: `nodeSelector: {matchLabels: {node-role.kubernetes.io/worker: ""}}`},
		{name: "any startup key", fields: `taint: {key: gpu, effect: PreferNoSchedule}`},
		{name: "a time", fields: `taint: {key: a, effect: NoSchedule, timeAdded: "2026-01-01T00:00:00.5+01:00"}`},
		{name: "the longest duration", fields: `startupTimeout: 2562047h47m16s`},
		{name: "fencing", fields: `{onGPUFailure: TaintDevice, maxFencedGPUs: 2}`},
		{name: "a count", fields: `maxUnhealthy: 0`},
		{name: "the whole fleet", fields: `maxUnhealthy: 100%`},

		{"no selector", `nodeSelector: {}`, "every node"},
		{"a selector of empty parts", `nodeSelector: {matchLabels: {}, matchExpressions: []}`, "every node"},
		{"no conditions", `conditions: []`, "at least 1"},
		{"a condition twice", `conditions: [{type: A, requiredStatus: "True"}, {type: A, requiredStatus: "False"}]`, "Duplicate"},
		{"a condition with no type", `conditions: [{type: "", requiredStatus: "True"}]`, "at least 1"},
		{"a status in lower case", `conditions: [{type: A, requiredStatus: "true"}]`, "Unsupported value"},
		{"a bad key", `taint: {key: "a b", effect: NoSchedule}`, "qualified name"},
		{"a bad effect", `taint: {key: a, effect: Never}`, "effect must be"},
		{"the unhealthy key at startup", `taint: {key: status-taint.cluster-autoscaler.kubernetes.io/gpu-unhealthy, effect: NoSchedule}`, "different keys"},
		{"a startup key for health", `unhealthyTaint: {key: readiness.k8s.io/other, effect: NoSchedule}`, "startup key"},
		{"the autoscaler's startup key for health", `unhealthyTaint: {key: startup-taint.cluster-autoscaler.kubernetes.io/a, effect: NoSchedule}`, "startup key"},
		{"an unhealthy taint with no key", `unhealthyTaint: {key: "", effect: NoSchedule}`, "qualified name"},
		{"an unhealthy taint with a bad value", `unhealthyTaint: {key: a, value: "b c", effect: NoSchedule}`, "label value"},
		{"eviction", `unhealthyTaint: {key: a, effect: NoExecute}`, "never evicts"},
		{"a negative count", `maxUnhealthy: -1`, "must be a count"},
		{"a count past int32", `maxUnhealthy: 4294967296`, "must be a count"},
		{"a count as text", `maxUnhealthy: "3"`, "must be a count"},
		{"too many percent", `maxUnhealthy: 101%`, "must be a count"},
		{"days", `staleAfter: 1d`, "must be a duration"},
		{"a negative timeout", `startupTimeout: -1m`, "must be a duration"},
		{"an endless recovery", `recoverAfter: 25h`, "must be a duration"},
		{"a duration past int64", `staleAfter: 2562048h`, "must be a duration"},
		{"a time that Go cannot read", `taint: {key: a, effect: NoSchedule, timeAdded: "2026-01-01t00:00:00z"}`, "timeAdded in body should match"},
		{"too large a share of GPUs", `maxFencedGPUs: 101%`, "must be a count"},
		{"an unknown action on a GPU", `onGPUFailure: Reset`, "Unsupported value"},
		{"an unknown action", `onStartupTimeout: Reboot`, "Unsupported value"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			_, err := submit(t, c, tc.fields)
			if (err == nil) != (tc.wantErr == "") || err != nil && !strings.Contains(err.Error(), tc.wantErr) {
				t.Errorf("got error %v, want %q", err, tc.wantErr)
			}
		})
	}
}

func TestStatusRefusesWhatCannotBeDecoded(t *testing.T) {
	c, rule := testenv.Shared(t), fixture.ReadinessRule()
	c.Create(rule)
	const condition = `{"conditions": [{"type": "A", "status": "True", "reason": "A", "message": "", "lastTransitionTime": %q}]}`
	for status, accepted := range map[string]bool{
		`{"nodes": 2147483647}`:                        true,
		`{"nodes": 2147483648}`:                        false,
		`{"observedGeneration": 9223372036854775808}`:  false,
		fmt.Sprintf(condition, "2026-01-01T00:00:00Z"): true,
		fmt.Sprintf(condition, "2026-01-01t00:00:00z"): false,
	} {
		err := c.Client.Status().Patch(t.Context(), rule, client.RawPatch(types.MergePatchType, []byte(`{"status": `+status+`}`)))
		if accepted && err != nil || !accepted && !apierrors.IsInvalid(err) {
			t.Errorf("%s: got %v", status, err)
		}
	}
}
