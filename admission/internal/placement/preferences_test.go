package placement

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/internal/fixture"
)

func preferZone(zone string) string {
	return fmt.Sprintf(`affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [
		{weight: 10, preference: {matchExpressions: [{key: zone, operator: In, values: [%q]}]}}]}}`, zone)
}

// softRule is YAML for a preferred term of podAffinity or podAntiAffinity.
func softRule(kind, app, key string) string {
	return fmt.Sprintf(`affinity: {%s: {preferredDuringSchedulingIgnoredDuringExecution: [
		{weight: 10, podAffinityTerm: {labelSelector: {matchLabels: {app: %s}}, topologyKey: %s}}]}}`, kind, app, key)
}

func softSpreadOver(key string) string {
	return fmt.Sprintf("topologySpreadConstraints: [{maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: x}}, topologyKey: %s}]", key)
}

func TestPreferencesChooseBeforePacking(t *testing.T) {
	nodes := objects(gpuNode("a", 2, "zone=1"), gpuNode("b", 4, "zone=2"), gpuNode("c", 8, "zone=2"))
	avoided := func(n fixture.Node) fixture.Node {
		n.Taints = []corev1.Taint{{Key: "spot", Effect: corev1.TaintEffectPreferNoSchedule}}
		return n
	}
	spotAndPlain := objects(avoided(gpuNode("a", 2, "zone=1")), gpuNode("b", 4, "zone=2"))
	db := func(node, spec string) *corev1.Pod {
		return edit(bound("db", node, podOf(spec)), "metadata: {labels: {app: db}}")
	}
	gpu, apart := fixture.GPUs(1), softRule("podAntiAffinity", "x", corev1.LabelHostname)
	runPlaceCases(t, []placeCase{
		{name: "node affinity", cluster: nodes, pod: podOf(preferZone("2"), gpu), count: 2, on: "b b"},
		{name: "node affinity spills", cluster: nodes, pod: podOf(preferZone("1"), gpu), count: 3, on: "a a b"},
		{name: "node affinity that nothing matches", cluster: nodes, pod: podOf(preferZone("9"), gpu), on: "a"},
		{name: "broken node affinity", invalid: "Unsupported value", pod: podOf(
			"affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {matchExpressions: [{key: k, operator: Near}]}}]}}")},
		{name: "PreferNoSchedule", cluster: spotAndPlain, pod: gpuPod(1), count: 5, on: "a b b b b"},
		{name: "tolerated PreferNoSchedule", cluster: spotAndPlain, pod: podOf("tolerations: [{key: spot}]", gpu), on: "a"},
		{name: "a taint outweighs node affinity", cluster: spotAndPlain, pod: podOf(preferZone("1"), gpu), on: "b"},
		{name: "pod affinity", cluster: objects(nodes, db("c", "")), pod: podOf(softRule("podAffinity", "db", corev1.LabelHostname), gpu), on: "c"},
		{name: "pod anti-affinity", cluster: objects(nodes, db("a", "")), pod: podOf(softRule("podAntiAffinity", "db", "zone"), gpu), on: "b"},
		{name: "anti-affinity within the gang", cluster: nodes, pod: podOf(apart, gpu), count: 4, on: "a a b c"},
		{name: "a running pod's anti-affinity", cluster: objects(nodes, db("a", apart)), pod: podOf("", gpu), on: "b"},
		{name: "soft spread", cluster: nodes, pod: podOf(softSpreadOver("zone"), gpu), count: 4, on: "a a b b"},
		{name: "soft spread goes past its skew", cluster: nodes, pod: podOf(softSpreadOver("zone"), gpu), count: 7, on: "a a b b b b c"},
		{name: "soft spread avoids a node without the label", cluster: objects(nodes, gpuNode("loose", 1)), pod: podOf(softSpreadOver("zone"), gpu), on: "a"},
		{name: "within a required spread", cluster: nodes, pod: podOf(preferZone("2")+", "+spreadOver("zone", ""), gpu), count: 3, on: "a b b"},
		{name: "the domain of require-same", cluster: nodes, pod: podOf(preferZone("2"), gpu), count: 2, on: "b b", request: func(r *Request) { r.RequireSame = "zone" }},
		{name: "rank comes first", cluster: nodes, pod: podOf(preferZone("2"), gpu), on: "a", request: func(r *Request) {
			r.Rank = func(node *corev1.Node) int { return int(node.Name[0]) }
		}},
		{name: "no wait for a preferred node", cluster: objects(nodes, with(gpuNode("d", 8, "zone=3"), func(n *fixture.Node) { n.Taints = []corev1.Taint{fixture.StartupTaint} })),
			pod: podOf(preferZone("3"), gpu), on: "a", request: func(r *Request) { r.UpTo = Starting }},
		{name: "a preference never costs the fit", cluster: objects(gpuNode("a", 3, "zone=1"), gpuNode("b", 4, "zone=2")), pod: podOf(preferZone("2"), fixture.GPUs(3)), on: "a b b",
			request: func(r *Request) {
				r.PodSets = append(r.PodSets, PodSet{Name: "pairs", Pod: NewPod(gpuPod(2)), Count: 2, Min: 2})
			}},
	})
}

func TestPreferencesAddNoNode(t *testing.T) {
	view := newTestCluster(basics()).View()
	view.Assume(assumed(gpuNode("a", 8)))
	view.Assume(assumed(gpuNode("b", 8)))
	request := gang(2, podOf(softRule("podAntiAffinity", "x", corev1.LabelHostname), fixture.GPUs(1)))
	request.UpTo = New
	if got := nodesOf(view.Place(t.Context(), request).Assignments); got != "a a" {
		t.Errorf("placed on %q, want one new node", got)
	}
}

func TestPreferencesOfOthersCostAPodWithNoneOnlyTheirNodes(t *testing.T) {
	c, _ := realisticCluster(t, 50, 1)
	steps := func() int {
		c.View().Place(t.Context(), gang(1, gpuPod(1)))
		return c.View().Place(t.Context(), gang(1, gpuPod(1))).Steps
	}
	before := steps()
	set(c, bound("dns", "node-7", podOf(softRule("podAntiAffinity", "dns", corev1.LabelHostname))))
	if after := steps(); before > 5 || after > before+10 {
		t.Errorf("%d steps without such a pod in the cluster, and %d with one", before, after)
	}
}
