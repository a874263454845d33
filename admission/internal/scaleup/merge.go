package scaleup

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// merge trusts the declared shape, and completes it with the learned one. From a node of
// another kind it takes only the devices of drivers that are not declared, such as network
// adapters. It takes no taints, since a stray one on the last node would stop the pool for good.
func merge(declared, learned *v1alpha1.NodeShape) *v1alpha1.NodeShape {
	if declared == nil {
		return learned
	}
	if learned == nil {
		return declared
	}
	shape := declared.DeepCopy()
	devices, alike := complete(declared, learned)
	if alike {
		shape.Labels = overlay(learned.Labels, declared.Labels)
		shape.Allocatable = overlay(learned.Allocatable, declared.Allocatable)
		shape.Devices = devices
	}
	for _, group := range learned.Devices {
		if !hasDriver(declared, group.Driver) {
			shape.Devices = append(shape.Devices, group)
		}
	}
	for _, set := range learned.CounterSets {
		isDeclared := slices.ContainsFunc(declared.CounterSets, func(d v1alpha1.DriverCounterSet) bool { return d.Driver == set.Driver && d.Name == set.Name })
		if !hasDriver(declared, set.Driver) || alike && !isDeclared {
			shape.CounterSets = append(shape.CounterSets, set)
		}
	}
	return shape
}

// complete returns the declared devices with all that was learned of them. It reports
// false if the shapes differ in their instance type or their accelerators.
func complete(declared, learned *v1alpha1.NodeShape) (devices []v1alpha1.DeviceGroup, alike bool) {
	if a, b := declared.Labels[corev1.LabelInstanceTypeStable], learned.Labels[corev1.LabelInstanceTypeStable]; a != "" && b != "" && a != b {
		return nil, false
	}
	for name, quantity := range declared.Allocatable {
		if quota.IsAccelerator(name) && !quantity.Equal(learned.Allocatable[name]) {
			return nil, false
		}
	}
	unmatched := slices.Clone(declared.Devices)
	for _, group := range learned.Devices {
		if !hasDriver(declared, group.Driver) {
			continue
		}
		i := slices.IndexFunc(unmatched, func(d v1alpha1.DeviceGroup) bool { return d.Count >= group.Count && describes(d, group) })
		if i < 0 {
			return nil, false
		}
		d := &unmatched[i]
		d.Count -= group.Count
		group.Attributes = overlay(unqualified(group.Attributes, d.Driver), unqualified(d.Attributes, d.Driver))
		group.Capacity = overlay(unqualified(group.Capacity, d.Driver), unqualified(d.Capacity, d.Driver))
		group.ConsumesCounters = overlay(group.ConsumesCounters, d.ConsumesCounters)
		group.AllowMultipleAllocations = group.AllowMultipleAllocations || d.AllowMultipleAllocations
		devices = append(devices, group)
	}
	return devices, !slices.ContainsFunc(unmatched, func(d v1alpha1.DeviceGroup) bool { return d.Count > 0 })
}

// describes reports whether nothing in the learned devices contradicts the declared ones.
func describes(declared, learned v1alpha1.DeviceGroup) bool {
	attributes := unqualified(learned.Attributes, learned.Driver)
	for name, value := range unqualified(declared.Attributes, declared.Driver) {
		if other, ok := attributes[name]; ok && !equality.Semantic.DeepEqual(value, other) {
			return false
		}
	}
	return declared.Driver == learned.Driver
}

func hasDriver(shape *v1alpha1.NodeShape, driver string) bool {
	return slices.ContainsFunc(shape.Devices, func(group v1alpha1.DeviceGroup) bool { return group.Driver == driver })
}

// unqualified drops the driver's own domain from names, which mean the same without it.
func unqualified[V any](values map[resourcev1.QualifiedName]V, driver string) map[resourcev1.QualifiedName]V {
	short := make(map[resourcev1.QualifiedName]V, len(values))
	for _, name := range slices.Sorted(maps.Keys(values)) {
		short[resourcev1.QualifiedName(strings.TrimPrefix(string(name), driver+"/"))] = values[name]
	}
	return short
}

func overlay[M ~map[K]V, K comparable, V any](base, top M) M {
	merged := make(M, len(base)+len(top))
	maps.Copy(merged, base)
	maps.Copy(merged, top)
	return merged
}
