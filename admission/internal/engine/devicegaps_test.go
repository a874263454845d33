package engine_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

func (w *world) dropSlices(node string) { w.unset(fixture.Node{Name: node, GPUs: 8}.Slices()[0]) }

// busyAndIdle has a job of low priority on each of the busy nodes, and a node named idle whose slices have just gone.
func busyAndIdle(t *testing.T, busy ...string) *world {
	w := newWorld(t, queue("default", withinQueue))
	for _, name := range busy {
		w.addNodes(8, nil, name)
		w.submit("on-"+name, 8)
		w.expect(admitted, "on-"+name)
	}
	w.addNodes(8, nil, "idle")
	w.pass(time.Hour)
	w.dropSlices("idle")
	return w
}

func TestAShortGapInANodesDevicesEvictsNothing(t *testing.T) {
	w := busyAndIdle(t, "a")
	w.submit("urgent", 8, priority(10))
	w.submit("later", 8)
	w.pass(31 * time.Second)
	w.expect(v1alpha1.ReasonWaitingForNodes, "urgent")
	w.expectMessage("urgent", "node idle has just stopped offering its devices")

	w.addNodes(8, nil, "idle")
	w.expect(admitted, "urgent", "on-a")
	equal(t, "nodes", w.nodesOf("urgent"), []string{"idle"})
	equal(t, "evictions", w.evictions(), 0)
}

func TestDevicesThatStayAwayAreGivenUpOn(t *testing.T) {
	w := busyAndIdle(t, "a")
	w.submit("urgent", 8, priority(10))
	w.pass(time.Minute - time.Second)
	equal(t, "evictions", w.evictions(), 0)
	w.pass(time.Second)
	w.expect(admitted, "urgent")
	equal(t, "nodes", w.nodesOf("urgent"), []string{"a"})
}

func TestAGangEvictsOnlyForWhatTheGapCannotGive(t *testing.T) {
	w := busyAndIdle(t, "a", "b")
	w.submit("urgent", 8, pods(2), priority(10))
	w.pass(31 * time.Second)
	w.addNodes(8, nil, "idle")
	w.expect(admitted, "urgent")
	equal(t, "evictions", w.evictions(), 1)
}

func TestAGapOnABusyNodeDelaysNoEviction(t *testing.T) {
	w := newWorld(t, queue("default", withinQueue))
	w.addNodes(8, nil, "a")
	w.submit("low", 8)
	w.expect(admitted, "low")
	w.addNodes(8, nil, "b")
	w.submit("high", 4, priority(20))
	w.expect(admitted, "high")
	w.dropSlices("b")
	w.submit("urgent", 8, priority(10))
	w.expect(admitted, "urgent", "high")
}

func TestAShortGapInANodesDevicesBuysNothing(t *testing.T) {
	for podCount, want := range map[int]int{1: 0, 3: 2} {
		w := newWorld(t, fixture.Queue("default"))
		pool := w.addPool("h100", 8)
		idle := pool.NodeNamed("idle")
		w.set(idle.Objects()...)
		w.pass(time.Hour)
		w.dropSlices("idle")
		w.submit("job", 8, pods(podCount))
		w.pass(31 * time.Second)
		w.set(idle.Objects()...)
		w.pass(10 * time.Minute)
		w.expect(admitted, "job")
		equal(t, "nodes bought", pool.bought, want)
	}
}

func TestADevicePluginThatRestartsIsWaitedFor(t *testing.T) {
	w := newWorld(t, fixture.Queue("default"))
	node := fixture.Node{Name: "idle", GPUs: 8, DevicePlugin: true}.Node()
	w.set(node)
	w.pass(time.Hour)
	node.Status.Allocatable[fixture.GPUResource] = *amount(0)
	w.set(node)
	w.submit("job", 8, withPod("/plugin", func(spec *corev1.PodSpec) {
		gpus := corev1.ResourceList{fixture.GPUResource: *amount(8)}
		spec.ResourceClaims = nil
		spec.Containers[0].Resources = corev1.ResourceRequirements{Requests: gpus, Limits: gpus}
	}))
	w.pass(31 * time.Second)
	w.expect(v1alpha1.ReasonWaitingForNodes, "job")
	equal(t, "signals to the autoscaler", w.signals, 0)
	w.pass(time.Minute)
	w.expect(v1alpha1.ReasonScalingUp, "job")
}

func TestASpareNodeIsNotReplacedForAShortGap(t *testing.T) {
	pool := gpuPool("h100", 4)
	w := newWorld(t, buyingFrom("h100"), declare(pool, func(spec *v1alpha1.GPUPoolSpec) { spec.SpareNodes = 1 }))
	w.join(pool, "a")
	w.pass(time.Hour)
	w.dropSlices("a")
	w.pass(31 * time.Second)
	w.expectOrder(order{})
	w.pass(time.Minute)
	w.expectOrder(order{"h100": 1})
}

func TestAGapBetweenAdmissionAndReleaseCostsNothing(t *testing.T) {
	w := newWorld(t, buyingFrom("h100"))
	pool := w.addPool("h100", 4)
	w.join(pool.Pool, "a")
	w.pass(time.Hour)
	w.submit("job", 8, func(j *modelJob) { j.podLimit = new(0) })
	w.expect(admitted, "job")
	w.dropSlices("a")
	w.edit("job", func(j *modelJob) { j.podLimit = nil })
	w.pass(31 * time.Second)
	w.join(pool.Pool, "a")
	w.pass(10 * time.Minute)
	equal(t, "nodes", w.nodesOf("job"), []string{"a"})
	equal(t, "evictions and nodes bought", []int{w.evictions(), pool.bought}, []int{0, 0})
}
