package placement

import (
	"fmt"
	"maps"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
)

// checkDevices finds capacities that the allocator would panic or hang on. The API
// server accepts some of them, and the slices of an assumed node never pass it.
func checkDevices(devices []*resourcev1.Device) error {
	for _, device := range devices {
		for _, name := range slices.Sorted(maps.Keys(device.Capacity)) {
			if problem := problemWith(device.Capacity[name]); problem != "" {
				return fmt.Errorf("capacity %s of device %s has %s", name, device.Name, problem)
			}
		}
	}
	return nil
}

func problemWith(capacity resourcev1.DeviceCapacity) string {
	const outOfRange = "a quantity that is out of range"
	policy := capacity.RequestPolicy
	if !inRange(&capacity.Value) {
		return outOfRange
	}
	if policy == nil {
		return ""
	}
	for i := range policy.ValidValues {
		if !inRange(&policy.ValidValues[i]) {
			return outOfRange
		}
	}
	switch valid := policy.ValidRange; {
	case !inRange(policy.Default), valid != nil && !inRange(valid.Min, valid.Max, valid.Step):
		return outOfRange
	case valid == nil || valid.Step == nil:
		return ""
	case valid.Step.Sign() <= 0:
		return "a validRange.step that is not positive"
	case valid.Min == nil:
		return "a validRange.step and no min"
	}
	return ""
}

// withCountersApart returns a pool's slices with every slice that has both counters and devices
// split in two. Kubernetes 1.34 wants them together, and the allocator of later versions apart.
func withCountersApart(published []*resourcev1.ResourceSlice) []*resourcev1.ResourceSlice {
	isCombined := func(s *resourcev1.ResourceSlice) bool {
		return len(s.Spec.SharedCounters) > 0 && len(s.Spec.Devices) > 0
	}
	if !slices.ContainsFunc(published, isCombined) {
		return published
	}
	var result []*resourcev1.ResourceSlice
	for _, original := range published {
		slice := original.DeepCopy()
		result = append(result, slice)
		if isCombined(slice) {
			result = append(result, splitOffCounters(slice))
		}
	}
	for _, slice := range result {
		slice.Spec.Pool.ResourceSliceCount += int64(len(result) - len(published))
	}
	return result
}

// splitOffCounters moves the slice's counters to a new slice. Their names were
// only unique within the slice, so they get its name as a prefix.
func splitOffCounters(slice *resourcev1.ResourceSlice) *resourcev1.ResourceSlice {
	prefix := slice.Name + "/"
	for i := range slice.Spec.SharedCounters {
		slice.Spec.SharedCounters[i].Name = prefix + slice.Spec.SharedCounters[i].Name
	}
	for _, device := range slice.Spec.Devices {
		for i := range device.ConsumesCounters {
			device.ConsumesCounters[i].CounterSet = prefix + device.ConsumesCounters[i].CounterSet
		}
	}
	counters := *slice
	counters.Name = prefix + "counters"
	counters.Spec.Devices = nil
	slice.Spec.SharedCounters = nil
	return &counters
}
