package placement

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// devicePoolState is a pool with what has been allocated from it. It is immutable.
type devicePoolState struct {
	pool      *pool
	allocated []allocatedDevice
	taken     []bool // by device; a shared device is never taken
	free      int
	digest    digest
}

func newDevicePoolState(p *pool) *devicePoolState {
	return &devicePoolState{pool: p, taken: make([]bool, len(p.devices)), free: len(p.devices), digest: p.digest}
}

func unused(pools []*devicePoolState) []*devicePoolState {
	result := make([]*devicePoolState, len(pools))
	for i, s := range pools {
		result[i] = newDevicePoolState(s.pool)
	}
	return result
}

func (s *devicePoolState) supplies(allocated []allocatedDevice) bool {
	return slices.ContainsFunc(allocated, func(device allocatedDevice) bool { return device.pool == s.pool.id })
}

// with adds those of the devices that are from this pool.
func (s *devicePoolState) with(allocated []allocatedDevice) *devicePoolState {
	if !s.supplies(allocated) {
		return s
	}
	next := *s
	next.taken = slices.Clone(s.taken)
	next.allocated = slices.Grow(slices.Clip(s.allocated), len(allocated))
	for _, device := range allocated {
		if device.pool != s.pool.id {
			continue
		}
		next.allocated = append(next.allocated, device)
		// A sum, so that the order of devices does not matter.
		next.digest += device.digest()
		if i := s.pool.indexOf(device.name); i >= 0 && !device.shared && !next.taken[i] {
			next.taken[i] = true
			next.free--
		}
	}
	return &next
}

func (device allocatedDevice) digest() digest {
	result := digestOf(device.name)
	if !device.shared {
		return result
	}
	var consumed digest
	for name, quantity := range device.consumed {
		consumed += digestOf([2]string{string(name), quantity.String()})
	}
	return result.and(consumed)
}

func withAllocated(pools []*devicePoolState, allocated []allocatedDevice) []*devicePoolState {
	if len(allocated) == 0 {
		return pools
	}
	next := make([]*devicePoolState, len(pools))
	for i, s := range pools {
		next[i] = s.with(allocated)
	}
	return next
}

func countFree(pools []*devicePoolState) int {
	free := 0
	for _, s := range pools {
		free += s.free
	}
	return free
}

func countDevices(pools []*devicePoolState) int {
	devices := 0
	for _, s := range pools {
		devices += len(s.pool.devices)
	}
	return devices
}

// sharedState is the state that nodes share, through which a pod on one node
// changes what fits on another. It is immutable.
type sharedState struct {
	// pools are in the order of poolTable.spanning.
	pools []*devicePoolState
	// released are the real claims that the view takes to be unallocated.
	released sets.Set[*claimEntry]
	// claims are the named claims that simulated pods use.
	claims  map[types.NamespacedName]claimState
	volumes volumeState
}

// claimState is how a named claim stands.
type claimState struct {
	allocated bool
	// nodes says where the allocation can be used; nil is anywhere.
	nodes     *nodeaffinity.LazyErrorNodeSelector
	usage     v1alpha1.ClaimUsage
	consumers int
}

func (c sharedState) stateOf(claim *podClaim) claimState {
	if state, ok := c.claims[claim.entry.key]; ok {
		return state
	}
	if c.released.Has(claim.entry) {
		return claimState{}
	}
	return claim.real
}
