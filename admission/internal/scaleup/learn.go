package scaleup

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// ShapeOf returns what a new node like this one would offer.
func ShapeOf(member Member) *v1alpha1.NodeShape {
	node := member.Node
	shape := &v1alpha1.NodeShape{Labels: labelsOfShape(node), Allocatable: corev1.ResourceList{}}
	for _, taint := range node.Spec.Taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !strings.HasPrefix(taint.Key, "node.kubernetes.io/") {
			shape.Taints = append(shape.Taints, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
		}
	}
	for name, quantity := range node.Status.Allocatable {
		if !quantity.IsZero() {
			shape.Allocatable[name] = quantity
		}
	}

	aliases := map[string]string{}
	for _, slice := range member.Slices {
		driver := slice.Spec.Driver
		for _, set := range slice.Spec.SharedCounters {
			shape.CounterSets = append(shape.CounterSets, v1alpha1.DriverCounterSet{Driver: driver, Name: set.Name, Counters: countersOf(set.Counters)})
		}
		for i := range slice.Spec.Devices {
			group := groupOf(driver, &slice.Spec.Devices[i], aliases)
			if last := len(shape.Devices) - 1; last >= 0 && sameDevice(shape.Devices[last], group) {
				shape.Devices[last].Count++
			} else {
				shape.Devices = append(shape.Devices, group)
			}
		}
	}
	return shape
}

func groupOf(driver string, device *resourcev1.Device, aliases map[string]string) v1alpha1.DeviceGroup {
	group := v1alpha1.DeviceGroup{
		Driver:                   driver,
		Count:                    1,
		Attributes:               map[resourcev1.QualifiedName]v1alpha1.DeviceAttribute{},
		Capacity:                 device.Capacity,
		AllowMultipleAllocations: device.AllowMultipleAllocations != nil && *device.AllowMultipleAllocations,
	}
	for _, name := range slices.Sorted(maps.Keys(device.Attributes)) {
		from := device.Attributes[name]
		attribute := v1alpha1.DeviceAttribute{Int: from.IntValue, Bool: from.BoolValue, String: from.StringValue, Version: from.VersionValue}
		if attribute == (v1alpha1.DeviceAttribute{}) {
			continue
		}
		// No new node has these UUIDs, but constraints still need to see which are equal.
		if attribute.String != nil && strings.HasSuffix(strings.ToLower(string(name)), "uuid") {
			alias, ok := aliases[*attribute.String]
			if !ok {
				alias = fmt.Sprintf("unknown-%d", len(aliases))
				aliases[*attribute.String] = alias
			}
			attribute.String = &alias
		}
		group.Attributes[name] = attribute
	}
	for _, consumed := range device.ConsumesCounters {
		if group.ConsumesCounters == nil {
			group.ConsumesCounters = map[string]v1alpha1.Counters{}
		}
		group.ConsumesCounters[consumed.CounterSet] = countersOf(consumed.Counters)
	}
	return group
}

func sameDevice(a, b v1alpha1.DeviceGroup) bool {
	a.Count = b.Count
	return equality.Semantic.DeepEqual(a, b)
}

func countersOf(counters map[string]resourcev1.Counter) v1alpha1.Counters {
	amounts := make(v1alpha1.Counters, len(counters))
	for name, counter := range counters {
		amounts[name] = counter.Value
	}
	return amounts
}

// shape keeps the labels and taints that all nodes of the kind share.
func (k kindOfNode) shape() *v1alpha1.NodeShape {
	shape := ShapeOf(*k[0])
	compared := sets.New(k[0].labelsHash)
	for _, member := range k[1:] {
		if !compared.Has(member.labelsHash) {
			compared.Insert(member.labelsHash)
			maps.DeleteFunc(shape.Labels, func(key, value string) bool {
				other, ok := member.Node.Labels[key]
				return !ok || other != value
			})
		}
		shape.Taints = slices.DeleteFunc(shape.Taints, func(taint corev1.Taint) bool {
			return !slices.ContainsFunc(member.Node.Spec.Taints, func(other corev1.Taint) bool { return taint.MatchTaint(&other) })
		})
	}
	return shape
}

// learn returns the shape of the first kind that is like the declared shape, or else of the
// first of all, or else the remembered one.
func learn(kinds []kindOfNode, declared, remembered *v1alpha1.NodeShape) *v1alpha1.NodeShape {
	var first *v1alpha1.NodeShape
	for _, kind := range kinds {
		if kind.hasLostDevices(remembered) {
			continue
		}
		shape := kind.shape()
		if declared == nil {
			return shape
		}
		if _, alike := complete(declared, shape); alike {
			return shape
		}
		first = cmp.Or(first, shape)
	}
	// An earlier version may have learned from a node that had lost its GPUs.
	if first == nil && remembered != nil && !inventoryOfShape(remembered).lacksGPUs(remembered.Labels) {
		return remembered
	}
	return first
}

// labelsOfShape leaves out the labels that belong to one node or rack.
func labelsOfShape(node *corev1.Node) map[string]string {
	shared := map[string]string{}
	for key, value := range node.Labels {
		if !isOfOnePlace(key) && value != node.Name {
			shared[key] = value
		}
	}
	return shared
}
