package placement

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// weightedTerm is a preferred term of pod affinity or, with a negative weight, of anti-affinity.
type weightedTerm struct {
	affinityTerm
	weight int64
}

func newWeightedTerms(pod *corev1.Pod) ([]weightedTerm, error) {
	var result []weightedTerm
	var first error
	add := func(terms []corev1.WeightedPodAffinityTerm, sign int64) {
		for _, term := range terms {
			parsed, err := newAffinityTerms(pod, []corev1.PodAffinityTerm{term.PodAffinityTerm})
			first = cmp.Or(first, err)
			if err == nil {
				result = append(result, weightedTerm{parsed[0], sign * int64(term.Weight)})
			}
		}
	}
	if affinity := pod.Spec.Affinity.PodAffinity; affinity != nil {
		add(affinity.PreferredDuringSchedulingIgnoredDuringExecution, 1)
	}
	if affinity := pod.Spec.Affinity.PodAntiAffinity; affinity != nil {
		add(affinity.PreferredDuringSchedulingIgnoredDuringExecution, -1)
	}
	return result, first
}

// prefersByPods reports whether the pod's own preferences depend on where other pods are.
func (p *Pod) prefersByPods() bool { return len(p.preferred)+len(p.softSpread) > 0 }

// preferenceState is how the other pods in the cluster bear on where one pod would rather go.
type preferenceState struct {
	cluster *Cluster
	pod     *Pod
	// weights sums the preferred terms that match, the pod's and those of others. keys are the labels of its domains.
	weights map[domain]int64
	keys    []string
	spread  spreadState
}

func (c *Cluster) newPreferenceState(pod *Pod, s *snapshot) *preferenceState {
	state := &preferenceState{cluster: c, pod: pod, weights: map[domain]int64{}, spread: newSpreadState(pod.softSpread)}
	nodes := s.withPodTerms
	if pod.prefersByPods() {
		nodes = s.sorted
	}
	for _, info := range nodes {
		if info.tier != New {
			c.allocator.steps += 1 + len(info.pods)/4
			state.add(info.staticInfo, info.pods...)
		}
	}
	return state
}

func (state *preferenceState) clone() *preferenceState {
	state.cluster.allocator.steps += (len(state.weights) + state.spread.domains()) / 16
	next := *state
	next.weights = maps.Clone(state.weights)
	next.keys = slices.Clip(state.keys)
	next.spread = state.spread.clone()
	return &next
}

func (state *preferenceState) add(s *staticInfo, pods ...*podInfo) {
	for _, other := range pods {
		state.addTerms(state.pod.preferred, other, s.node)
		state.addTerms(other.preferred, &state.pod.podInfo, s.node)
	}
	state.spread.add(state.cluster, state.pod, s, pods)
}

func (state *preferenceState) addTerms(terms []weightedTerm, target *podInfo, node *corev1.Node) {
	for i := range terms {
		key := terms[i].topologyKey
		if !state.cluster.namespaces.termMatches(&terms[i].affinityTerm, target) {
			continue
		}
		if value, ok := node.Labels[key]; ok {
			state.weights[domain{key, value}] += terms[i].weight
			if !slices.Contains(state.keys, key) {
				state.keys = append(state.keys, key)
			}
		}
	}
}

func (state *preferenceState) weightOf(node *corev1.Node) int64 {
	var sum int64
	for _, key := range state.keys {
		if value, ok := node.Labels[key]; ok {
			sum += state.weights[domain{key, value}]
		}
	}
	return sum
}

// honorPreferences places the pods of a plan that fits once more, by their
// preferences. Those never cost a pod, a wait or another domain of PreferSame.
func (s *search) honorPreferences(packed *candidatePlan) *candidatePlan {
	matters := packed.usesAvoidedNode
	for _, set := range s.sets {
		matters = matters || set.Pod.prefersByPods() || set.Pod.preferredNodes != nil
	}
	if packed.nodesUsed[Usable] == 0 || !matters && len(s.snapshot.withPodTerms) == 0 {
		return packed
	}
	var states []*preferenceState
	for _, set := range s.sets {
		state := s.cluster.newPreferenceState(set.Pod, s.snapshot)
		states = append(states, state)
		matters = matters || len(state.weights) > 0
	}
	if !matters {
		return packed
	}
	scoring := *s
	scoring.initialPreferences = states
	preferred := scoring.placeInDomains()
	if packed.betterThan(preferred) || packed.countDomains(s.PreferSame) < preferred.countDomains(s.PreferSame) {
		return packed
	}
	// The plan is explained with what the first search found out.
	preferred.search = s
	return preferred
}

func (plan *candidatePlan) countDomains(label string) int {
	values := sets.New[string]()
	for info := range plan.changed {
		values.Insert(info.node.Labels[label])
	}
	return len(values)
}

// placePreferred puts each pod on the usable node that scores best. Nodes that must be
// waited for are left to pass, since a preference is no reason to add a node.
func (plan *candidatePlan) placePreferred(set *podSet, nodes []*nodeInfo, goal int) {
	if plan.placed[set.index] >= goal {
		return
	}
	candidates := plan.scoredNodes(set, nodes)
	// Otherwise a pod changes no score, and one order serves for all.
	oneByOne := set.Pod.prefersByPods() || set.Pod.hasRules()
	for before := -1; before < plan.placed[set.index] && plan.placed[set.index] < goal; {
		before = plan.placed[set.index]
		plan.score(set, candidates)
		slices.SortFunc(candidates, compareScored)
		next := goal
		if oneByOne {
			next = before + 1
		}
		for len(candidates) > 0 && !candidates[0].ruledOut && plan.placed[set.index] < next {
			misfit := plan.put(set, candidates[0].info)
			if !misfit.none() {
				candidates = candidates[1:]
			}
		}
	}
}
