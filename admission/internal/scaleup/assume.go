package scaleup

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// defaultPodSlots is the kubelet's default, for a shape that does not say.
const defaultPodSlots = 110

// NewNodeName names the pool's index-th node that does not exist yet. No real node can have that name.
func (p *Pool) NewNodeName(index int) string { return fmt.Sprintf("new_%s_%d", p.Name, index) }

// NewNode returns that node.
func (p *Pool) NewNode(index int, domain Domain) placement.Assumed {
	name := p.NewNodeName(index)
	key := name + "\x00" + domain.Label + "\x00" + domain.Value
	assumed, ok := p.assumed[key]
	if !ok {
		assumed = p.assume(metav1.ObjectMeta{Name: name, Labels: p.labelsOfNewNode(name, domain)}, p.Shape)
		p.assumed[key] = assumed
	}
	return assumed
}

// Booted returns a member as it will be once it has booted.
func (p *Pool) Booted(node *corev1.Node) placement.Assumed {
	assumed, ok := p.assumed[node.Name]
	if !ok {
		// Its own labels say where it is, but those that a booted node gains may be
		// missing or still changing, like a MIG state.
		labels := maps.Clone(node.Labels)
		for key, value := range p.labelsOfNewNode(node.Name, Domain{}) {
			if _, has := labels[key]; !has || strings.HasPrefix(key, "nvidia.com/") {
				labels[key] = value
			}
		}
		assumed = p.assume(metav1.ObjectMeta{Name: node.Name, Labels: labels, CreationTimestamp: node.CreationTimestamp}, p.Shape)
		p.assumed[node.Name] = assumed
	}
	return assumed
}

// Emptied returns a ready member as it would be with no job on it.
func (p *Pool) Emptied(member Member) placement.Assumed {
	return p.assume(metav1.ObjectMeta{Name: member.Node.Name, Labels: member.Node.Labels}, ShapeOf(member))
}

func (p *Pool) assume(meta metav1.ObjectMeta, shape *v1alpha1.NodeShape) placement.Assumed {
	allocatable := corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(defaultPodSlots, resource.DecimalSI)}
	maps.Copy(allocatable, shape.Allocatable)
	node := &corev1.Node{
		ObjectMeta: meta,
		Spec:       corev1.NodeSpec{Taints: shape.Taints},
		Status: corev1.NodeStatus{
			Allocatable: allocatable,
			Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
	assumed := placement.Assumed{Node: node, Slices: slicesOf(node.Name, shape)}
	for _, daemon := range p.daemons {
		if pod := daemon.Object(); Suits(pod, node) && tolerates(pod.Spec.Tolerations, node.Spec.Taints) {
			assumed.Daemons = append(assumed.Daemons, daemon)
		}
	}
	return assumed
}

// Suits reports whether the pod's selector and affinity allow the node.
func Suits(pod *corev1.Pod, node *corev1.Node) bool {
	suits, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	return suits
}

// MaySuit reports whether nothing in the pod's node selector contradicts the pool's.
func (p *Pool) MaySuit(pod *corev1.Pod) bool {
	return !labels.Conflicts(pod.Spec.NodeSelector, p.Spec.NodeSelector)
}

func tolerates(tolerations []corev1.Toleration, taints []corev1.Taint) bool {
	repels := func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }
	_, repelled := corev1helpers.FindMatchingUntoleratedTaint(klog.Background(), taints, tolerations, repels, false)
	return !repelled
}

// slicesOf publishes a shape's devices as their drivers would: a pool for each
// driver, with the counters in a slice of their own.
func slicesOf(node string, shape *v1alpha1.NodeShape) []*resourcev1.ResourceSlice {
	devices := map[string][]resourcev1.Device{}
	for _, group := range shape.Devices {
		for range group.Count {
			devices[group.Driver] = append(devices[group.Driver], deviceOf(group, len(devices[group.Driver])))
		}
	}
	counters := map[string][]resourcev1.CounterSet{}
	for _, set := range shape.CounterSets {
		counters[set.Driver] = append(counters[set.Driver], resourcev1.CounterSet{Name: set.Name, Counters: apiCounters(set.Counters)})
	}

	var published []*resourcev1.ResourceSlice
	for _, driver := range slices.Sorted(maps.Keys(devices)) {
		specs := []resourcev1.ResourceSliceSpec{{Devices: devices[driver]}}
		if len(counters[driver]) > 0 {
			specs = append(specs, resourcev1.ResourceSliceSpec{SharedCounters: counters[driver]})
		}
		for i, spec := range specs {
			spec.Driver, spec.NodeName = driver, &node
			spec.Pool = resourcev1.ResourcePool{Name: node, Generation: 1, ResourceSliceCount: int64(len(specs))}
			published = append(published, &resourcev1.ResourceSlice{
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s-%s-%d", node, driver, i)},
				Spec:       spec,
			})
		}
	}
	return published
}

func deviceOf(group v1alpha1.DeviceGroup, index int) resourcev1.Device {
	device := resourcev1.Device{
		Name:       fmt.Sprintf("device-%d", index),
		Attributes: make(map[resourcev1.QualifiedName]resourcev1.DeviceAttribute, len(group.Attributes)),
		Capacity:   group.Capacity,
	}
	if group.AllowMultipleAllocations {
		device.AllowMultipleAllocations = new(true)
	}
	for name, a := range group.Attributes {
		device.Attributes[name] = resourcev1.DeviceAttribute{IntValue: a.Int, BoolValue: a.Bool, StringValue: a.String, VersionValue: a.Version}
	}
	for _, set := range slices.Sorted(maps.Keys(group.ConsumesCounters)) {
		device.ConsumesCounters = append(device.ConsumesCounters,
			resourcev1.DeviceCounterConsumption{CounterSet: set, Counters: apiCounters(group.ConsumesCounters[set])})
	}
	return device
}

func apiCounters(amounts v1alpha1.Counters) map[string]resourcev1.Counter {
	counters := make(map[string]resourcev1.Counter, len(amounts))
	for name, amount := range amounts {
		counters[name] = resourcev1.Counter{Value: amount}
	}
	return counters
}
