package simulate

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gpugate/gpugate/admission/internal/engine"
)

// machine is a Node and the objects that come and go with it.
type machine struct {
	node   *corev1.Node
	slices []*resourcev1.ResourceSlice
	// pods are those that are not of the trace.
	pods []*corev1.Pod

	gpus int
	// devices are the GPUs, where DRA serves them.
	devices []resourcev1.DeviceRequestAllocationResult
}

func (m *machine) objects() []runtime.Object {
	var objects []runtime.Object
	for _, slice := range m.slices {
		objects = append(objects, slice)
	}
	objects = append(objects, m.node)
	for _, pod := range m.pods {
		objects = append(objects, pod)
	}
	return objects
}

// node is a machine that has joined the cluster.
type node struct {
	*machine
	// counted is what the node adds to the timeline.
	counted Counts

	boundPods   int
	freeGPUs    int
	freeDevices []resourcev1.DeviceRequestAllocationResult
}

// nodeTable is the cluster's nodes. It tells the engine and the timeline of each change.
type nodeTable struct {
	engine   *engine.Engine
	clock    *clock
	timeline *timeline
	gpus     *gpuFinder
	byName   map[string]*node
}

func newNodeTable(e *engine.Engine, clock *clock, timeline *timeline, gpus *gpuFinder) *nodeTable {
	return &nodeTable{engine: e, clock: clock, timeline: timeline, gpus: gpus, byName: map[string]*node{}}
}

// add adds a node, or replaces one that runs none of the trace's pods.
func (t *nodeTable) add(m *machine) *node {
	if before := t.byName[m.node.Name]; before != nil {
		t.timeline.end(t.clock.now, before.counted)
	}
	n := &node{machine: m, freeGPUs: m.gpus, freeDevices: slices.Clone(m.devices)}
	if m.gpus > 0 {
		n.counted.Nodes = 1
	}
	if t.gpus.takesPods(m.node) {
		n.counted.GPUs = m.gpus
	}
	t.byName[m.node.Name] = n
	t.timeline.begin(t.clock.now, n.counted)
	for _, object := range m.objects() {
		t.engine.Set(object)
	}
	return n
}

func (t *nodeTable) remove(n *node) {
	delete(t.byName, n.node.Name)
	t.timeline.end(t.clock.now, n.counted)
	for _, object := range slices.Backward(n.objects()) {
		t.engine.Delete(object)
	}
}
