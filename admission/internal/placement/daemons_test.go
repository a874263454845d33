package placement

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/internal/fixture"
)

// daemonSet returns the DaemonSet "agent", with this YAML over its pods' spec.
func daemonSet(cpus, spec string) *appsv1.DaemonSet {
	set := edit(&appsv1.DaemonSet{}, "metadata: {name: agent}")
	set.Spec.Template.Spec = podOf(spec, fixture.Limit(corev1.ResourceCPU, cpus)).Spec
	return set
}

func landed(node, cpus string) *corev1.Pod {
	return edit(bound("agent-"+node, node, cpuPod(cpus)), "metadata: {ownerReferences: [{kind: DaemonSet, name: agent, controller: true}]}")
}

func TestDaemonSetPodsThatHaveYetToLandAreLoad(t *testing.T) {
	a, b, agent, pod := gpuNode("a", 0), gpuNode("b", 0), daemonSet("8", ""), cpuPod("30")
	tainted := func(key string) fixture.Node {
		return taintedNode("a", corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
	}
	tolerant := podOf("tolerations: [{operator: Exists}]", fixture.Limit(corev1.ResourceCPU, "30"))
	const port = "containers: [{name: c, ports: [{hostPort: 80}]}]"
	runPlaceCases(t, []placeCase{
		{name: "one pod on each node", cluster: objects(a, b, agent), pod: pod, count: 2, on: "a b"},
		{name: "once the startup taint lifts", cluster: objects(agent, taintedNode("a", fixture.StartupTaint), taintedNode("b", fixture.StartupTaint)),
			pod: pod, count: 2, on: "a b", request: func(r *Request) { r.UpTo = Starting }},
		{name: "a pod that has landed counts once", cluster: objects(a, agent, landed("a", "8")), pod: cpuPod("56"), on: "a"},
		{name: "a node that it does not select", cluster: objects(a, daemonSet("8", "nodeSelector: {pool: other}")), pod: pod, count: 2, on: "a a"},
		{name: "a taint that it does not tolerate", cluster: objects(tainted("team"), agent), pod: tolerant, count: 2, on: "a a"},
		{name: "a taint that every DaemonSet tolerates", cluster: objects(tainted(corev1.TaintNodeDiskPressure), agent), pod: tolerant, count: 2, noFit: "1 of 2"},
		{name: "one that cannot land takes nothing", cluster: objects(a, agent, bound("x", "a", cpuPod("60"))), pod: cpuPod("4"), on: "a"},
		{name: "one that is being deleted", cluster: objects(a, edit(agent.DeepCopy(), "metadata: {deletionTimestamp: '2020-01-01T00:00:00Z'}")), pod: pod, count: 2, on: "a a"},
		{name: "its host port", cluster: objects(a, daemonSet("0", port)), pod: podOf(port), noFit: "host port 80"},
	})
}

func TestDaemonSetChanges(t *testing.T) {
	c := newTestCluster(gpuNode("a", 0))
	for _, step := range []struct {
		name           string
		change         func() bool
		changed, freed bool
		fits           string
	}{
		{"it appears", func() bool { return c.Set(daemonSet("8", "")) }, true, false, "a"},
		{"its image changes", func() bool {
			return c.Set(with(daemonSet("8", ""), func(s **appsv1.DaemonSet) { (*s).Spec.Template.Spec.Containers[0].Image = "newer" }))
		}, false, false, "a"},
		{"its pod lands", func() bool { return set(c, landed("a", "8")) }, true, false, "a"},
		{"its pod goes", func() bool { return c.Delete(landed("a", "8")) }, true, true, "a"},
		{"it goes", func() bool { return c.Delete(daemonSet("8", "")) }, true, true, "a a"},
	} {
		before := c.Freed()
		changed := step.change()
		if freed := c.Freed() > before; changed != step.changed || freed != step.freed {
			t.Errorf("%s: changed %t, freed %t", step.name, changed, freed)
		}
		wantFits(t, c.View(), cpuPod("30"), step.fits)
	}
}
