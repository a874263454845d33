package placement

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// deviceCounts are by class.
type deviceCounts = map[string]resource.Quantity

const wholeDevice = 1000

func addDevices(counts deviceCounts, class string, thousandths int64) deviceCounts {
	if counts == nil {
		counts = deviceCounts{}
	}
	sum := counts[class]
	thousandths += sum.MilliValue()
	if thousandths%wholeDevice == 0 {
		counts[class] = *resource.NewQuantity(thousandths/wholeDevice, resource.DecimalSI)
	} else {
		counts[class] = *resource.NewMilliQuantity(thousandths, resource.DecimalSI)
	}
	return counts
}

// charge adds an allocation's devices to counts.
func charge(counts deviceCounts, requests []deviceRequest, allocation *resourcev1.AllocationResult, find func(poolID) *pool) deviceCounts {
	for _, request := range requests {
		for i := range request {
			var sum int64
			for j := range allocation.Devices.Results {
				if result := &allocation.Devices.Results[j]; result.Request == request[i].name && !ptr.Deref(result.AdminAccess, false) {
					sum += portion(result, find)
				}
			}
			if sum > 0 {
				counts = addDevices(counts, request[i].class, sum)
			}
		}
	}
	return counts
}

// portion is the largest part of any of its device's capacities that a result consumes, in thousandths.
func portion(result *resourcev1.DeviceRequestAllocationResult, find func(poolID) *pool) int64 {
	if result.ShareID == nil || len(result.ConsumedCapacity) == 0 {
		return wholeDevice
	}
	p := find(poolID{result.Driver, result.Pool})
	if p == nil || p.indexOf(result.Device) < 0 {
		return wholeDevice
	}
	largest := 0.0
	for name, capacity := range p.devices[p.indexOf(result.Device)].Capacity {
		if consumed, total := result.ConsumedCapacity[name], capacity.Value.AsApproximateFloat64(); total > 0 {
			largest = max(largest, consumed.AsApproximateFloat64()*wholeDevice/total)
		}
	}
	// Rounded down, so that the shares of one device never add up to more than one.
	return min(max(int64(math.Floor(largest+1e-6)), 1), wholeDevice)
}

func (t *poolTable) chargeReal(counts deviceCounts, claim *claimEntry) deviceCounts {
	return charge(counts, requestsIn(&claim.object.Spec), claim.object.Status.Allocation, func(id poolID) *pool { return t.entries[id].pool })
}

// estimate adds a claim to Least and Likely.
func (d *deviceClasses) estimate(needs *Needs, claim *podClaim) {
	least, likely := &needs.Least.Devices, &needs.Likely.Devices
	if claim.entry != nil {
		usage := v1alpha1.ClaimUsage{Name: claim.name, Devices: claim.real.usage.Devices}
		needs.Least.Claims = append(needs.Least.Claims, usage)
		needs.Likely.Claims = append(needs.Likely.Claims, usage)
		if claim.real.allocated {
			return
		}
		last := len(needs.Least.Claims) - 1
		least = &needs.Least.Claims[last].Devices
		likely = &needs.Likely.Claims[last].Devices
	}
	for _, request := range claim.requests {
		first := &request[0]
		if first.admin {
			continue
		}
		*likely = addDevices(*likely, first.class, int64(first.count)*wholeDevice)
		if len(request) == 1 && !first.share && !d.sharesByDefault(first.class) {
			*least = addDevices(*least, first.class, int64(first.count)*wholeDevice)
		}
	}
}

// Settled reports whether the pod is bound and all of its claims show as
// allocated, so that its assignment is no longer needed. If so, it also returns what
// the pod really uses, in the form of Assignment.Usage.
func (c *Cluster) Settled(pod *corev1.Pod) (v1alpha1.Usage, bool) {
	if pod.Spec.NodeName == "" {
		return v1alpha1.Usage{}, false
	}
	pod = withDefaults(pod)
	allocated := func(name string) *claimEntry {
		claim := c.claims[types.NamespacedName{Namespace: pod.Namespace, Name: name}]
		if claim == nil || claim.object.Status.Allocation == nil {
			return nil
		}
		return claim
	}
	if status := pod.Status.ExtendedResourceClaimStatus; status != nil && allocated(status.ResourceClaimName) == nil {
		return v1alpha1.Usage{}, false
	}
	usage := v1alpha1.Usage{Resources: requestsOf(pod)}
	for i := range pod.Spec.ResourceClaims {
		name, generated, err := resourceclaim.Name(pod, &pod.Spec.ResourceClaims[i])
		if err == nil && name == nil {
			continue // the pod turned out not to need it
		}
		if err != nil || allocated(*name) == nil {
			return v1alpha1.Usage{}, false
		}
		if generated {
			usage.Devices = c.pools.chargeReal(usage.Devices, allocated(*name))
		} else if !slices.ContainsFunc(usage.Claims, func(u v1alpha1.ClaimUsage) bool { return u.Name == *name }) {
			usage.Claims = append(usage.Claims, v1alpha1.ClaimUsage{Name: *name, Devices: c.pools.chargeReal(nil, allocated(*name))})
		}
	}
	return usage, true
}
