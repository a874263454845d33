package engine

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/accounting"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// longestBoot is the age up to which a node that shows no GPUs is taken to be booting.
const longestBoot = time.Hour

// nodeMetering tells the meter about the nodes that have changed.
type nodeMetering struct {
	state   *state
	meter   *accounting.Meter
	changed sets.Set[string]
	known   map[string]meteredNode
	// allChanged is set when a GPUPool has, and classifier is the one that the nodes were judged by.
	allChanged bool
	classifier nodestate.Classifier
}

type meteredNode struct {
	// shown is what the node had when it last showed any GPUs, and counted is what the meter was told.
	shown, counted int64
}

func newNodeMetering(s *state, meter *accounting.Meter) *nodeMetering {
	return &nodeMetering{state: s, meter: meter, changed: sets.New[string](), known: map[string]meteredNode{}}
}

func (m *nodeMetering) observe(obj runtime.Object, exists bool) {
	switch obj := obj.(type) {
	case *corev1.Node:
		m.changed.Insert(obj.Name)
	case *resourcev1.ResourceSlice:
		if obj.Spec.NodeName != nil {
			m.changed.Insert(*obj.Spec.NodeName)
		}
	case *v1alpha1.GPUPool:
		before := m.state.observed.gpuPools[obj.Name]
		m.allChanged = m.allChanged || !exists || before == nil || !equality.Semantic.DeepEqual(before.Spec, obj.Spec)
	}
}

// ofWorker returns the name of a node that stands for all of a WorkerCluster's.
func (m *nodeMetering) ofWorker(worker string) string {
	name := "worker/" + worker
	m.meter.SetNode(name, accounting.Node{Pool: name, Free: v1alpha1.GPUIdle})
	return name
}

func (m *nodeMetering) flush() {
	if observed := m.state.observed; m.allChanged || !m.classifier.Equal(observed.classifier) {
		m.changed = m.changed.Union(sets.KeySet(observed.nodes))
		m.classifier = observed.classifier
		m.allChanged = false
	}
	for name := range m.changed {
		if node, state := m.state.observed.cluster.Node(name); node != nil {
			m.set(node, state)
		} else {
			delete(m.known, name)
			m.meter.DeleteNode(name)
		}
	}
	m.changed = sets.New[string]()
}

func (m *nodeMetering) set(node *corev1.Node, state nodestate.State) {
	before, seen := m.known[node.Name]
	age := m.state.now.Sub(node.CreationTimestamp.Time)
	pool, shape := m.poolOf(node)
	shown, failed := accounting.OfNode(node, m.state.observed.cluster.LocalSlices(node.Name))
	metered := accounting.Node{Pool: pool, MilliGPUs: shown, Failed: failed, Free: v1alpha1.GPUIdle}
	switch isNew := before.shown == 0 && age < longestBoot; {
	case state == nodestate.Starting, isNew && shown == 0 && state != nodestate.Unhealthy:
		metered.Free = v1alpha1.GPUBooting
	case state == nodestate.Unhealthy, state == nodestate.NotReady, shown == 0:
		metered.Free = v1alpha1.GPUBroken
	}
	if shown == 0 {
		shown = before.shown
		metered.MilliGPUs = shown
	}
	if shown == 0 {
		metered.MilliGPUs = accounting.OfShape(shape)
	}
	m.meter.SetNode(node.Name, metered)
	m.known[node.Name] = meteredNode{shown: shown, counted: metered.MilliGPUs}

	// Nothing told that the node had GPUs while it booted.
	if seen && before.counted == 0 && age < longestBoot {
		m.meter.Add(v1alpha1.GPUBooting, []accounting.Holding{{Node: node.Name, MilliGPUs: metered.MilliGPUs}}, age)
	}
}

// poolOf returns the first GPUPool by name that selects the node.
func (m *nodeMetering) poolOf(node *corev1.Node) (string, *v1alpha1.NodeShape) {
	for _, pool := range m.state.pools.pools {
		if scaleup.Selects(pool.Spec, node.Labels) {
			return pool.Name, pool.Shape
		}
	}
	return "", nil
}

// productOf returns the model of a node's GPUs, or "".
func (o *observed) productOf(name string) string {
	if node := o.nodes[name]; node != nil {
		return accounting.Product(node, o.cluster.LocalSlices(name))
	}
	return ""
}
