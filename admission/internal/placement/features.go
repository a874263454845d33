package placement

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/dynamic-resource-allocation/structured"
)

// Features are the scheduler's feature gates that change what fits.
type Features struct {
	allocator           structured.Features
	extendedResources   bool
	taintRules          bool
	comparingToleration bool
}

const notYet = math.MaxInt

// onSince is the first minor version of Kubernetes in which a gate is on by default. Taint rules and
// partitions count as always on: where their gates are off, the API server stores neither.
var onSince = map[string]int{
	"DRAAdminAccess":                     0,
	"DRAPrioritizedList":                 0,
	"DRAResourceClaimDeviceStatus":       0,
	"DRAConsumableCapacity":              36,
	"DRADeviceBindingConditions":         36,
	"DRADeviceTaints":                    36,
	"DRAExtendedResource":                36,
	"DRAPartitionableDevices":            0,
	"DRADeviceTaintRules":                0,
	"DRADerivedAttributes":               notYet,
	"DRADeviceCompatibilityGroups":       notYet,
	"DRAFractionalCapacityRange":         notYet,
	"DRAListTypeAttributes":              notYet,
	"DRAOptionalNodeOperations":          notYet,
	"TaintTolerationComparisonOperators": notYet,
}

// FeaturesFor returns the defaults of a Kubernetes version, the newest for nil,
// with overrides by gate name (such as DRADeviceTaints). An unknown name is an error.
func FeaturesFor(server *version.Version, overrides map[string]bool) (Features, error) {
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		if _, known := onSince[name]; !known {
			return Features{}, fmt.Errorf("unknown feature gate %q; those that affect placement are %s",
				name, strings.Join(slices.Sorted(maps.Keys(onSince)), ", "))
		}
	}
	minor := notYet - 1
	if server != nil {
		minor = int(server.Minor())
	}
	on := func(name string) bool {
		if value, ok := overrides[name]; ok {
			return value
		}
		return minor >= onSince[name]
	}
	return Features{
		allocator: structured.Features{
			AdminAccess:             on("DRAAdminAccess"),
			CompatibilityGroups:     on("DRADeviceCompatibilityGroups"),
			ConsumableCapacity:      on("DRAConsumableCapacity"),
			DerivedAttributes:       on("DRADerivedAttributes"),
			DeviceBindingAndStatus:  on("DRADeviceBindingConditions") && on("DRAResourceClaimDeviceStatus"),
			DeviceTaints:            on("DRADeviceTaints"),
			FractionalCapacityRange: on("DRAFractionalCapacityRange"),
			ListTypeAttributes:      on("DRAListTypeAttributes"),
			OptionalNodeOperations:  on("DRAOptionalNodeOperations"),
			PartitionableDevices:    on("DRAPartitionableDevices"),
			PrioritizedList:         on("DRAPrioritizedList"),
		},
		extendedResources:   on("DRAExtendedResource"),
		taintRules:          on("DRADeviceTaintRules"),
		comparingToleration: on("TaintTolerationComparisonOperators"),
	}, nil
}
