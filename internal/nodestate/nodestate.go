// Package nodestate tells usable nodes from starting and unusable ones. It reads
// taints and never the probe's condition, so that whatever keeps a faulty probe
// from tainting nodes also protects admission.
package nodestate

import (
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// State is what a node is good for.
type State string

// A node is in exactly one state.
const (
	// Usable nodes may be given jobs.
	Usable State = "Usable"
	// Starting nodes have a startup taint and are expected to become usable.
	Starting State = "Starting"
	// Unhealthy nodes have an unhealthy taint, whether or not they ever started.
	Unhealthy State = "Unhealthy"
	// NotReady nodes have a kubelet that is not Ready.
	NotReady State = "NotReady"
	// Deleting nodes are on their way out.
	Deleting State = "Deleting"
)

// DefaultStartupTaintKey is the startup taint of the chart's rule.
const DefaultStartupTaintKey = "readiness.k8s.io/nvidia-gpu-not-ready"

// DefaultUnhealthyTaintKey marks a node as unhealthy even where no rule names it.
const DefaultUnhealthyTaintKey = "status-taint.cluster-autoscaler.kubernetes.io/gpu-unhealthy"

var (
	startupPrefixes = []string{"readiness.k8s.io/", "startup-taint.cluster-autoscaler.kubernetes.io/"}
	// Autoscalers taint a node well before they delete its object.
	deletingKeys = sets.New("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")
)

// Classifier knows the taints of a set of ReadinessRules. The zero value knows
// only the well-known keys.
type Classifier struct {
	startup, unhealthy sets.Set[string]
	agents             []agentTaint
}

// NewClassifier returns a Classifier for the rules' taints.
func NewClassifier(rules []*v1alpha1.ReadinessRule) Classifier {
	c := Classifier{startup: sets.New[string](), unhealthy: sets.New[string]()}
	for _, rule := range rules {
		c.startup.Insert(rule.Spec.Taint.Key)
		if taint := rule.Spec.UnhealthyTaint; taint != nil && taint.Key != "" {
			c.unhealthy.Insert(taint.Key)
		}
	}
	return c
}

// Equal reports whether both classifiers give the same answers.
func (c Classifier) Equal(other Classifier) bool {
	return c.startup.Equal(other.startup) && c.unhealthy.Equal(other.unhealthy) && reflect.DeepEqual(c.agents, other.agents)
}

// StartupKeys returns the keys of the rules' startup taints, sorted.
func (c Classifier) StartupKeys() []string { return sets.List(c.startup) }

// IsStartupTaint reports whether the taint is one that a rule lifts, or is named like one.
func (c Classifier) IsStartupTaint(taint corev1.Taint) bool {
	if c.IsUnhealthyTaint(taint) {
		return false
	}
	return c.startup.Has(taint.Key) || slices.ContainsFunc(startupPrefixes, func(prefix string) bool {
		return strings.HasPrefix(taint.Key, prefix)
	})
}

// IsUnhealthyTaint reports whether the taint marks a node as unhealthy.
func (c Classifier) IsUnhealthyTaint(taint corev1.Taint) bool {
	return taint.Key == DefaultUnhealthyTaintKey || c.unhealthy.Has(taint.Key)
}

// Of returns the node's state.
func (c Classifier) Of(node *corev1.Node) State {
	taints := node.Spec.Taints
	switch {
	case node.DeletionTimestamp != nil,
		slices.ContainsFunc(taints, func(t corev1.Taint) bool { return deletingKeys.Has(t.Key) }):
		return Deleting
	case slices.ContainsFunc(taints, c.IsUnhealthyTaint):
		return Unhealthy
	case c.HasStartupTaint(node):
		return Starting
	case !isReady(node):
		return NotReady
	default:
		return Usable
	}
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// IsHeldBack reports whether a node fails a ReadinessRule, and is left in service
// only because the rule's maxUnhealthy is reached. It is Usable, but best used last.
func IsHeldBack(node *corev1.Node) bool { return node.Annotations[v1alpha1.AnnotationHeldBack] != "" }
