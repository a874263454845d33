package placement

import (
	"cmp"
	"slices"
)

// group is the candidate nodes that have one value of a label, in the order to try them.
type group struct {
	value   string
	nodes   []*nodeInfo
	rank    int
	score   int64
	devices int
	cpu     int64
}

func (s *search) placeInDomains() *candidatePlan {
	nodes := s.candidates()
	if s.RequireSame == "" {
		return s.placeInFewDomains(nodes)
	}
	groups := s.groupBy(s.RequireSame, nodes)
	if s.Domain != "" {
		groups = slices.DeleteFunc(groups, func(g *group) bool { return g.value != s.Domain })
	}
	best := bestOf(groups, func(g *group) *candidatePlan {
		plan := s.placeInFewDomains(g.nodes)
		plan.domain = &g.value
		return plan
	})
	if best == nil {
		return s.newPlan()
	}
	return best
}

func (s *search) placeInFewDomains(nodes []*nodeInfo) *candidatePlan {
	if s.PreferSame == "" || s.PreferSame == s.RequireSame {
		return s.placeOn(nodes)
	}
	groups := s.groupBy(s.PreferSame, nodes)
	first := func(g *group) bool { return s.RequireSame == "" && s.Domain != "" && g.value == s.Domain }
	if i := slices.IndexFunc(groups, first); i >= 0 {
		if plan := s.placeOn(groups[i].nodes); plan.complete() {
			return plan
		}
	}
	best := bestOf(groups, func(g *group) *candidatePlan { return s.placeOn(g.nodes) })
	if best != nil && best.complete() {
		return best
	}

	// No domain holds them all. Taking those with the most free devices first makes for few domains.
	slices.SortStableFunc(groups, func(a, b *group) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(b.devices, a.devices), cmp.Compare(b.cpu, a.cpu))
	})
	position := map[*nodeInfo]int{}
	for i, g := range groups {
		for _, info := range g.nodes {
			position[info] = i - len(groups)
			if first(g) {
				position[info] = -len(groups) - 1
			}
		}
	}
	nodes = slices.Clone(nodes)
	slices.SortStableFunc(nodes, func(a, b *nodeInfo) int {
		return cmp.Or(cmp.Compare(a.tier, b.tier), cmp.Compare(position[a], position[b]))
	})
	spread := s.placeOn(nodes)
	if best != nil && best.fits() && len(best.assignments) >= len(spread.assignments) {
		return best
	}
	return spread
}

// bestOf tries the groups in order, until a plan cannot be bettered.
func bestOf(groups []*group, try func(*group) *candidatePlan) *candidatePlan {
	var best *candidatePlan
	for _, g := range groups {
		if plan := try(g); plan.betterThan(best) {
			best = plan
		}
		if best.complete() && best.nodesUsed[Starting]+best.nodesUsed[New] == 0 {
			break
		}
	}
	return best
}

// groupBy groups the nodes that have the label and could take some pod. The
// best ranked group comes first, then the one that the pods prefer, and then the one with the least to spare.
func (s *search) groupBy(label string, nodes []*nodeInfo) []*group {
	var groups []*group
	byValue := map[string]*group{}
	s.budget.spend(len(nodes))
	for _, info := range nodes {
		value, ok := info.node.Labels[label]
		if !ok || !slices.ContainsFunc(s.sets, func(set *podSet) bool { return s.checkNode(set, info).none() }) {
			continue
		}
		g := byValue[value]
		if g == nil {
			g = &group{value: value}
			if s.Rank != nil {
				g.rank = s.Rank(info.node)
			}
			byValue[value] = g
			groups = append(groups, g)
		}
		g.nodes = append(g.nodes, info)
		g.devices += info.freeDevices
		g.cpu += info.freeCPU
	}
	if s.initialPreferences != nil {
		s.scoreGroups(label, nodes, byValue)
	}
	slices.SortFunc(groups, func(a, b *group) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(b.score, a.score),
			cmp.Compare(a.devices, b.devices), cmp.Compare(a.cpu, b.cpu), cmp.Compare(a.value, b.value))
	})
	return groups
}
