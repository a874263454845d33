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
