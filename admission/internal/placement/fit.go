package placement

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

func selected(selector *nodeaffinity.LazyErrorNodeSelector, node *corev1.Node) bool {
	if selector == nil {
		return true
	}
	matches, _ := selector.Match(node) // a selector that does not parse matches nothing
	return matches
}

// checkLoad applies the filters that depend on load, but for the allocator and the rules between pods.
func (r *resolvedPod) checkLoad(info *nodeInfo, shared sharedState) fitError {
	for _, claim := range r.claims {
		if claim.entry == nil {
			continue
		}
		switch state := shared.stateOf(claim); {
		case !selected(state.nodes, info.node):
			return fitError{cause: claimElsewhere, subject: claim.name}
		case state.consumers >= resourcev1.ResourceClaimReservedForMaxSize:
			return fitError{cause: claimFull, subject: claim.name}
		}
	}
	if len(r.contested) > 0 {
		if _, misfit := r.planVolumes(info.node, shared.volumes); !misfit.none() {
			return misfit
		}
	}
	var worst fitError
	for _, request := range r.pod.requests {
		free := info.free.get(request.name)
		if request.value <= free {
			continue
		}
		misfit := fitError{cause: fewResources, subject: string(request.name), need: request.value, have: free}
		if allocatable := info.allocatable.get(request.name); allocatable == 0 && r.provides(request.name) {
			continue
		} else if allocatable < request.value {
			misfit.cause = smallResources
			misfit.have = allocatable
		}
		if worst.none() || worst.nearerThan(misfit) {
			worst = misfit
		}
	}
	if !worst.none() {
		return worst
	}
	for _, port := range r.pod.ports {
		if info.portInUse(port) {
			return fitError{cause: portTaken, subject: string(port.protocol), need: int64(port.port)}
		}
	}
	return fitError{}
}

// provides reports whether DRA serves the resource on nodes that do not advertise it.
func (r *resolvedPod) provides(name corev1.ResourceName) bool {
	return slices.ContainsFunc(r.claims, func(claim *podClaim) bool { return claim.extended == name })
}

// claimsToAllocate returns the claims that the pod needs allocated on the node.
func (r *resolvedPod) claimsToAllocate(s *staticInfo, shared sharedState) *claimSet {
	var served uint64
	for i, claim := range r.claims {
		if claim.entry != nil && shared.stateOf(claim).allocated || claim.extended != "" && s.allocatable.get(claim.extended) > 0 {
			served |= 1 << i
		}
	}
	set := r.claimSets[served]
	if set == nil {
		var claims []*podClaim
		for i, claim := range r.claims {
			if served&(1<<i) == 0 {
				claims = append(claims, claim)
			}
		}
		set = newClaimSet(claims)
		r.claimSets[served] = set
	}
	return set
}

// poolsFor returns what the pod can draw on in the node, and a digest of it.
func (r *resolvedPod) poolsFor(info *nodeInfo, shared sharedState) ([]*devicePoolState, digest) {
	pools, key := slices.Clip(info.pools), digestOf(info.name)
	for _, s := range pools {
		key = key.and(s.digest)
	}
	for _, i := range r.spanning {
		s := shared.pools[i]
		if reach := s.pool.reach(info.node); reach != 0 {
			pools = append(pools, s)
			key = key.and(s.digest).and(reach)
		}
	}
	return pools, key
}

// allocate returns the devices that the pod would get in the node, or nil and why not.
func (c *Cluster) allocate(b *budget, resolved *resolvedPod, info *nodeInfo, shared sharedState) (*allocation, fitError) {
	if len(resolved.claims) == 0 {
		return nothing, fitError{}
	}
	set := resolved.claimsToAllocate(info.staticInfo, shared)
	if len(set.claims) == 0 {
		return nothing, fitError{}
	}
	pools, key := resolved.poolsFor(info, shared)
	if countFree(pools) < set.least {
		return nil, fitError{cause: unallocatable}
	}
	switch result := c.allocator.answer(b, set, info.node, pools, key); {
	case result.allocation != nil:
		return result.allocation, fitError{}
	case result.timedOut:
		return nil, fitError{cause: timedOut}
	case result.err != nil:
		return nil, fitError{cause: allocatorFailed, err: result.err}
	}
	return nil, fitError{cause: unallocatable}
}

// namedStates returns how the pod's named claims stand once it has the allocation.
func (r *resolvedPod) namedStates(got *allocation, shared sharedState, yield func(*podClaim, claimState)) {
	fresh := got.named
	for _, claim := range r.claims {
		if claim.entry == nil {
			continue
		}
		state := shared.stateOf(claim)
		if !state.allocated {
			state = claimState{allocated: true, nodes: fresh[0].nodes, usage: v1alpha1.ClaimUsage{Name: claim.name, Devices: fresh[0].devices}}
			fresh = fresh[1:]
		}
		state.consumers++
		yield(claim, state)
	}
}

// usage is what the pod is charged with the allocation.
func (r *resolvedPod) usage(got *allocation, shared sharedState) v1alpha1.Usage {
	usage := v1alpha1.Usage{Resources: r.pod.requestList, Devices: got.devices}
	r.namedStates(got, shared, func(_ *podClaim, state claimState) { usage.Claims = append(usage.Claims, state.usage) })
	return usage
}

// take removes the allocation's devices from the node, which it changes, and
// returns the shared state once the pod has those and its volumes.
func (r *resolvedPod) take(got *allocation, info *nodeInfo, shared sharedState) sharedState {
	info.pools = withAllocated(info.pools, got.allocated)
	next := shared
	next.volumes = r.takeVolumes(info.node, shared.volumes)
	if len(r.spanning) > 0 {
		next.pools = withAllocated(shared.pools, got.allocated)
	}
	if r.pod.namesClaims() {
		next.claims = make(map[types.NamespacedName]claimState, len(shared.claims)+1)
		maps.Copy(next.claims, shared.claims)
		r.namedStates(got, shared, func(claim *podClaim, state claimState) { next.claims[claim.entry.key] = state })
	}
	return next
}

// leastFree is a lower bound of node.freeDevices wherever the pod fits.
func (r *resolvedPod) leastFree(shared sharedState) int {
	least := 0
	for _, claim := range r.claims {
		if claim.entry == nil && claim.extended == "" {
			for _, request := range claim.requests {
				least = max(least, request.least())
			}
		}
	}
	for i := range r.pod.requests {
		least = max(least, r.pod.requests[i:i+1].gpus())
	}
	for _, i := range r.spanning {
		least -= shared.pools[i].free
	}
	return least
}
