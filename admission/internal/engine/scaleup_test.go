package engine_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/autoscalers"
	"github.com/gpugate/gpugate/internal/fixture"
)

const (
	asksForNodes  = v1alpha1.ReasonScalingUp
	scaleUpFailed = v1alpha1.ReasonScaleUpFailed
	zoneKey       = corev1.LabelTopologyZone
)

func buyingFrom(pools ...string) *v1alpha1.Queue {
	return queue("default", func(s *v1alpha1.QueueSpec) {
		s.ScaleUp.Method = v1alpha1.ScaleUpPlaceholders
		s.Pools = pools
	})
}

// declare returns the pool's GPUPool with changes.
func declare(pool fixture.Pool, changes ...func(*v1alpha1.GPUPoolSpec)) *v1alpha1.GPUPool {
	object := pool.GPUPool()
	for _, change := range changes {
		change(&object.Spec)
	}
	return object
}

func noShape(spec *v1alpha1.GPUPoolSpec) { spec.Node = nil }

func selecting(key, value string) jobOption {
	return withPod("/"+key+"="+value, func(spec *corev1.PodSpec) { spec.NodeSelector = map[string]string{key: value} })
}

// join adds nodes to a pool, with the given taints.
func (w *world) join(pool fixture.Pool, name string, taintKeys ...string) {
	node := pool.NodeNamed(name)
	for _, key := range taintKeys {
		node.Taints = append(node.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
	}
	w.set(node.Objects()...)
	w.settle()
}

func TestAJobWaitsForANodeWithAnotherAgentsStartupTaint(t *testing.T) {
	for _, key := range []string{"ebs.csi.aws.com/agent-not-ready", "node.cilium.io/agent-not-ready", "example.com/listed", "example.com/of-the-nodepool"} {
		t.Run(key, func(t *testing.T) {
			first := gpuPool("first", 6)
			first.Node.Labels = map[string]string{autoscalers.LabelNodePool: "first"}
			listed := func(spec *v1alpha1.GPUPoolSpec) {
				spec.StartupTaints = []v1alpha1.StartupTaint{{Key: "example.com/listed"}}
			}
			w := newWorld(t, buyingFrom("first", "second"), declare(first, listed), declare(gpuPool("second", 6)), nodePool("first", "", "large"))
			first.Node.Labels[corev1.LabelInstanceTypeStable] = "large"
			w.submit("train", 8)
			w.expectOrder(order{"large first": 1})
			w.join(first, "new", key)
			w.expectMessage("train", "1 joined, 0 ready")
			w.expectOrder(order{})
			w.join(first, "new")
			w.expect(admitted, "train")
		})
	}
}

func TestAPoolsStartupTaintIsAnOrdinaryOneElsewhere(t *testing.T) {
	listed := func(spec *v1alpha1.GPUPoolSpec) { spec.StartupTaints = []v1alpha1.StartupTaint{{Key: "team"}} }
	w := newWorld(t, queue("default"), declare(gpuPool("h100", 6), listed))
	w.join(gpuPool("other", 6), "dedicated", "team")
	w.submit("train", 8, withPod("/tolerant", func(spec *corev1.PodSpec) {
		spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}))
	w.expect(admitted, "train")
}

func TestAShapeSurvivesTheDamageOfThePoolsLastNode(t *testing.T) {
	pool := gpuPool("h100", 6)
	pool.Node.OtherDevices = map[string]int{"compute-domain.nvidia.com": 2}
	node := pool.NodeNamed("last")
	smaller := node
	smaller.GPUs = 7
	for name, damage := range map[string]func(*world){
		"it loses its GPUs' slice": func(w *world) { w.unset(node.Slices()[0]) },
		"it loses one GPU":         func(w *world) { w.set(smaller.Slices()[0]) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, buyingFrom("h100"), declare(pool, noShape))
			w.join(pool, "last")
			damage(w)
			w.settle()
			w.unset(node.Objects()...)
			w.submit("train", 8, pods(2))
			w.expectOrder(order{"h100": 2})
		})
	}
}

func TestANodeWithAFencedGPUSpoilsNeitherTheShapeNorTheCount(t *testing.T) {
	pool := gpuPool("h100", 6)
	w := newWorld(t, buyingFrom("h100"), declare(pool, noShape))
	w.join(pool, "whole")
	w.submit("train", 8, pods(4))
	w.expectOrder(order{"h100": 3})
	for _, name := range []string{"fenced-1", "fenced-2"} {
		node := pool.NodeNamed(name)
		node.GPUs = 7
		object := node.Node()
		object.Annotations = map[string]string{}
		reportLost(7)(object)
		markFenced(object)
		w.set(node.Slices()[0], object)
	}
	w.expectOrder(order{"h100": 3})
	w.expect(asksForNodes, "train")
	equal(t, "the pool's condition", w.engine.Report().Pools[0].Status.Conditions[0].Reason, v1alpha1.ReasonLearned)
}

func TestADeclaredShapeGainsWhatWasLearned(t *testing.T) {
	pool := gpuPool("h100", 6)
	declared := declare(pool)
	pool.Node.Labels = map[string]string{"network": "fast"}
	template := fixture.GPUTemplate(8)
	if err := json.Unmarshal([]byte(`{"selectors": [{"cel": {"expression": "device.attributes['gpu.nvidia.com'].architecture == 'Hopper'"}}]}`),
		template.Spec.Spec.Devices.Requests[0].Exactly); err != nil {
		t.Fatal(err)
	}
	w := newWorld(t, buyingFrom("h100"), declared, template)
	w.join(pool, "gone")
	w.loseNode("gone")
	w.submit("train", 8, pods(2), selecting("network", "fast"))
	w.expectOrder(order{"h100": 2})
}

func TestAJobAndItsQueueNameARefusalOfPlaceholders(t *testing.T) {
	w := newWorld(t, buyingFrom("h100"), declare(gpuPool("h100", 6)))
	w.submit("train", 8)
	w.settle()
	w.engine.SetUnsent(scaleup.PoolKey("h100"), "the image is not from our registry")
	w.expect(scaleUpFailed, "train")
	w.expectMessage("train", "no node can be asked for, because the API server refuses gpugate's placeholders: the image is not")
	canScaleUp := func() string {
		return meta.FindStatusCondition(w.status("default").Conditions, v1alpha1.ConditionCanScaleUp).Reason
	}
	equal(t, "the queue's condition", canScaleUp(), v1alpha1.ReasonPlaceholdersRefused)

	w.engine.SetUnsent(scaleup.PoolKey("h100"), "")
	w.expect(asksForNodes, "train")
	equal(t, "the queue's condition", canScaleUp(), v1alpha1.ReasonAsConfigured)
}

func TestAFullDomainMovesAGangToTheNext(t *testing.T) {
	zonal := func(spec *v1alpha1.GPUPoolSpec) { spec.Domains = map[string][]string{zoneKey: {"a", "b"}} }
	for name, limit := range map[string]func(*world){
		"by maxNodesPerDomain": func(w *world) {
			w.set(declare(gpuPool("h100", 6), zonal, func(spec *v1alpha1.GPUPoolSpec) { spec.MaxNodesPerDomain = new(int32(3)) }))
		},
		"by the autoscaler's status": func(w *world) {
			w.set(statusOf(autoscalers.NodeGroup{Name: "eks-h100-a-4f2c", Max: 3}, autoscalers.NodeGroup{Name: "eks-h100-b-91d0", Max: 3}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, buyingFrom("h100"), declare(gpuPool("h100", 6), zonal))
			limit(w)
			for _, job := range []string{"one", "two"} {
				w.submit(job, 8, pods(2), annotated(v1alpha1.AnnotationRequireSame, zoneKey))
			}
			w.expectOrder(order{"h100 a": 2, "h100 b": 2})
		})
	}
}

func TestALearnedPlaceIsNotAssumedForNewNodes(t *testing.T) {
	const clique = "nvidia.com/gpu.clique"
	pool := gpuPool("h100", 6)
	pool.Node.Labels = map[string]string{zoneKey: "a", clique: "rack-1", "example.com/leaf": "7"}
	tests := []struct {
		name   string
		option jobOption
		want   order
		says   string
	}{
		{"the learned zone is asked for", selecting(zoneKey, "a"), order{"h100 a": 1}, "in a"},
		{"another zone", selecting(zoneKey, "b"), order{}, "list them in its spec.domains"},
		{"one clique", annotated(v1alpha1.AnnotationRequireSame, clique), order{}, "a GPUPool with the label in spec.node.labels"},
		{"a label of any name", annotated(v1alpha1.AnnotationRequireSame, "example.com/leaf"), order{}, "spec.domains"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld(t, buyingFrom("h100"), declare(pool, noShape))
			w.join(pool, "old")
			w.submit("train", 8, pods(2), test.option)
			w.expectOrder(test.want)
			w.expectMessage("train", test.says)
		})
	}
}

func TestPlaceholdersStaySmallAndTheSameWhileOtherNodesComeAndGo(t *testing.T) {
	pool := gpuPool("h100", 400)
	w := newWorld(t, buyingFrom("h100"), declare(pool))
	name := func(i int) string { return fmt.Sprintf("ip-10-0-0-%d.us-west-2.compute.internal", i) }
	for i := range 60 {
		w.set(pool.NodeNamed(name(i)).Objects()...)
	}
	for i := 60; i < 70; i++ {
		w.join(pool, name(i), "broken")
	}
	w.pass(time.Minute)
	w.submit("running", 8, pods(60))
	w.expect(admitted, "running")
	w.submit("train", 8, pods(32))
	w.expectOrder(order{"h100": 32})
	if encoded, _ := json.Marshal(w.placeholders()[0]); len(encoded) > 3500 {
		t.Errorf("a placeholder has %d bytes: %s", len(encoded), encoded)
	}

	before := w.signals
	for i := 60; i < 70; i++ {
		w.loseNode(name(i))
		w.settle()
	}
	w.join(pool, "new", fixture.StartupTaint.Key, "node.cilium.io/agent-not-ready")
	w.join(gpuPool("other", 1), "elsewhere")
	equal(t, "changes of the signal", w.signals-before, 0)
	w.expectOrder(order{"h100": 31})
}

func TestPlaceholdersStayWhileNodesOfUnqueuedPodsComeAndGo(t *testing.T) {
	for _, autoscaler := range []v1alpha1.Autoscaler{v1alpha1.ClusterAutoscaler, v1alpha1.Karpenter} {
		t.Run(string(autoscaler), func(t *testing.T) {
			pool := gpuPool("h100", 400)
			w := newWorld(t, buyingFrom("h100"), declare(pool, func(spec *v1alpha1.GPUPoolSpec) { spec.Autoscaler = autoscaler }))
			w.submit("train", 8, pods(2), withPod("/cpu", func(spec *corev1.PodSpec) {
				spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}
			}))
			stored := w.placeholders()[0]
			var renewals int
			follow := func() {
				wanted := w.placeholders()[0]
				amended := w.standing[scaleup.PoolKey("h100")].Excluded.Amend(stored)
				if amended == nil || amended.Name != wanted.Name {
					renewals++
					amended = wanted
				}
				stored = amended
			}
			name := func(i int) string { return fmt.Sprint("serving-", i) }
			for i := range 50 {
				w.occupyAll(name(i))
				w.join(pool, name(i))
				if i > 0 {
					w.loseNode(name(i - 1))
				}
				follow()
				equal(t, "the node that the stored placeholder fits on", w.nodeFor(stored, nil), "")
				w.expectOrder(order{"h100": 2})
			}
			equal(t, "renewals, which drop the names of nodes that have gone", renewals, 1)

			w.unset(fixture.Pod("outsider-on-" + name(49)))
			follow()
			equal(t, "the node that the stored placeholder fits on", w.nodeFor(stored, nil), name(49))
		})
	}
}

func TestAJobShowsTheAutoscalersReasonAtOnce(t *testing.T) {
	w := newWorld(t, buyingFrom("h100"), declare(gpuPool("h100", 6)))
	w.submit("train", 8)
	w.autoscalerSays("h100", "NotTriggerScaleUp", "pod didn't trigger scale-up: 1 max node group size reached")
	w.pass(2 * time.Second)
	w.expectMessage("train", "the autoscaler said: pod didn't trigger scale-up: 1 max node group size reached")
	w.set(statusOf(autoscalers.NodeGroup{Name: "MachineSet/default/h100", Max: 6, Backoff: "OutOfResource"}))
	w.pass(2 * time.Second)
	w.expectMessage("train", "node group MachineSet/default/h100 is in backoff (OutOfResource)")
	w.expectOrder(order{"h100": 1})
}

func TestTheAutoscalersStatusMovesAJobOnAtOnce(t *testing.T) {
	w := newWorld(t, buyingFrom("h100", "h100-spot"), declare(gpuPool("h100", 6)), declare(gpuPool("h100-spot", 6)))
	w.submit("train", 8, pods(2))
	w.expectOrder(order{"h100": 2})
	w.set(statusOf(autoscalers.NodeGroup{Name: "aks-h100-1-vmss", Max: 6, Backoff: "OutOfResource"}, autoscalers.NodeGroup{Name: "aks-h100-spot-1-vmss", Max: 6}))
	w.expectOrder(order{"h100-spot": 2})
}

func TestAGangBeyondTheAutoscalersMaximumBuysNothing(t *testing.T) {
	unbounded := func(spec *v1alpha1.GPUPoolSpec) { spec.MaxNodes = nil }
	w := newWorld(t, buyingFrom("h100"), declare(gpuPool("h100", 6), unbounded), statusOf(autoscalers.NodeGroup{Name: "h100", Max: 2}))
	w.submit("train", 8, pods(3))
	w.expectOrder(order{})
	w.expectMessage("train", "the autoscaler's maximum of 2 for node group h100 leaves room for 2")
}

func TestSpareNodesAreKeptAndReplaced(t *testing.T) {
	pool := gpuPool("h100", 4)
	w := newWorld(t, buyingFrom("h100"), declare(pool, func(spec *v1alpha1.GPUPoolSpec) { spec.SpareNodes = 2 }))
	w.expectOrder(order{"h100": 2})
	w.join(pool, "a", fixture.StartupTaint.Key)
	w.expectOrder(order{"h100": 1})
	w.join(pool, "a")
	w.join(pool, "b")
	w.expectOrder(order{})
	equal(t, "placeholders that keep the nodes", len(w.placeholders()), 2)

	w.submit("small", 1)
	w.expect(admitted, "small")
	w.expectOrder(order{"h100": 1})
	w.occupyAll("b")
	w.expectOrder(order{"h100": 2})

	// Jobs come first where maxNodes does not allow for both.
	w.unset(fixture.Pod("outsider-on-b"))
	w.pass(time.Minute)
	w.submit("train", 8, pods(3))
	w.expectMessage("train", "asked for 2 nodes")
	w.expectOrder(order{"h100": 2})
}

func TestNoSpareNodeIsBoughtBesideOneThatNeverWorked(t *testing.T) {
	pool := gpuPool("h100", 6)
	w := newWorld(t, buyingFrom("h100"), declare(pool, func(spec *v1alpha1.GPUPoolSpec) { spec.SpareNodes = 1 }))
	w.join(pool, "a")
	w.changeHealth("a", taintUnhealthy)
	w.expectOrder(order{"h100": 1})
	w.restart()
	w.expectOrder(order{"h100": 1})

	w.join(pool, "b", fixture.StartupTaint.Key)
	w.pass(time.Hour)
	w.expectOrder(order{})
	w.changeHealth("b", taintUnhealthy, func(n *corev1.Node) { n.Spec.Taints = append(n.Spec.Taints, fixture.StartupTaint) })
	w.expectOrder(order{})
	w.restart()
	w.expectOrder(order{})

	w.unset(pool.NodeNamed("b").Node())
	w.expectOrder(order{"h100": 1})
}

func TestNoSpareNodeIsBoughtWhileThePoolCoolsDown(t *testing.T) {
	w := newWorld(t, buyingFrom("h100"), declare(gpuPool("h100", 6), func(spec *v1alpha1.GPUPoolSpec) { spec.SpareNodes = 1 }))
	w.submit("train", 8)
	w.expectOrder(order{"h100": 2})
	for range 3600 {
		if len(w.ticket("train").Status.ScaleUp.Failures) == 0 {
			w.pass(time.Second)
		}
	}
	w.expectOrder(order{})
	w.deleteJob("train")
	w.pass(time.Hour)
	w.expectOrder(order{"h100": 1})
}

func TestAGangLendsItsOlderNodeWhileOthersBoot(t *testing.T) {
	tests := []struct {
		name     string
		maxNodes int
		waited   time.Duration
		small    string
		want     order
	}{
		{"and buys a replacement", 6, 0, admitted, order{"h100": 1}},
		{"not if the pool is full", 2, 0, noFit, order{}},
		{"not late in its attempt", 6, 7 * time.Minute, asksForNodes, order{"h100": 1}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			pool := gpuPool("h100", test.maxNodes)
			w := newWorld(t, buyingFrom("h100"), declare(pool))
			w.join(pool, "old")
			w.pass(time.Minute)
			w.submit("gang", 8, pods(2))
			w.settle()
			w.join(pool, "new", fixture.StartupTaint.Key)
			w.pass(test.waited)
			w.submit("small", 1)
			w.expect(test.small, "small")
			w.expectOrder(test.want)
		})
	}
}

func TestAStreamOfSmallJobsNeitherStarvesAGangNorMakesItBuyAgain(t *testing.T) {
	w := newWorld(t, buyingFrom("h100"))
	pool := w.addPool("h100", 50)
	w.join(pool.Pool, "old")
	w.pass(time.Minute)
	w.submit("gang", 8, pods(3))
	for i := range 8 {
		w.pass(30 * time.Second)
		if i >= 2 {
			w.edit(fmt.Sprint("small-", i-2), finished)
		}
		w.submit(fmt.Sprint("small-", i), 1)
	}
	w.expect(admitted, "gang")
	equal(t, "nodes bought", pool.bought, 3)
}

func TestAQueueWithNoOrderOfPoolsBuysTheFewestGPUs(t *testing.T) {
	small := gpuPool("small", 6)
	small.Node.GPUs = 1
	w := newWorld(t, buyingFrom(), declare(gpuPool("large", 6)), declare(small))
	w.submit("notebook", 1)
	w.expectOrder(order{"small": 1})
}
