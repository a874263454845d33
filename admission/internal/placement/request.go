package placement

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"
)

// claimSpec is a claim's spec with the API server's defaults, and without the
// drivers' configuration, which does not change what fits.
type claimSpec struct {
	spec    resourcev1.ResourceClaimSpec
	encoded string
}

func newClaimSpec(original *resourcev1.ResourceClaimSpec) *claimSpec {
	spec := original.DeepCopy()
	spec.Devices.Config = nil
	fill := func(mode *resourcev1.DeviceAllocationMode, count *int64, tolerations []resourcev1.DeviceToleration) {
		*mode = cmp.Or(*mode, resourcev1.DeviceAllocationModeExactCount)
		if *mode == resourcev1.DeviceAllocationModeExactCount && *count == 0 {
			*count = 1
		}
		for i, toleration := range tolerations {
			tolerations[i].Operator = cmp.Or(toleration.Operator, resourcev1.DeviceTolerationOpEqual)
		}
	}
	for _, request := range spec.Devices.Requests {
		if exact := request.Exactly; exact != nil {
			fill(&exact.AllocationMode, &exact.Count, exact.Tolerations)
		}
		for i := range request.FirstAvailable {
			sub := &request.FirstAvailable[i]
			fill(&sub.AllocationMode, &sub.Count, sub.Tolerations)
		}
	}
	return &claimSpec{spec: *spec, encoded: string(encode(spec))}
}

// deviceRequest lists the choices of one request, best first.
type deviceRequest []choice

// choice is an exact request, or one entry of firstAvailable.
type choice struct {
	name        string // as in allocation results
	class       string
	count       int // one for mode All
	all         bool
	admin       bool
	share       bool
	tolerations []resourcev1.DeviceToleration
	// selector is the class's selectors and then the choice's own.
	selector, classSelector selector
	selectors               []resourcev1.DeviceSelector
	err                     error
}

func requestsIn(spec *resourcev1.ResourceClaimSpec) []deviceRequest {
	var requests []deviceRequest
	for _, request := range spec.Devices.Requests {
		var choices deviceRequest
		if exact := request.Exactly; exact != nil {
			choices = append(choices, newChoice(request.Name, exact))
		}
		for _, sub := range request.FirstAvailable {
			choices = append(choices, newChoice(request.Name+"/"+sub.Name, &resourcev1.ExactDeviceRequest{
				DeviceClassName: sub.DeviceClassName, Selectors: sub.Selectors, AllocationMode: sub.AllocationMode,
				Count: sub.Count, Tolerations: sub.Tolerations, Capacity: sub.Capacity,
			}))
		}
		requests = append(requests, choices)
	}
	return requests
}

func newChoice(name string, request *resourcev1.ExactDeviceRequest) choice {
	c := choice{
		name: name, class: request.DeviceClassName, count: int(min(request.Count, 1<<20)),
		admin: ptr.Deref(request.AdminAccess, false), share: request.Capacity != nil,
		tolerations: request.Tolerations, selectors: request.Selectors,
	}
	if request.Capacity != nil {
		for _, quantity := range request.Capacity.Requests {
			if !inRange(&quantity) {
				c.err = errors.New("a capacity request is out of range")
			}
		}
	}
	switch request.AllocationMode {
	case resourcev1.DeviceAllocationModeAll:
		c.all = true
		c.count = 1
	case resourcev1.DeviceAllocationModeExactCount, "":
		if c.count < 0 {
			c.err = fmt.Errorf("count %d is negative", request.Count)
		}
	default:
		c.err = fmt.Errorf("allocationMode %q is not known", request.AllocationMode)
	}
	return c
}

// least is the fewest devices that the request can take from others.
func (r deviceRequest) least() int {
	if len(r) == 0 || r[0].admin {
		return 0
	}
	return slices.MinFunc(r, func(a, b choice) int { return cmp.Compare(a.count, b.count) }).count
}

func disabled(field, gate string) error {
	return fmt.Errorf("%s needs the feature gate %s, which is off", field, gate)
}
