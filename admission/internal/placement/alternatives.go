package placement

import (
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
)

// withoutInfeasibleAlternatives returns the set's claims without each firstAvailable
// alternative that the pools have too few devices for. The allocator would try those
// in every combination before it moves on, and use up its budget.
func (a *allocator) withoutInfeasibleAlternatives(b *budget, set *claimSet, pools []*devicePoolState) []*resourcev1.ResourceClaim {
	claims := slices.Clone(set.objects)
	for i, claim := range set.claims {
		for j, request := range claim.requests {
			alternatives := claim.spec.Devices.Requests[j].FirstAvailable
			var kept []resourcev1.DeviceSubRequest
			for k := range alternatives {
				if !a.isInfeasible(b, &request[k], pools) {
					kept = append(kept, alternatives[k])
				}
			}
			if len(kept) > 0 && len(kept) < len(alternatives) {
				claims[i] = claims[i].DeepCopy()
				claims[i].Spec.Devices.Requests[j].FirstAvailable = kept
			}
		}
	}
	return claims
}

// isInfeasible is false for a choice that could end in an error, as that must stop the pod.
func (a *allocator) isInfeasible(b *budget, c *choice, pools []*devicePoolState) bool {
	fails := func(s *devicePoolState) bool { return a.match(b, c.selector, s.pool).err != nil }
	return !c.all && !a.countChoice(b, c, pools).none() && !slices.ContainsFunc(pools, fails)
}
