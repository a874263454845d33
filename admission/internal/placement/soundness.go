package placement

import "fmt"

// mostWorkingNodes are remembered for a pod, since a search in one pool has no use for another's.
const mostWorkingNodes = 16

// checkSelectors tells a broken claim from one that merely does not fit.
//
// The scheduler gives up on a pod whose CEL fails on any node that it looks at,
// but it looks at just one node for a pinned pod. So a failure only rules out
// its node, as long as there is some other that the claim could work on. Load
// is ignored here, or a broken claim would pass for sound, and buy nodes,
// whenever the cluster is full.
func (s *search) checkSelectors(best *candidatePlan) error {
	for _, set := range s.sets {
		if best.placed[set.index] == 0 && len(set.resolved.claims) > 0 {
			if err := s.checkSelectorsOf(set); err != nil {
				return s.inSet(set.Name, err)
			}
		}
	}
	return nil
}

func (s *search) checkSelectorsOf(set *podSet) error {
	c, resolved := s.cluster, set.resolved
	inScope := func(info *nodeInfo) bool { return info.tier <= max(s.UpTo, Starting) && s.checkNode(set, info).none() }
	for _, name := range resolved.workingNodes {
		if info := s.snapshot.get(name); info != nil && inScope(info) {
			if works, _ := s.trySelectors(resolved, info); works {
				return nil
			}
		}
	}
	// While no real node has anything to say, only assumed ones need a look.
	nodes := s.snapshot.sorted
	known := resolved.cleanAt == c.inventoryVersion && !resolved.pod.namesClaims()
	if known && s.snapshot.parent == nil {
		return nil
	}
	clean := true
	var failure error
	var failedOn string
	for _, info := range nodes {
		if info.assumed && info.tier == Starting {
			clean = false // it hides a real node
		}
		if known && !info.assumed || !c.filter.checkStatic(info.staticInfo, set.Pod).none() {
			continue
		}
		works, err := s.trySelectors(resolved, info)
		if !s.budget.allowsCall() {
			s.timedOut = true
			return nil
		}
		if !works && err == nil {
			continue
		}
		clean = clean && info.assumed
		switch {
		case !inScope(info):
		case works:
			resolved.workingNodes = append([]string{info.name}, resolved.workingNodes[:min(len(resolved.workingNodes), mostWorkingNodes-1)]...)
			return nil
		case failure == nil || info.name < failedOn:
			failure = err
			failedOn = info.name
		}
	}
	if clean {
		resolved.cleanAt = c.inventoryVersion
	}
	return failure
}

// trySelectors reports whether every request finds a device in the node, free or not, with no failure on the way.
func (s *search) trySelectors(resolved *resolvedPod, info *nodeInfo) (works bool, err error) {
	pools, _ := resolved.poolsFor(info, s.snapshot.shared)
	s.budget.spend(1)
	works = true
	for _, claim := range resolved.claimsToAllocate(info.staticInfo, s.snapshot.shared).claims {
		for _, request := range claim.requests {
			found := false
			for _, choice := range request {
				matched := 0
				for _, state := range pools {
					m := s.cluster.allocator.match(s.budget, choice.selector, state.pool)
					if m.timedOut {
						return false, nil
					}
					if m.err != nil {
						return false, fmt.Errorf("claim %q: request %q: %w", claim.name, choice.name, m.err)
					}
					matched += m.matched
				}
				found = found || matched > 0
				if matched >= choice.count {
					break
				}
			}
			works = works && found
		}
	}
	return works, nil
}
