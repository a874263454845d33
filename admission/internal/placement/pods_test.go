package placement

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/nodestate"
)

func TestResources(t *testing.T) {
	node := fixture.Node{Name: "a", CPU: "8", Memory: "8Gi"}
	cpu := func(n int) string { return fmt.Sprintf("resources: {requests: {cpu: %d}}", n) }
	fitTwice := func(name, spec string) placeCase {
		return placeCase{name: name, cluster: objects(node), pod: podOf(spec), count: 9, noFit: "2 of 9 pods fit"}
	}
	resized := edit(bound("x", "a", cpuPod("1")), "status: {containerStatuses: [{name: main, %s}]}", cpu(6))
	stripped := resized.DeepCopy()
	Strip(stripped)
	runPlaceCases(t, []placeCase{
		fitTwice("containers add up", "containers: [{name: a, "+cpu(2)+"}, {name: b, "+cpu(2)+"}]"),
		fitTwice("a limit is the request", "containers: [{name: a, resources: {limits: {memory: 4Gi}}}]"),
		fitTwice("a request beats the limit", "containers: [{name: a, resources: {requests: {cpu: 4}, limits: {cpu: 8}}}]"),
		fitTwice("an init container is the peak", "initContainers: [{name: i, resources: {limits: {cpu: 4}}}], containers: [{name: a, "+cpu(1)+"}]"),
		fitTwice("a sidecar adds", "initContainers: [{name: i, restartPolicy: Always, "+cpu(2)+"}], containers: [{name: a, "+cpu(2)+"}]"),
		fitTwice("overhead adds", "overhead: {cpu: 2}, containers: [{name: a, "+cpu(2)+"}]"),
		fitTwice("pod-level requests", cpu(4)+", containers: [{name: a, "+cpu(1)+"}]"),
		fitTwice("a pod-level limit alone", "resources: {limits: {cpu: 4}}"),
		fitTwice("a pod-level limit over containers' requests", "resources: {limits: {cpu: 8}}, containers: [{name: a, "+cpu(4)+"}]"),
		{name: "pod slots", cluster: objects(node), pod: cpuPod("0"), count: 111, noFit: "110 of 111 pods fit"},
		{name: "an absurd request does not wrap around", cluster: objects(node), pod: cpuPod("1e30"), noFit: "cpu in all"},
		{name: "running pods", cluster: objects(node, bound("x", "a", cpuPod("6500m"))), pod: cpuPod("2"), noFit: "a needs 500m more free cpu"},
		{name: "ended pods", cluster: objects(node, edit(bound("x", "a", cpuPod("8")), "status: {phase: Failed}")), pod: cpuPod("8"), on: "a"},
		{name: "pending pods", cluster: objects(node, cpuPod("8")), pod: cpuPod("8"), on: "a"},
		{name: "a pod that is being resized", cluster: objects(node, resized), pod: cpuPod("4"), noFit: "needs 2 more free cpu"},
		{name: "a stripped pod that is being resized", cluster: objects(node, stripped), pod: cpuPod("4"), noFit: "needs 2 more free cpu"},
	})
}

func taintedNode(name string, taints ...corev1.Taint) fixture.Node {
	return fixture.Node{Name: name, GPUs: 8, Taints: taints}
}

func TestNodeFilters(t *testing.T) {
	a, b := gpuNode("a", 0, "zone=1"), gpuNode("b", 0, "zone=2")
	cordoned := edit(a.Node(), "spec: {unschedulable: true}")
	dedicated := corev1.Taint{Key: "team", Effect: corev1.TaintEffectNoSchedule}
	const tolerant, zone2 = "tolerations: [{operator: Exists}]", "{nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: ['2']}]}]}"
	starting := func(r *Request) { r.UpTo = Starting }
	port := func(fields string) *corev1.Pod { return podOf("containers: [{name: c, ports: [{" + fields + "}]}]") }
	withVolume := podOf("volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]")
	claim := func(volume string) *corev1.PersistentVolumeClaim {
		return edit(&corev1.PersistentVolumeClaim{}, "{metadata: {name: data}, spec: {volumeName: %q}}", volume)
	}
	runPlaceCases(t, []placeCase{
		{name: "node selector", cluster: objects(a, b), pod: podOf("nodeSelector: {zone: '2'}"), on: "b"},
		{name: "node affinity", cluster: objects(a, b), pod: podOf("affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: " + zone2 + "}}"), on: "b"},
		{name: "broken node affinity", invalid: "Unsupported value", pod: podOf(
			"affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: k, operator: Near}]}]}}}")},
		{name: "node name", cluster: objects(a, b), pod: podOf("nodeName: b"), on: "b"},
		{name: "cordon", cluster: objects(cordoned), pod: podOf(""), noFit: "a needs to be uncordoned"},
		{name: "tolerated cordon", cluster: objects(cordoned), pod: podOf(tolerant), on: "a"},
		{name: "taint", cluster: objects(taintedNode("a", dedicated)), pod: podOf(""), noFit: "a needs a toleration for team"},
		{name: "toleration with no operator", cluster: objects(taintedNode("a", dedicated)), pod: podOf("tolerations: [{key: team}]"), on: "a"},
		{name: "soft taint", cluster: objects(taintedNode("a", corev1.Taint{Key: "k", Effect: corev1.TaintEffectPreferNoSchedule})), pod: podOf(""), on: "a"},
		{name: "a starting node is not used even if tolerated", cluster: objects(taintedNode("a", fixture.StartupTaint)), pod: podOf(tolerant), noFit: "a fits once it has started"},
		{name: "a starting node as it will be", request: starting, pod: gpuPod(8), on: "a",
			cluster: objects(taintedNode("a", fixture.StartupTaint, corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}))},
		{name: "a starting node keeps other taints", request: starting, cluster: objects(taintedNode("a", fixture.StartupTaint, dedicated)), pod: gpuPod(8), noFit: "taint team"},
		{name: "usable before starting", request: starting, cluster: objects(taintedNode("a", fixture.StartupTaint), taintedNode("b")), pod: gpuPod(8), on: "b"},
		{name: "unhealthy", request: starting, cluster: objects(taintedNode("a", corev1.Taint{Key: nodestate.DefaultUnhealthyTaintKey})), pod: podOf(tolerant), noFit: "1 is unhealthy"},
		{name: "not ready", cluster: objects(edit(a.Node(), "status: {conditions: []}")), pod: podOf(tolerant), noFit: "1 is not ready"},
		{name: "host ports within the gang", cluster: objects(a, b), pod: port("hostPort: 80"), count: 3, noFit: "2 have host port 80/TCP in use"},
		{name: "host network", cluster: objects(a, b), pod: podOf("hostNetwork: true, containers: [{name: c, ports: [{containerPort: 80}]}]"), count: 2, on: "a b"},
		{name: "host port on any address", cluster: objects(a, bound("x", "a", port("hostPort: 80, hostIP: 10.0.0.1"))), pod: port("hostPort: 80"), noFit: "host port"},
		{name: "host port on another address", cluster: objects(a, bound("x", "a", port("hostPort: 80, hostIP: 10.0.0.1"))), pod: port("hostPort: 80, hostIP: 10.0.0.2"), on: "a"},
		{name: "host port of another protocol", cluster: objects(a, bound("x", "a", port("hostPort: 80, protocol: UDP"))), pod: port("hostPort: 80"), on: "a"},
		{name: "bound volume", pod: withVolume, on: "b",
			cluster: objects(a, b, claim("v"), edit(&corev1.PersistentVolume{}, "{metadata: {name: v}, spec: {nodeAffinity: {required: %s}}}", zone2))},
		{name: "an unbound claim from an older snapshot", cluster: objects(a, claim("")), pod: withVolume, on: "a"},
		{name: "missing volume claim", cluster: objects(a), pod: withVolume, invalid: `PersistentVolumeClaim "data" does not exist`},
		{name: "missing volume", cluster: objects(a, claim("v")), pod: withVolume, invalid: `PersistentVolume "v"`},
	})
}

// rule is YAML for a required term of podAffinity or podAntiAffinity.
func rule(kind, app, key, more string) string {
	return fmt.Sprintf("affinity: {%s: {requiredDuringSchedulingIgnoredDuringExecution: [{labelSelector: {matchLabels: {app: %s}}, topologyKey: %s, %s}]}}", kind, app, key, more)
}

func spreadOver(key, more string) string {
	return fmt.Sprintf("topologySpreadConstraints: [{maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: x}}, topologyKey: %s, %s}]", key, more)
}

func TestRulesBetweenPods(t *testing.T) {
	nodes := objects(gpuNode("a", 1, "zone=1"), gpuNode("b", 2, "zone=2"), gpuNode("c", 2, "zone=2"))
	db := func(namespace, node, spec string) *corev1.Pod {
		return edit(bound("db", node, podOf(spec)), "metadata: {namespace: %s, labels: {app: db, version: old}}", namespace)
	}
	gpu := fixture.GPUs(1)
	ops := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "ops", Labels: map[string]string{"team": "ops"}}}
	leaving := edit(bound("old", "a", podOf("")), "metadata: {deletionTimestamp: '2020-01-01T00:00:00Z'}")
	closedZone := with(gpuNode("d", 8, "zone=3"), func(n *fixture.Node) { n.Taints = []corev1.Taint{{Key: "k", Effect: corev1.TaintEffectNoSchedule}} })
	runPlaceCases(t, []placeCase{
		{name: "affinity", cluster: objects(nodes, db("default", "c", "")), pod: podOf(rule("podAffinity", "db", "zone", "")), on: "b"},
		{name: "affinity to nobody", cluster: nodes, pod: podOf(rule("podAffinity", "db", "zone", "")), noFit: "3 do not satisfy pod affinity on zone"},
		{name: "affinity stays in the namespace", cluster: objects(nodes, db("ops", "c", "")), pod: podOf(rule("podAffinity", "db", "zone", "")), noFit: "pod affinity"},
		{name: "affinity by namespace name", cluster: objects(nodes, db("ops", "c", "")), pod: podOf(rule("podAffinity", "db", "zone", "namespaces: [ops]")), on: "b"},
		{name: "affinity by namespace label", cluster: objects(nodes, ops, db("ops", "c", "")), on: "b",
			pod: podOf(rule("podAffinity", "db", "zone", "namespaceSelector: {matchLabels: {team: ops}}"))},
		{name: "affinity by matchLabelKeys", cluster: objects(nodes, db("default", "c", "")), noFit: "pod affinity",
			pod: edit(podOf(rule("podAffinity", "db", "zone", "matchLabelKeys: [version]")), "metadata: {labels: {version: new}}")},
		{name: "a gang attracted to itself finds a domain", cluster: nodes, pod: podOf(rule("podAffinity", "x", "zone", ""), gpu), count: 3, on: "b b c"},
		{name: "a gang attracted to itself stays in one", cluster: nodes, pod: podOf(rule("podAffinity", "x", "zone", ""), gpu), count: 5, noFit: "4 of 5"},
		{name: "anti-affinity", cluster: objects(nodes, db("default", "a", "")), pod: podOf(rule("podAntiAffinity", "db", "zone", "")), on: "b"},
		{name: "anti-affinity of a running pod", cluster: objects(nodes, db("default", "a", rule("podAntiAffinity", "x", "zone", ""))), pod: podOf(""), on: "b"},
		{name: "anti-affinity within the gang", cluster: nodes, pod: podOf(rule("podAntiAffinity", "x", "zone", "")), count: 3, noFit: "3 are ruled out by pod anti-affinity on zone"},
		{name: "anti-affinity with no such label", cluster: nodes, pod: podOf(rule("podAntiAffinity", "x", "rack", "")), count: 2, on: "a a"},
		{name: "spread", cluster: nodes, pod: podOf(spreadOver("zone", "")), count: 6, on: "a a a b b b"},
		{name: "spread stops at the skew", cluster: nodes, pod: podOf(spreadOver("zone", ""), gpu), count: 4, noFit: "3 of 4"},
		{name: "spread counts running pods", cluster: objects(nodes, bound("old", "a", podOf(""))), pod: podOf(spreadOver("zone", "")), on: "b"},
		{name: "spread ignores terminating pods", cluster: objects(nodes, leaving), pod: podOf(spreadOver("zone", "")), on: "a"},
		{name: "spread needs the label", cluster: nodes, pod: podOf(spreadOver("rack", "")), noFit: "3 lack the label rack"},
		{name: "spread with too few domains", cluster: nodes, pod: podOf(spreadOver("zone", "minDomains: 3")), count: 3, noFit: "2 of 3"},
		{name: "spread honors the node selector", cluster: nodes, pod: podOf("nodeSelector: {zone: '1'}, " + spreadOver("zone", "")), count: 2, on: "a a"},
		{name: "spread ignores the node selector", cluster: nodes, pod: podOf("nodeSelector: {zone: '1'}, " + spreadOver("zone", "nodeAffinityPolicy: Ignore")), count: 2, noFit: "1 of 2"},
		{name: "spread ignores taints", cluster: objects(nodes, closedZone), pod: podOf(spreadOver("zone", "")), count: 3, noFit: "2 of 3"},
		{name: "spread honors taints", cluster: objects(nodes, closedZone), pod: podOf(spreadOver("zone", "nodeTaintsPolicy: Honor")), count: 3, on: "a b b"},
		{name: "a pinned pod sees one domain", cluster: nodes, pod: podOf(spreadOver("zone", "minDomains: 2")), count: 4, noFit: "3 of 4"},
	})
}

func TestAPodThatOthersHaveAffinityToJoinsThem(t *testing.T) {
	cluster := newTestCluster(basics(), gpuNode("a", 0, "zone=1"), gpuNode("b", 8, "zone=2"))
	workers, launcher := podOf(rule("podAffinity", "job", "zone", ""), fixture.GPUs(1)), cpuPod("1")
	for _, pod := range []*corev1.Pod{workers, launcher} {
		pod.Labels = map[string]string{"app": "job"}
	}
	result := cluster.View().Place(t.Context(), Request{PodSets: []PodSet{
		{Name: "workers", Pod: NewPod(workers), Count: 2, Min: 2}, {Name: "launcher", Pod: NewPod(launcher), Count: 2, Min: 2},
	}})
	for _, assignment := range result.Assignments {
		if assignment.Node != "b" {
			t.Errorf("the %s is on %s, and may bind there first", assignment.PodSet, assignment.Node)
		}
	}
	if !result.Fits {
		t.Error(result.Message())
	}
}
