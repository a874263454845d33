package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/cmd/gpugate/internal/kube"
	"github.com/gpugate/gpugate/internal/gpureport"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// Node is a node's state, with the cause of any but Usable.
type Node struct {
	Name    string          `json:"name"`
	State   nodestate.State `json:"state"`
	Created metav1.Time     `json:"created"`
	Cause   string          `json:"cause,omitempty"`
}

func (o *objects) nodeStates() (map[nodestate.State]int, []Node) {
	judge := o.nodeJudge()
	counts, unusable := map[nodestate.State]int{}, []Node{}
	for i := range o.nodes.Items {
		node := judge.describe(&o.nodes.Items[i])
		counts[node.State]++
		if node.State != nodestate.Usable {
			unusable = append(unusable, node)
		}
	}
	slices.SortFunc(unusable, func(a, b Node) int { return cmp.Or(cmp.Compare(b.State, a.State), cmp.Compare(a.Name, b.Name)) })
	return counts, unusable
}

// nodeJudge says what state nodes are in, and why.
type nodeJudge struct {
	rules      []*v1alpha1.ReadinessRule
	classifier nodestate.Classifier
	avoided    map[string]v1alpha1.AvoidedNode
}

func (o *objects) nodeJudge() nodeJudge {
	var rules []*v1alpha1.ReadinessRule
	for i := range o.rules.Items {
		rules = append(rules, &o.rules.Items[i])
	}
	slices.SortFunc(rules, func(a, b *v1alpha1.ReadinessRule) int { return cmp.Compare(a.Name, b.Name) })
	var pools []*v1alpha1.GPUPool
	for i := range o.pools.Items {
		pools = append(pools, &o.pools.Items[i])
	}
	avoided := map[string]v1alpha1.AvoidedNode{}
	for _, queue := range o.queues.Items {
		for _, node := range queue.Status.AvoidedNodes {
			avoided[node.Name] = node
		}
	}
	return nodeJudge{rules, nodestate.NewClassifier(rules).WithPools(pools, nil), avoided}
}

func (j nodeJudge) describe(node *corev1.Node) Node {
	state := j.stateOf(node)
	return Node{Name: node.Name, State: state, Created: node.CreationTimestamp, Cause: j.cause(node, state)}
}

// The states that admission counts as Usable.
const (
	// cordoned nodes take only pods that tolerate that.
	cordoned nodestate.State = "Cordoned"
	// failing nodes are left in service only because maxUnhealthy is reached.
	failing nodestate.State = "Failing"
	// triedLast nodes have failed several jobs in a row.
	triedLast nodestate.State = "TriedLast"
	// degraded nodes have some GPUs fenced.
	degraded nodestate.State = "Degraded"
)

func (j nodeJudge) stateOf(node *corev1.Node) nodestate.State {
	switch state := j.classifier.Of(node); {
	case state != nodestate.Usable:
		return state
	case node.Spec.Unschedulable:
		return cordoned
	case nodestate.IsHeldBack(node):
		return failing
	case j.avoided[node.Name].Name != "":
		return triedLast
	case len(gpureport.Fenced(node)) > 0:
		return degraded
	default:
		return state
	}
}

// cause names the conditions that keep a node tainted, or else the taints.
func (j nodeJudge) cause(node *corev1.Node, state nodestate.State) string {
	switch state {
	case nodestate.Usable, nodestate.Deleting:
		return ""
	case nodestate.NotReady:
		return unmet(node, corev1.NodeReady, corev1.ConditionTrue)
	}
	var causes []string
	if node.Spec.Unschedulable {
		causes = append(causes, "cordoned")
	}
	if state == failing {
		causes = append(causes, "left in service because maxUnhealthy is reached")
	}
	if avoided, ok := j.avoided[node.Name]; ok {
		causes = append(causes, fmt.Sprintf("tried last until %s: %s", avoided.Until.UTC().Format(time.RFC3339), avoided.Message))
	}
	for _, failure := range gpureport.Fenced(node) {
		causes = append(causes, "fenced "+failure.String())
	}
	for _, rule := range j.rules {
		if !kube.Selects(rule, node) {
			continue
		}
		for _, required := range rule.Spec.Conditions {
			if text := unmet(node, required.Type, required.RequiredStatus); text != "" && !slices.Contains(causes, text) {
				causes = append(causes, text)
			}
		}
	}
	if len(causes) == 0 {
		for _, taint := range node.Spec.Taints {
			if j.classifier.LiftsAtStartup(node, taint) || j.classifier.IsUnhealthyTaint(taint) {
				causes = append(causes, "tainted "+taint.ToString())
			}
		}
	}
	return strings.Join(causes, "; ")
}

func unmet(node *corev1.Node, conditionType corev1.NodeConditionType, want corev1.ConditionStatus) string {
	switch condition := kube.Condition(node, conditionType); {
	case condition == nil:
		return fmt.Sprintf("%s is not reported", conditionType)
	case condition.Status != want:
		return strings.TrimRight(fmt.Sprintf("%s=%s %s: %s", conditionType, condition.Status, condition.Reason, condition.Message), ": ")
	default:
		return ""
	}
}
