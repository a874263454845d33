package placement

import (
	"fmt"
	"maps"
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// spreadConstraint is a topology spread constraint.
type spreadConstraint struct {
	topologyKey                string
	selector                   labels.Selector
	maxSkew, minDomains        int
	honorAffinity, honorTaints bool
}

// newSpreadConstraints returns the pod's constraints with ScheduleAnyway if soft, and otherwise the others.
func newSpreadConstraints(pod *corev1.Pod, soft bool) ([]spreadConstraint, error) {
	var result []spreadConstraint
	for _, c := range pod.Spec.TopologySpreadConstraints {
		if (c.WhenUnsatisfiable == corev1.ScheduleAnyway) != soft {
			continue
		}
		selector, err := podSelector(pod, c.LabelSelector, c.MatchLabelKeys, nil)
		if err != nil {
			return nil, fmt.Errorf("topology spread constraint for %s: %w", c.TopologyKey, err)
		}
		result = append(result, spreadConstraint{
			topologyKey: c.TopologyKey, selector: selector, maxSkew: int(c.MaxSkew), minDomains: int(ptr.Deref(c.MinDomains, 1)),
			honorAffinity: ptr.Deref(c.NodeAffinityPolicy, corev1.NodeInclusionPolicyHonor) == corev1.NodeInclusionPolicyHonor,
			honorTaints:   ptr.Deref(c.NodeTaintsPolicy, corev1.NodeInclusionPolicyIgnore) == corev1.NodeInclusionPolicyHonor,
		})
	}
	return result, nil
}

// count returns how many of the pods the constraint spreads.
func (c *spreadConstraint) count(namespace string, pods []*podInfo) int {
	count := 0
	for _, pod := range pods {
		if !pod.terminating && pod.namespace == namespace && !c.selector.Empty() && c.selector.Matches(labels.Set(pod.labels)) {
			count++
		}
	}
	return count
}

// spreadCounts are one constraint's pods by domain.
type spreadCounts struct {
	pods map[string]int
	// domainsWith is by number of pods, which makes the minimum quick to find.
	domainsWith map[int]int
}

func newSpreadCounts() spreadCounts { return spreadCounts{map[string]int{}, map[int]int{}} }

func (s spreadCounts) clone() spreadCounts {
	return spreadCounts{maps.Clone(s.pods), maps.Clone(s.domainsWith)}
}

func (s spreadCounts) add(value string, pods int) {
	old, known := s.pods[value]
	if known {
		s.domainsWith[old]--
		if s.domainsWith[old] == 0 {
			delete(s.domainsWith, old)
		}
	}
	s.pods[value] = old + pods
	s.domainsWith[old+pods]++
}

func (s spreadCounts) fewest() int {
	fewest := -1
	for pods := range s.domainsWith {
		if fewest < 0 || pods < fewest {
			fewest = pods
		}
	}
	return max(fewest, 0)
}

// spreadState counts the pods of each of a pod's constraints.
type spreadState struct {
	constraints []spreadConstraint
	counts      []spreadCounts
}

func newSpreadState(constraints []spreadConstraint) spreadState {
	state := spreadState{constraints: constraints}
	for range constraints {
		state.counts = append(state.counts, newSpreadCounts())
	}
	return state
}

func (state spreadState) clone() spreadState {
	next := spreadState{constraints: state.constraints}
	for _, counts := range state.counts {
		next.counts = append(next.counts, counts.clone())
	}
	return next
}

func (state spreadState) domains() int {
	domains := 0
	for _, counts := range state.counts {
		domains += len(counts.pods)
	}
	return domains
}

// add counts other pods, which are on one node, against the pod's constraints.
func (state spreadState) add(cluster *Cluster, pod *Pod, s *staticInfo, others []*podInfo) {
	for i := range state.constraints {
		if _, ok := s.node.Labels[state.constraints[i].topologyKey]; !ok {
			return
		}
	}
	for i := range state.constraints {
		c := &state.constraints[i]
		if c.honorAffinity && !pod.selects(s.node) || c.honorTaints && cluster.filter.untolerated(s.taints, pod) != nil {
			continue
		}
		state.counts[i].add(s.node.Labels[c.topologyKey], c.count(pod.namespace, others))
	}
}

// score is lower for a node whose domains have fewer pods. As in kube-scheduler, a
// constraint with more domains weighs more, and a larger maxSkew evens the scores out.
func (state spreadState) score(node *corev1.Node) int64 {
	sum := 0.0
	for i, c := range state.constraints {
		value, ok := node.Labels[c.topologyKey]
		if !ok {
			return noSpread
		}
		pods := state.counts[i].pods
		sum += float64(pods[value])*math.Log(float64(len(pods)+2)) + float64(max(c.maxSkew-1, 0))
	}
	return int64(math.Round(sum))
}

func (state *interPodState) checkSpread(info *nodeInfo) fitError {
	for i := range state.pod.spread {
		c, counts := &state.pod.spread[i], state.spread.counts[i]
		value, ok := info.node.Labels[c.topologyKey]
		if !ok {
			return fitError{cause: unlabelled, subject: c.topologyKey}
		}
		self := 0
		if c.selector.Matches(labels.Set(state.pod.labels)) {
			self = 1
		}
		skew := counts.pods[value] + self
		if len(counts.pods) >= c.minDomains {
			skew -= counts.fewest()
		}
		// A pin is node affinity. If the constraint honors that, the scheduler
		// sees one domain of one node, and too few domains count from zero.
		if c.honorAffinity && c.minDomains > 1 {
			skew = max(skew, c.count(state.pod.namespace, info.pods)+self)
		}
		if skew > c.maxSkew {
			return fitError{cause: skewed, subject: c.topologyKey}
		}
	}
	return fitError{}
}
