package engine_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/autoscalers"
	"github.com/gpugate/gpugate/internal/fixture"
)

// karpentersPool returns a pool as its nodes are, and its GPUPool, which does not declare their instance type.
func karpentersPool(name string, changes ...func(*v1alpha1.GPUPoolSpec)) (fixture.Pool, *v1alpha1.GPUPool) {
	pool := gpuPool(name, 6)
	object := declare(pool, changes...)
	pool.Node.Labels = map[string]string{autoscalers.LabelNodePool: name, corev1.LabelInstanceTypeStable: "large"}
	return pool, object
}

func TestKarpenterBuysOneNodeBesidePartlyBusyOnes(t *testing.T) {
	pool, object := karpentersPool("h100")
	w := newWorld(t, buyingFrom("h100"), object)
	for _, name := range []string{"a", "b", "c"} {
		w.join(pool, name)
	}
	w.submit("running", 6, pods(3))
	w.expect(admitted, "running")
	w.submit("train", 2, pods(7))
	w.expectOrder(order{"large h100": 1})
}

func TestTheFormOfAPlaceholderFollowsTheAutoscaler(t *testing.T) {
	for set, wantRequired := range map[v1alpha1.Autoscaler]bool{"": false, v1alpha1.ClusterAutoscaler: true} {
		pool, object := karpentersPool("h100", func(spec *v1alpha1.GPUPoolSpec) { spec.Autoscaler = set })
		w := newWorld(t, buyingFrom("h100"), object)
		w.join(pool, "broken", "repair")
		w.pass(time.Minute)
		w.submit("train", 8)
		affinity := w.placeholders()[0].Spec.Affinity.NodeAffinity
		equal(t, "the node is excluded by a requirement", affinity.RequiredDuringSchedulingIgnoredDuringExecution != nil, wantRequired)
		equal(t, "the node is excluded by a preference", len(affinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0, !wantRequired)
	}
}

func TestAPoolBuysTheInstanceTypeOfItsShapeOrSaysWhatToDeclare(t *testing.T) {
	pool, object := karpentersPool("h100")
	w := newWorld(t, buyingFrom("h100"), object, nodePool("h100", "", "small, large"))
	w.submit("train", 8, pods(3))
	w.expectOrder(order{})
	w.expectMessage("train", "declare node.kubernetes.io/instance-type in the GPUPool's spec.node.labels")
	w.set(pool.GPUPool())
	w.expectOrder(order{"large h100": 3})
}

func TestAPoolWithNoShapeBuysOneNodeToLearnFrom(t *testing.T) {
	pool, object := karpentersPool("h100", noShape)
	w := newWorld(t, buyingFrom(), object, nodePool("h100", "", "large"))
	w.submit("train", 8, pods(3))
	w.submit("behind", 8)
	w.expectOrder(order{"large h100": 1})
	w.join(pool, "first", fixture.StartupTaint.Key)
	w.expectOrder(order{})
	w.deleteJob("behind")
	w.join(pool, "first")
	w.expectOrder(order{"large h100": 2})
}

func TestAGangBeyondANodePoolsLimitsBuysNothing(t *testing.T) {
	for _, limits := range []string{"nodes: 2", "cpu: 128"} {
		_, object := karpentersPool("h100")
		w := newWorld(t, buyingFrom("h100"), object, nodePool("h100", limits, "large"))
		w.submit("train", 8, pods(3))
		w.expectOrder(order{})
		w.expectMessage("train", "would need 3 more nodes, and spec.limits of NodePool h100 leaves room for 2")
		w.submit("smaller", 8, pods(2))
		w.expectOrder(order{"large h100": 2})
	}
}

func TestAJobWithNoGPUPoolHeedsANodePoolsLimits(t *testing.T) {
	w := newWorld(t, buyingFrom(), nodePool("h100", "cpu: 128", "large"))
	w.submit("train", 8, pods(3), withCPU(60_000))
	w.expectOrder(order{})
	w.expectMessage("train", "spec.limits of NodePool h100 leaves room for 2 of the 3 pods")
}

func TestKarpentersRefusalMovesAJobWithinAMinute(t *testing.T) {
	declared := func(*v1alpha1.GPUPoolSpec) {}
	tests := []struct {
		name           string
		spot, onDemand func(*v1alpha1.GPUPoolSpec)
		want           int
	}{
		{"both shapes are known", declared, declared, 2},
		{"only the first is", declared, noShape, 1},
		{"neither is", noShape, noShape, 1},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			_, spot := karpentersPool("spot", test.spot)
			_, onDemand := karpentersPool("on-demand", test.onDemand)
			w := newWorld(t, buyingFrom("spot", "on-demand"), spot, onDemand, nodePool("spot", "", "large"), nodePool("on-demand", "", "large"))
			w.submit("train", 8, pods(2))
			w.autoscalerSays("spot", "FailedScheduling", "Failed to schedule pod, incompatible requirements, key pool, pool In [spot] not in pool In [on-demand]; "+
				"did not tolerate taint (taint=team:NoSchedule); no instance type has the required offering; node limits have been exhausted for nodepool (NodePool=cpu)")
			w.pass(2 * time.Second)
			w.expectMessage("train", "the autoscaler said: no instance type has the required offering")
			w.pass(30 * time.Second)
			w.expectOrder(order{"large on-demand": test.want})
			// The first pool's back-off ends while the second's nodes boot.
			w.pass(5 * time.Minute)
			w.expectOrder(order{"large on-demand": test.want})
		})
	}
}

func TestKarpentersNodeIsKeptUntilItsPodBinds(t *testing.T) {
	pool, object := karpentersPool("h100")
	w := newWorld(t, buyingFrom("h100"), object)
	w.join(pool, "slow")
	w.stuck["slow"] = true
	w.submit("train", 8)
	w.expect(admitted, "train")
	w.pass(6 * time.Second)
	kept := w.placeholders()
	equal(t, "placeholders", len(kept), 1)
	equal(t, "the node that it fits on", w.nodeFor(kept[0], nil), "slow")

	w.stuck["slow"] = false
	w.pass(6 * time.Second)
	equal(t, "placeholders once it has bound", len(w.placeholders()), 0)
}
