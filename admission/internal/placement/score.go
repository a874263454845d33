package placement

import (
	"cmp"
	"math"
)

// The weights are those of kube-scheduler's default profile.
const (
	maxScore           = 100
	taintWeight        = 3
	nodeAffinityWeight = 2
	podAffinityWeight  = 2
	spreadWeight       = 2
)

// scoredNode is a node that may take a pod, and how much the pod would like it.
type scoredNode struct {
	info *nodeInfo
	rank int
	// position is the node's place in the order of packing.
	position int
	// ruledOut is true while the required rules between pods forbid the node.
	ruledOut bool

	taints, nodeAffinity, podAffinity int64
	// spread grows with the pods in the node's domains. It is noSpread if the node lacks one of their labels.
	spread int64
	total  int64
}

const noSpread = -1

func compareScored(a, b *scoredNode) int {
	if a.ruledOut != b.ruledOut {
		if a.ruledOut {
			return 1
		}
		return -1
	}
	return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(b.total, a.total), cmp.Compare(a.position, b.position))
}

// scoredNodes returns the usable nodes that pass the quick filters, with the scores that no pod changes.
func (plan *candidatePlan) scoredNodes(set *podSet, nodes []*nodeInfo) []*scoredNode {
	plan.budget.spend(len(nodes))
	leastFree := set.resolved.leastFree(plan.shared)
	var result []*scoredNode
	for i, info := range nodes {
		if info.tier != Usable || info.freeDevices < leastFree || info.overcommitted ||
			!set.resolved.checkLoad(plan.current(info), plan.shared).none() || !plan.checkNode(set, info).none() {
			continue
		}
		scored := &scoredNode{info: info, position: i, taints: plan.cluster.filter.countSoftTaints(info.staticInfo, set.Pod)}
		if plan.Rank != nil {
			scored.rank = plan.Rank(info.node)
		}
		if set.Pod.preferredNodes != nil {
			scored.nodeAffinity = set.Pod.preferredNodes.Score(info.node)
		}
		result = append(result, scored)
	}
	return result
}

// score brings the nodes' totals up to date. As in kube-scheduler, each
// kind of preference is scaled to the range that it has among these nodes.
func (plan *candidatePlan) score(set *podSet, nodes []*scoredNode) {
	plan.budget.spend(1 + len(nodes)/4)
	required, preferred := plan.interPodFor(set), plan.preferences[set.index]
	taints, nodeAffinity, podAffinity, spread := newExtent(), newExtent(), newExtent(), newExtent()
	for _, n := range nodes {
		n.ruledOut = !required.check(plan.current(n.info)).none()
		if n.ruledOut {
			continue
		}
		n.podAffinity = preferred.weightOf(n.info.node)
		n.spread = preferred.spread.score(n.info.node)
		taints.include(n.taints)
		nodeAffinity.include(n.nodeAffinity)
		podAffinity.include(n.podAffinity)
		if n.spread != noSpread {
			spread.include(n.spread)
		}
	}
	for _, n := range nodes {
		if n.ruledOut {
			continue
		}
		n.total = taintWeight*(maxScore-scaled(n.taints, taints.most)) +
			nodeAffinityWeight*scaled(n.nodeAffinity, nodeAffinity.most) +
			podAffinityWeight*scaled(n.podAffinity-podAffinity.least, podAffinity.most-podAffinity.least)
		if n.spread != noSpread {
			n.total += spreadWeight * (maxScore - scaled(n.spread-spread.least, spread.most))
		}
	}
}

// extent is the range of some values.
type extent struct{ least, most int64 }

func newExtent() extent { return extent{least: math.MaxInt64, most: math.MinInt64} }

func (e *extent) include(value int64) {
	e.least = min(e.least, value)
	e.most = max(e.most, value)
}

// scaled rounds up, so that a small difference still counts before packing does.
func scaled(part, whole int64) int64 {
	if whole <= 0 {
		return 0
	}
	return (maxScore*part + whole - 1) / whole
}

// scoreGroups gives each domain, for each pod set, the total of its best node.
func (s *search) scoreGroups(label string, nodes []*nodeInfo, groups map[string]*group) {
	plan := s.newPlan()
	for _, set := range s.sets {
		scored := plan.scoredNodes(set, nodes)
		plan.score(set, scored)
		best := map[string]int64{}
		for _, n := range scored {
			if value, ok := n.info.node.Labels[label]; ok {
				best[value] = max(best[value], n.total)
			}
		}
		for value, total := range best {
			groups[value].score += total
		}
	}
}
