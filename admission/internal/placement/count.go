package placement

import (
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"
)

// count looks for a reason that the claims cannot fit which takes no search. It
// can only reject: partitions, capacity and constraints are left to the allocator.
func (a *allocator) count(b *budget, set *claimSet, pools []*devicePoolState) fitError {
	for _, request := range set.requests {
		var nearest fitError
		for i := range request {
			misfit := a.countChoice(b, &request[i], pools)
			if i == 0 || misfit.none() || misfit.nearerThan(nearest) {
				nearest = misfit
			}
			if misfit.none() {
				break
			}
		}
		if !nearest.none() {
			return nearest
		}
	}
	return a.countTogether(b, set, pools)
}

func (a *allocator) countChoice(b *budget, c *choice, pools []*devicePoolState) fitError {
	b.spend(1 + countDevices(pools)/16)
	var possible, untainted, free int64
	taint := ""
	for _, s := range pools {
		found := a.match(b, c.selector, s.pool)
		if found.timedOut {
			return fitError{}
		}
		for i, device := range s.pool.devices {
			if !found.allows(i) {
				continue
			}
			possible++
			if key := a.blockingTaint(device, c); key != "" {
				taint = key
				continue
			}
			untainted++
			if c.admin || !s.taken[i] {
				free++
			}
		}
	}
	misfit := fitError{cause: fewDevices, subject: c.class, need: int64(c.count), have: free}
	if c.all && !c.share {
		misfit.need = max(misfit.need, possible)
	}
	switch {
	case free >= misfit.need:
		return fitError{}
	case possible < misfit.need && slices.ContainsFunc(pools, func(s *devicePoolState) bool { return !s.pool.complete }):
		misfit.cause = incompletePool
	case possible < misfit.need && slices.ContainsFunc(pools, isInvalid):
		misfit.cause = invalidPool
		misfit.detail = pools[slices.IndexFunc(pools, isInvalid)].pool.err.Error()
	case possible == 0:
		misfit.cause = noDevices
		if slices.ContainsFunc(pools, func(s *devicePoolState) bool { return a.match(b, c.classSelector, s.pool).matched > 0 }) {
			misfit.cause = noneSelected
		}
	case possible < misfit.need:
		misfit.cause = smallNode
		misfit.have = possible
	case untainted < misfit.need:
		misfit.cause = taintedDevices
		misfit.detail = taint
	}
	return misfit
}

func isInvalid(s *devicePoolState) bool { return s.pool.err != nil }

// countTogether adds up the requests for one class, which compete for its devices.
func (a *allocator) countTogether(b *budget, set *claimSet, pools []*devicePoolState) fitError {
	var choices []*choice
	for _, request := range set.requests {
		if len(request) == 1 && !request[0].admin {
			choices = append(choices, &request[0])
		}
	}
	for len(choices) > 1 {
		class := choices[0].class
		inClass := func(c *choice) bool { return c.class == class }
		misfit := fitError{cause: fewDevices, subject: class}
		useful := map[*resourcev1.Device]bool{}
		for _, c := range choices {
			if !inClass(c) {
				continue
			}
			misfit.need += int64(c.count)
			for _, s := range pools {
				found := a.match(b, c.selector, s.pool)
				for i, device := range s.pool.devices {
					if s.taken[i] || !found.allows(i) || a.blockingTaint(device, c) != "" {
						continue
					}
					if !useful[device] || ptr.Deref(device.AllowMultipleAllocations, false) {
						useful[device] = true
						misfit.have++
					}
				}
			}
		}
		if misfit.have < misfit.need {
			return misfit
		}
		choices = slices.DeleteFunc(choices, inClass)
	}
	return fitError{}
}

// blockingTaint returns the key of a taint that keeps the choice off the device.
func (a *allocator) blockingTaint(device *resourcev1.Device, c *choice) string {
	if !a.features.DeviceTaints {
		return ""
	}
	for _, taint := range device.Taints {
		blocks := taint.Effect == resourcev1.DeviceTaintEffectNoSchedule || taint.Effect == resourcev1.DeviceTaintEffectNoExecute
		if blocks && !slices.ContainsFunc(c.tolerations, func(t resourcev1.DeviceToleration) bool { return resourceclaim.ToleratesTaint(t, taint) }) {
			return taint.Key
		}
	}
	return ""
}
