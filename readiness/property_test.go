package readiness_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/readiness/internal/decide"
)

// edgeValues holds, for each field, YAML at and past the edge of what it can mean.
func edgeValues() map[string][]string {
	durations := []string{"null", `""`, `"0"`, "0", "1ns", "-0s", "+1s", ".5h", "1µs", "24h", "2562047h47m16s", "2562048h", "1e3s", "1d", "P1D"}
	counts := []string{"null", "0", "1", "1.0", "1.5", "1000", "2147483648", "1e30", "0%", "100%", `"50%\n"`, "050%", `""`, "true"}
	var taints []string
	for _, added := range []string{
		"2026-01-01T00:00:00Z", "2026-01-01t00:00:00z", "2026-01-01T00:00:00x5Z", "2026-01-01T00:00:00,5Z", "2026-01-01T00:00:00+99:99",
		"2026-01-01T00:00:00Ztail", "0000-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", "2026-01-01", "",
	} {
		for _, key := range []string{"a", "b"} {
			taints = append(taints, fmt.Sprintf("{key: %s, effect: NoSchedule, timeAdded: %q}", key, added))
		}
	}
	return map[string][]string{
		"recoverAfter": durations, "staleAfter": durations, "startupTimeout": durations,
		"maxUnhealthy": counts, "maxFencedGPUs": counts,
		"taint": taints, "unhealthyTaint": append(taints, "null", "{}"),
		"nodeSelector": {`{matchLabels: {"": ""}}`, "{matchLabels: {a: null}}", "{matchExpressions: [{key: a, operator: Gt}]}",
			"{matchExpressions: [{key: a, operator: DoesNotExist}]}", "{matchExpressions: [null]}"},
		"conditionPolicy": {"anyOf", "null"}, "dryRun": {"true"}, "requireDevices": {"true"}, "onStartupTimeout": {"DeleteNode"},
	}
}

func TestWhateverTheSchemaAcceptsIsDecodedAndDecided(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		if err := flag.Set("rapid.seed", "1"); err != nil {
			t.Fatal(err)
		}
	}
	c, values, accepted := testenv.Shared(t), edgeValues(), 0
	fields := rapid.SliceOfNDistinct(rapid.SampledFrom(slices.Sorted(maps.Keys(values))), 1, 3, rapid.ID)
	rapid.Check(t, func(rt *rapid.T) {
		for range 5 {
			text := "enforcementMode: continuous\nonGPUFailure: TaintDevice\n"
			for _, field := range fields.Draw(rt, "fields") {
				text += field + ": " + rapid.SampledFrom(values[field]).Draw(rt, field) + "\n"
			}
			spec, err := submit(t, c, text)
			if err != nil {
				continue
			}
			accepted++
			encoded, _ := json.Marshal(spec)
			var rule v1alpha1.ReadinessRule
			if err := json.Unmarshal(encoded, &rule.Spec); err != nil {
				rt.Fatalf("the schema accepts %s: %v", encoded, err)
			}
			decideOverTime(rt, rule)
		}
	})
	if accepted < 50 {
		t.Errorf("only %d rules were accepted, which proves little", accepted)
	}
}

// decideOverTime runs a rule over nodes in every state.
func decideOverTime(t *rapid.T, rule v1alpha1.ReadinessRule) {
	const failed = `[{"pci":"0000:1a:00.0","reason":"GPULost"}]`
	in := decide.Input{Now: time.Now(), Rules: []v1alpha1.ReadinessRule{rule}, ServesTaintRules: true}
	for i := range 12 {
		spec := fixture.Node{Name: fmt.Sprint("n", i), GPUs: 8, Labels: map[string]string{"pool": "h100"}}
		node := spec.Node()
		node.UID = types.UID(spec.Name)
		node.Spec.Taints = [][]corev1.Taint{nil, {rule.Spec.Taint}, {*rule.Spec.UnhealthyTaint}}[i%3]
		status := []corev1.ConditionStatus{"True", "False"}[i%2]
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: v1alpha1.ConditionGPUReady, Status: status})
		node.Annotations = map[string]string{v1alpha1.AnnotationGPUReport: `{"gpus":8,"failed":` + failed + `}`}
		if i >= 6 {
			node.Annotations[v1alpha1.AnnotationFencedGPUs] = `{"":` + failed + `}`
		}
		in.Nodes = append(in.Nodes, *node)
		in.Slices = append(in.Slices, *decide.CompactSlice(spec.Slices()[0]))
	}
	for range 3 {
		plan := decide.Decide(in)
		if !plan.Wake.IsZero() && !plan.Wake.After(in.Now) {
			t.Fatalf("the controller would spin: at %s it asks to be woken at %s", in.Now, plan.Wake)
		}
		in.Memory = plan.Memory
		in.Now = in.Now.Add(25 * time.Hour)
	}
}
