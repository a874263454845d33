package decide

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/stored"
)

// rule is a ReadinessRule and what one pass learns about it.
type rule struct {
	*v1alpha1.ReadinessRule
	selector labels.Selector
	// invalid is set for a rule that cannot be applied, and so changes nothing.
	invalid *problem
	// startupKeyOf names a rule whose startup key is this rule's unhealthy key.
	// Adding that taint would add a startup taint, so this rule adds none.
	startupKeyOf string
	// sharesTaintWith names a rule that lifts the same taint from some same node.
	sharesTaintWith string

	status v1alpha1.ReadinessRuleStatus
	would  v1alpha1.DryRunCounts
	// counted is how many running nodes count against maxUnhealthy already.
	counted int
	// uncounted are those that will, if they get the unhealthy taint.
	uncounted []*node
	// candidates are those of them that fail, to act on as far as maxUnhealthy allows.
	candidates []*verdict
	// fallbacks says, by name, why a failing node needs the taint in spite of TaintDevice.
	fallbacks map[string]problem
}

// problem is the reason and message of a condition that is False.
type problem struct{ reason, message string }

// compile prepares the rules, in order of name. One that is being deleted counts
// as gone, whatever finalizer someone else has put on it.
func compile(objects []v1alpha1.ReadinessRule) []*rule {
	var rules []*rule
	for i := range objects {
		if objects[i].DeletionTimestamp == nil {
			rules = append(rules, newRule(&objects[i]))
		}
	}
	slices.SortFunc(rules, func(a, b *rule) int { return strings.Compare(a.Name, b.Name) })
	for _, r := range rules {
		for _, other := range rules {
			if r.invalid == nil && other.Spec.Taint.Key == r.Spec.UnhealthyTaint.Key && !other.Spec.DryRun {
				r.startupKeyOf = other.Name
			}
			if other != r && r.invalid == nil && other.invalid == nil &&
				r.sharesStartupTaint(other) && r.selector.String() == other.selector.String() {
				r.sharesTaintWith = other.Name
			}
		}
	}
	return rules
}

func newRule(object *v1alpha1.ReadinessRule) *rule {
	r := &rule{ReadinessRule: object, fallbacks: map[string]problem{}}
	selector, err := parseSelector(&r.Spec.NodeSelector)
	switch {
	case stored.Fault(object) != "":
		r.invalid = &problem{v1alpha1.ReasonUndecodable, stored.Fault(object)}
	case err != nil:
		r.invalid = &problem{v1alpha1.ReasonInvalidSelector, fmt.Sprintf("nodeSelector: %v", err)}
	default:
		r.selector = selector
	}
	return r
}

// parseSelector checks labels in order, so that a selector with several faults
// gives the same message, and so the same status, every time.
func parseSelector(in *metav1.LabelSelector) (labels.Selector, error) {
	ordered := metav1.LabelSelector{}
	for key, value := range in.MatchLabels {
		ordered.MatchExpressions = append(ordered.MatchExpressions,
			metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpIn, Values: []string{value}})
	}
	slices.SortFunc(ordered.MatchExpressions, func(a, b metav1.LabelSelectorRequirement) int {
		return strings.Compare(a.Key, b.Key)
	})
	ordered.MatchExpressions = append(ordered.MatchExpressions, in.MatchExpressions...)
	if len(ordered.MatchExpressions) == 0 {
		return nil, errors.New("it is empty")
	}
	return metav1.LabelSelectorAsSelector(&ordered)
}

func (r *rule) selects(n *corev1.Node) bool {
	return r.invalid == nil && r.selector.Matches(labels.Set(n.Labels))
}

// sharesStartupTaint reports whether both rules are enforced and lift the same taint.
func (r *rule) sharesStartupTaint(other *rule) bool {
	return !r.Spec.DryRun && !other.Spec.DryRun && r.Spec.Taint.MatchTaint(&other.Spec.Taint)
}

// noteOverlaps records conflicts among rules that all select one node.
func noteOverlaps(rules []*rule) {
	for _, r := range rules {
		for _, other := range rules {
			// The greatest name wins, so that the order of nodes does not show.
			if other != r && r.sharesStartupTaint(other) {
				r.sharesTaintWith = max(r.sharesTaintWith, other.Name)
			}
		}
	}
}

// mayTaint reports whether the rule is allowed to mark the node as unhealthy.
func (r *rule) mayTaint(n *node) bool {
	return r.startupKeyOf == "" && !n.ignoresHealth()
}

// finalStatus completes the status once every node has been counted.
func (p *pass) finalStatus(r *rule) v1alpha1.ReadinessRuleStatus {
	status := r.status
	status.ObservedGeneration = r.Generation
	if r.Spec.DryRun {
		status.DryRun = new(r.would)
	}
	status.Conditions = slices.Clone(r.Status.Conditions)
	set := func(conditionType, reason, message string) {
		condition := metav1.Condition{
			Type: conditionType, Status: metav1.ConditionFalse, Reason: reason, Message: Truncate(message),
			ObservedGeneration: r.Generation, LastTransitionTime: metav1.NewTime(p.Now),
		}
		if reason == v1alpha1.ReasonAsConfigured {
			condition.Status = metav1.ConditionTrue
		}
		meta.SetStatusCondition(&status.Conditions, condition)
	}

	switch {
	case r.invalid != nil:
		set(v1alpha1.ConditionValid, r.invalid.reason, r.invalid.message)
	case r.startupKeyOf != "":
		set(v1alpha1.ConditionValid, v1alpha1.ReasonTaintConflict,
			fmt.Sprintf("unhealthyTaint has the key of rule %s's startup taint, so it is not added to any node", r.startupKeyOf))
	case r.sharesTaintWith != "":
		set(v1alpha1.ConditionValid, v1alpha1.ReasonTaintConflict,
			fmt.Sprintf("rule %s lifts the same taint from the same nodes, which keep it until both rules are met", r.sharesTaintWith))
	default:
		set(v1alpha1.ConditionValid, v1alpha1.ReasonAsConfigured, "")
	}
	if status.HeldBack > 0 {
		set(v1alpha1.ConditionWithinMaxUnhealthy, v1alpha1.ReasonMaxUnhealthyReached,
			fmt.Sprintf("maxUnhealthy is %s; failing nodes left untainted: %d", r.Spec.MaxUnhealthy, status.HeldBack))
	} else {
		set(v1alpha1.ConditionWithinMaxUnhealthy, v1alpha1.ReasonAsConfigured, "")
	}
	if r.Spec.OnGPUFailure == v1alpha1.GPUFailureTaintDevice {
		why := p.whyNotFencing(r)
		set(v1alpha1.ConditionCanFence, why.reason, why.message)
	} else {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionCanFence)
	}
	return status
}

// Truncate shortens a message to what the API server accepts in an event.
func Truncate(message string) string {
	const limit, ellipsis = 1024, "..."
	if len(message) <= limit {
		return message
	}
	return strings.ToValidUTF8(message[:limit-len(ellipsis)], "") + ellipsis
}
