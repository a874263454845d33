package placement

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"
)

// affinityTerm is a term of pod affinity or anti-affinity.
type affinityTerm struct {
	topologyKey       string
	selector          labels.Selector
	namespaces        []string
	namespaceSelector labels.Selector // may be nil
}

func newAffinityTerms(pod *corev1.Pod, terms []corev1.PodAffinityTerm) ([]affinityTerm, error) {
	var result []affinityTerm
	for _, term := range terms {
		t := affinityTerm{topologyKey: term.TopologyKey, namespaces: term.Namespaces}
		if pod.Spec.NodeName != "" && pod.UID != "" {
			// The API server has merged these keys, with the labels that the pod had then.
			term.MatchLabelKeys = nil
			term.MismatchLabelKeys = nil
		}
		var err error
		t.selector, err = podSelector(pod, term.LabelSelector, term.MatchLabelKeys, term.MismatchLabelKeys)
		if err == nil && term.NamespaceSelector != nil {
			t.namespaceSelector, err = metav1.LabelSelectorAsSelector(term.NamespaceSelector)
		} else if len(t.namespaces) == 0 {
			t.namespaces = []string{pod.Namespace}
		}
		if err != nil {
			return result, fmt.Errorf("pod affinity term for %s: %w", term.TopologyKey, err)
		}
		result = append(result, t)
	}
	return result, nil
}

// podSelector narrows a selector to pods that have, or lack, this pod's values of some labels.
func podSelector(pod *corev1.Pod, base *metav1.LabelSelector, same, different []string) (labels.Selector, error) {
	selector, err := metav1.LabelSelectorAsSelector(base)
	if err != nil {
		return nil, err
	}
	for i, key := range slices.Concat(same, different) {
		value, ok := pod.Labels[key]
		if !ok {
			continue
		}
		operator := selection.In
		if i >= len(same) {
			operator = selection.NotIn
		}
		requirement, err := labels.NewRequirement(key, operator, []string{value})
		if err != nil {
			return nil, err
		}
		selector = selector.Add(*requirement)
	}
	return selector, nil
}

func (t namespaceTable) termMatches(term *affinityTerm, pod *podInfo) bool {
	inScope := slices.Contains(term.namespaces, pod.namespace) ||
		term.namespaceSelector != nil && term.namespaceSelector.Matches(labels.Set(t.labelsOf(pod.namespace)))
	return inScope && term.selector.Matches(labels.Set(pod.labels))
}

// domain is the nodes that have one value of a label.
type domain struct{ key, value string }

// interPodState is how the other pods in the cluster bear on one pod.
type interPodState struct {
	cluster *Cluster
	pod     *Pod
	// affinityDomains hold a pod that matches all of the affinity terms.
	affinityDomains sets.Set[domain]
	// antiAffinityDomains are ruled out by anti-affinity, the pod's or another's.
	antiAffinityDomains sets.Set[domain]
	antiAffinityKeys    []string
	spread              spreadState
}

func (p *Pod) hasRules() bool { return len(p.affinity)+len(p.antiAffinity)+len(p.spread) > 0 }

func (c *Cluster) newInterPodState(pod *Pod, s *snapshot, upTo Tier) *interPodState {
	state := &interPodState{
		cluster: c, pod: pod,
		affinityDomains: sets.New[domain](), antiAffinityDomains: sets.New[domain](), spread: newSpreadState(pod.spread),
	}
	nodes := s.withPodTerms
	if pod.hasRules() {
		nodes = s.sorted
	}
	for _, info := range nodes {
		if info.tier == New && upTo < New {
			continue
		}
		c.allocator.steps += 1 + len(info.pods)/4
		for _, other := range info.pods {
			state.addAffinity(other, info.node)
			state.addAntiAffinity(other, info.node)
		}
		for _, other := range info.held {
			state.addAntiAffinity(other, info.node)
		}
		state.spread.add(c, pod, info.staticInfo, info.pods)
	}
	return state
}

func (state *interPodState) clone() *interPodState {
	state.cluster.allocator.steps += (len(state.affinityDomains) + len(state.antiAffinityDomains) + state.spread.domains()) / 16
	next := *state
	next.affinityDomains = maps.Clone(state.affinityDomains)
	next.antiAffinityDomains = maps.Clone(state.antiAffinityDomains)
	next.antiAffinityKeys = slices.Clip(state.antiAffinityKeys)
	next.spread = state.spread.clone()
	return &next
}

func (state *interPodState) add(other *podInfo, s *staticInfo) {
	state.addAffinity(other, s.node)
	state.addAntiAffinity(other, s.node)
	state.spread.add(state.cluster, state.pod, s, []*podInfo{other})
}

// hasAffinity reports whether the other pod matches all of the pod's required affinity terms.
func (t namespaceTable) hasAffinity(pod *Pod, other *podInfo) bool {
	for i := range pod.affinity {
		if !t.termMatches(&pod.affinity[i], other) {
			return false
		}
	}
	return len(pod.affinity) > 0
}

func (state *interPodState) addAffinity(other *podInfo, node *corev1.Node) {
	if !state.cluster.namespaces.hasAffinity(state.pod, other) {
		return
	}
	for _, term := range state.pod.affinity {
		if value, ok := node.Labels[term.topologyKey]; ok {
			state.affinityDomains.Insert(domain{term.topologyKey, value})
		}
	}
}

func (state *interPodState) addAntiAffinity(other *podInfo, node *corev1.Node) {
	exclude := func(terms []affinityTerm, target *podInfo) {
		for i := range terms {
			key := terms[i].topologyKey
			if !state.cluster.namespaces.termMatches(&terms[i], target) {
				continue
			}
			if value, ok := node.Labels[key]; ok {
				state.antiAffinityDomains.Insert(domain{key, value})
				if at, found := slices.BinarySearch(state.antiAffinityKeys, key); !found {
					state.antiAffinityKeys = slices.Insert(state.antiAffinityKeys, at, key)
				}
			}
		}
	}
	exclude(state.pod.antiAffinity, other)
	exclude(other.antiAffinity, &state.pod.podInfo)
}

// isFirstOfGroup reports whether the pod would be the first of a group that has affinity to itself, which may start anywhere.
func (state *interPodState) isFirstOfGroup() bool {
	return len(state.affinityDomains) == 0 && state.cluster.namespaces.hasAffinity(state.pod, &state.pod.podInfo)
}

func (state *interPodState) check(info *nodeInfo) fitError {
	for _, key := range state.antiAffinityKeys {
		if value, ok := info.node.Labels[key]; ok && state.antiAffinityDomains.Has(domain{key, value}) {
			return fitError{cause: antiAffinityConflict, subject: key}
		}
	}
	if misfit := state.checkAffinity(info); !misfit.none() {
		return misfit
	}
	return state.checkSpread(info)
}

func (state *interPodState) checkAffinity(info *nodeInfo) fitError {
	for _, term := range state.pod.affinity {
		value, ok := info.node.Labels[term.topologyKey]
		if !ok {
			return fitError{cause: unlabelled, subject: term.topologyKey}
		}
		if !state.affinityDomains.Has(domain{term.topologyKey, value}) && !state.isFirstOfGroup() {
			return fitError{cause: affinityUnmet, subject: term.topologyKey}
		}
	}
	return fitError{}
}
