package placement

import (
	"slices"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// candidatePlan is one attempt at a plan.
type candidatePlan struct {
	*search
	// changed has the plan's own copies of the snapshot's nodes.
	changed     map[*nodeInfo]*nodeInfo
	shared      sharedState
	interPod    []*interPodState   // by set; nil while the plan has not changed it
	preferences []*preferenceState // by set, if the search has them
	placed      []int              // by set
	assignments []Assignment
	spent       []int64  // by limit
	charged     []string // named claims
	// nodesUsed counts the nodes in use, by tier.
	nodesUsed [unusable]int
	// usesAvoidedNode is true if a pod is on a node whose PreferNoSchedule taint it does not tolerate.
	usesAvoidedNode bool
	// domain is the value of RequireSame that the plan was confined to.
	domain *string
}

func (s *search) newPlan() *candidatePlan {
	plan := &candidatePlan{
		search: s, changed: map[*nodeInfo]*nodeInfo{}, shared: s.snapshot.shared,
		interPod: make([]*interPodState, len(s.sets)), placed: make([]int, len(s.sets)), spent: make([]int64, len(s.Limits)),
	}
	for _, state := range s.initialPreferences {
		plan.preferences = append(plan.preferences, state.clone())
	}
	return plan
}

// interPodFor returns how all pods, the plan's included, bear on the set.
func (plan *candidatePlan) interPodFor(set *podSet) *interPodState {
	if own := plan.interPod[set.index]; own != nil {
		return own
	}
	return plan.interPodOf(set)
}

// checkInterPod also keeps a set's pods with those that have affinity to them, and were placed
// as the first of their group. Should one bind first and elsewhere, those could not.
func (plan *candidatePlan) checkInterPod(set *podSet, info *nodeInfo) fitError {
	for _, other := range plan.sets {
		if other == set || plan.placed[other.index] == 0 ||
			!plan.cluster.namespaces.hasAffinity(other.Pod, &set.Pod.podInfo) || !plan.interPodOf(other).isFirstOfGroup() {
			continue
		}
		if misfit := plan.interPodFor(other).checkAffinity(info); !misfit.none() {
			return misfit
		}
	}
	return plan.interPodFor(set).check(info)
}

// short returns the first set that has fewer pods than its minimum, or nil.
func (plan *candidatePlan) short() *podSet {
	for _, set := range plan.sets {
		if plan.placed[set.index] < set.Min {
			return set
		}
	}
	return nil
}

func (plan *candidatePlan) fits() bool     { return plan.short() == nil }
func (plan *candidatePlan) complete() bool { return len(plan.assignments) == plan.pods }

// betterThan prefers a fit, then more pods, then fewer nodes that must be waited for.
func (plan *candidatePlan) betterThan(other *candidatePlan) bool {
	if other == nil {
		return true
	}
	if plan.fits() != other.fits() {
		return plan.fits()
	}
	return slices.Compare(
		[]int{-len(plan.assignments), plan.nodesUsed[New], plan.nodesUsed[Starting]},
		[]int{-len(other.assignments), other.nodesUsed[New], other.nodesUsed[Starting]}) < 0
}

// firstNodeAttempts bounds how many first nodes are tried from each end of the candidates.
const firstNodeAttempts = 32

// placeOn returns the best plan that it finds on the nodes.
func (s *search) placeOn(nodes []*nodeInfo) *candidatePlan {
	best := s.newPlan()
	best.fill(s.sets, nodes)
	if len(best.assignments) == 0 || best.complete() {
		return best
	}
	sets := s.sets
	if short := best.short(); short != nil && len(sets) > 1 {
		// The set that fell short was harder than it looked, so it chooses first.
		sets = slices.Concat([]*podSet{short}, without(slices.Clone(sets), short))
		plan := s.newPlan()
		plan.fill(sets, nodes)
		if plan.betterThan(best) {
			best = plan
		}
	}
	if i := slices.IndexFunc(sets, s.confinesOthers); i >= 0 && !best.complete() {
		best = s.tryFirstNodes(best, sets[i], sets, nodes)
	}
	return best
}

// confinesOthers reports whether the set's first pod decides where others can go.
func (s *search) confinesOthers(set *podSet) bool {
	return s.interPodOf(set).isFirstOfGroup() || set.resolved.bindsSharedVolume(s.snapshot.shared.volumes) ||
		slices.ContainsFunc(s.sets, func(other *podSet) bool {
			return other != set && s.cluster.namespaces.hasAffinity(other.Pod, &set.Pod.podInfo)
		}) ||
		slices.ContainsFunc(set.resolved.claims, func(claim *podClaim) bool {
			return claim.entry != nil && !s.snapshot.shared.stateOf(claim).allocated
		})
}

// tryFirstNodes starts the set on other nodes: the fullest, and then the emptiest.
func (s *search) tryFirstNodes(best *candidatePlan, set *podSet, sets []*podSet, nodes []*nodeInfo) *candidatePlan {
	// Nodes that one plan has used would lead to the same plan again.
	tried := map[*nodeInfo]bool{}
	backward := slices.Clone(nodes)
	slices.Reverse(backward)
	for _, candidates := range [][]*nodeInfo{nodes, backward} {
		attempts := 0
		plan := s.newPlan()
		for _, first := range candidates {
			if tried[first] {
				continue
			}
			misfit := plan.put(set, first)
			if !misfit.none() {
				continue
			}
			plan.fill(sets, nodes)
			if plan.betterThan(best) {
				best = plan
			}
			if best.complete() || s.budget.exhausted() {
				return best
			}
			tried[first] = true
			if len(sets) == 1 {
				for info := range plan.changed {
					tried[info] = true
				}
			}
			attempts++
			if attempts == firstNodeAttempts {
				break
			}
			plan = s.newPlan()
		}
	}
	return best
}

// fill places every set's minimum, and then what else fits.
func (plan *candidatePlan) fill(sets []*podSet, nodes []*nodeInfo) {
	plan.fillTo(sets, nodes, func(set *podSet) int { return set.Min })
	if plan.fits() {
		plan.fillTo(sets, nodes, func(set *podSet) int { return set.Count })
	}
}

func (plan *candidatePlan) fillTo(sets []*podSet, nodes []*nodeInfo, goal func(*podSet) int) {
	open := make([][]*nodeInfo, len(sets))
	for i := range open {
		open[i] = nodes
	}
	// Affinity and spread can open a node that they had closed, so those get another pass.
	for before := -1; before != len(plan.assignments); {
		before = len(plan.assignments)
		for i, set := range sets {
			if plan.preferences != nil {
				plan.placePreferred(set, open[i], goal(set))
			}
			open[i] = plan.pass(set, open[i], goal(set))
		}
	}
}

// pass fills one node after another, and returns those that may open later.
func (plan *candidatePlan) pass(set *podSet, nodes []*nodeInfo, goal int) (later []*nodeInfo) {
	start, leastFree := len(plan.assignments), set.resolved.leastFree(plan.shared)
	for i, info := range nodes {
		if plan.placed[set.index] >= goal || plan.budget.exhausted() {
			return nil
		}
		for info.freeDevices >= leastFree && plan.placed[set.index] < goal {
			if len(later) > 0 && later[0].tier < info.tier && len(plan.assignments) > start {
				// A node of an earlier tier may have opened, and comes first.
				return append(later, nodes[i:]...)
			}
			misfit := plan.put(set, info)
			plan.lacksHostCapacity = plan.lacksHostCapacity || misfit.concernsHost()
			if misfit.cause == affinityUnmet || misfit.cause == skewed {
				later = append(later, info)
			}
			if !misfit.none() {
				break
			}
		}
	}
	return later
}

func (plan *candidatePlan) current(info *nodeInfo) *nodeInfo {
	if changed := plan.changed[info]; changed != nil {
		return changed
	}
	return info
}

// put adds one pod to a node of the snapshot, or says why it cannot.
func (plan *candidatePlan) put(set *podSet, original *nodeInfo) fitError {
	if plan.budget.exhausted() {
		return fitError{cause: notSearched}
	}
	plan.budget.spend(1)
	info, resolved := plan.current(original), set.resolved
	if info.overcommitted {
		return fitError{cause: overcommitted}
	}
	if misfit := resolved.checkLoad(info, plan.shared); !misfit.none() {
		return misfit
	}
	if misfit := plan.checkNode(set, info); !misfit.none() {
		return misfit
	}
	if misfit := plan.checkInterPod(set, info); !misfit.none() {
		return misfit
	}
	// Once a limit is known to bind, no allocation is needed to show it again.
	if plan.overLimit != "" {
		if _, over := plan.costWith(info, resolved.needs.Least); over != "" {
			return fitError{cause: overLimit, subject: over}
		}
	}
	got, misfit := plan.cluster.allocate(plan.budget, resolved, info, plan.shared)
	if got == nil {
		plan.timedOut = plan.timedOut || misfit.cause == timedOut
		return misfit
	}
	usage := resolved.usage(got, plan.shared)
	spent, over := plan.costWith(info, usage)
	if over != "" {
		plan.overLimit = over
		return fitError{cause: overLimit, subject: over}
	}

	if info == original {
		info = original.clone()
		plan.changed[original] = info
		plan.nodesUsed[info.tier]++
	}
	info.add(&set.Pod.podInfo, false)
	plan.shared = resolved.take(got, info, plan.shared)
	plan.spent = spent
	plan.updateInterPod(set.Pod, info)
	plan.usesAvoidedNode = plan.usesAvoidedNode || plan.cluster.filter.countSoftTaints(info.staticInfo, set.Pod) > 0
	for _, claim := range usage.Claims {
		if !slices.Contains(plan.charged, claim.Name) {
			plan.charged = append(plan.charged, claim.Name)
		}
	}
	plan.placed[set.index]++
	plan.assignments = append(plan.assignments, Assignment{PodSet: set.Name, Pod: set.Pod, Node: info.name, Tier: info.tier, Usage: usage})
	plan.budget.spend(putSteps)
	plan.budget.limit = max(plan.budget.limit, plan.snapshot.stepLimit(len(plan.assignments)))
	return fitError{}
}

// updateInterPod tells every set of a new pod.
func (plan *candidatePlan) updateInterPod(pod *Pod, info *nodeInfo) {
	for _, state := range plan.preferences {
		state.add(info.staticInfo, &pod.podInfo)
	}
	for i, set := range plan.sets {
		if !set.Pod.hasRules() && len(pod.antiAffinity) == 0 {
			continue
		}
		if plan.interPod[i] == nil {
			plan.interPod[i] = plan.interPodOf(set).clone()
		}
		plan.interPod[i].add(&pod.podInfo, info.staticInfo)
	}
}

// costWith returns what would be spent with one more pod, or the limit that forbids it.
func (plan *candidatePlan) costWith(info *nodeInfo, usage v1alpha1.Usage) (spent []int64, over string) {
	if len(plan.Limits) == 0 {
		return nil, ""
	}
	usage.Claims = slices.DeleteFunc(slices.Clone(usage.Claims), func(claim v1alpha1.ClaimUsage) bool {
		return slices.Contains(plan.charged, claim.Name)
	})
	spent = slices.Clone(plan.spent)
	for i, limit := range plan.Limits {
		cost := limit.Cost(info.node, usage)
		if cost > 0 && cost > limit.Room-spent[i] {
			return nil, limit.Name
		}
		spent[i] += cost
	}
	return spent, ""
}
