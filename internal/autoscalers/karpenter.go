package autoscalers

import (
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

const (
	// LabelNodePool is on every node that Karpenter has made.
	LabelNodePool = "karpenter.sh/nodepool"
	// ResourceNodes in a NodePool's limits counts nodes.
	ResourceNodes corev1.ResourceName = "nodes"
)

// Karpenter's NodePool in the API.
var (
	NodePoolKind     = schema.GroupVersionKind{Group: "karpenter.sh", Version: "v1", Kind: "NodePool"}
	NodePoolResource = NodePoolKind.GroupVersion().WithResource("nodepools")
)

// NodePool is what gpugate reads of one of Karpenter's.
type NodePool struct {
	Name                  string
	Labels                map[string]string
	Requirements          []corev1.NodeSelectorRequirement
	Taints, StartupTaints []corev1.Taint
	Limits                corev1.ResourceList
}

// storedNodePool has the fields that are read.
type storedNodePool struct {
	Spec struct {
		Limits   corev1.ResourceList `json:"limits,omitempty"`
		Template struct {
			Metadata struct {
				Labels map[string]string `json:"labels,omitempty"`
			} `json:"metadata"`
			Spec struct {
				Requirements  []corev1.NodeSelectorRequirement `json:"requirements,omitempty"`
				Taints        []corev1.Taint                   `json:"taints,omitempty"`
				StartupTaints []corev1.Taint                   `json:"startupTaints,omitempty"`
			} `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
}

func parseNodePool(obj *unstructured.Unstructured) (*NodePool, error) {
	var stored storedNodePool
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &stored)
	template := stored.Spec.Template
	return &NodePool{
		Name: obj.GetName(), Labels: template.Metadata.Labels, Limits: stored.Spec.Limits,
		Requirements: template.Spec.Requirements, Taints: template.Spec.Taints, StartupTaints: template.Spec.StartupTaints,
	}, err
}

// IsKarpenters reports whether Karpenter has made the node, which may be nil.
func IsKarpenters(node *corev1.Node) bool { return node != nil && node.Labels[LabelNodePool] != "" }

// NodePoolsFor returns the NodePools that can make a node with all of these labels.
func (s *State) NodePoolsFor(selector map[string]string) []*NodePool {
	return slices.DeleteFunc(slices.Clone(s.NodePools), func(pool *NodePool) bool {
		for key, value := range selector {
			if !pool.Allows(key, value) {
				return true
			}
		}
		return false
	})
}

// Allows reports whether a node of the NodePool can have the label.
func (p *NodePool) Allows(key, value string) bool {
	if values := p.Values(key); values != nil {
		return slices.Contains(values, value)
	}
	required := slices.DeleteFunc(slices.Clone(p.Requirements), func(r corev1.NodeSelectorRequirement) bool { return r.Key != key })
	if len(required) == 0 {
		return isSetByProvider(key)
	}
	selector, err := nodeaffinity.NewNodeSelector(&corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: required}}})
	node := &corev1.Node{}
	node.Labels = map[string]string{key: value}
	// Karpenter has operators that Kubernetes lacks.
	return err != nil || selector.Match(node)
}

// Values returns the values that the NodePool lists for a label, or nil.
func (p *NodePool) Values(key string) []string {
	if key == LabelNodePool {
		return []string{p.Name}
	}
	if value, ok := p.Labels[key]; ok {
		return []string{value}
	}
	for _, r := range p.Requirements {
		if r.Key == key && r.Operator == corev1.NodeSelectorOpIn {
			return r.Values
		}
	}
	return nil
}

// isSetByProvider reports whether a label follows from a node's instance type or place.
func isSetByProvider(key string) bool {
	domain, _, _ := strings.Cut(key, "/")
	return strings.HasSuffix(domain, "kubernetes.io") || strings.HasPrefix(domain, "karpenter.") || strings.HasPrefix(domain, "topology.")
}

// Remaining returns what the NodePool's limits leave beside those of the nodes that are its own.
func (p *NodePool) Remaining(nodes []*corev1.Node) corev1.ResourceList {
	remaining := p.Limits.DeepCopy()
	for name, left := range remaining {
		for _, node := range nodes {
			if node.Labels[LabelNodePool] != p.Name {
				continue
			}
			used := node.Status.Capacity[name]
			if name == ResourceNodes {
				used.Set(1)
			}
			left.Sub(used)
		}
		remaining[name] = left
	}
	return remaining
}

// Unlimited is the room that no limit bounds. Sums of it do not overflow.
const Unlimited = math.MaxInt32

// HowMany returns how often one fits in remaining.
func HowMany(one, remaining corev1.ResourceList) int {
	count := float64(Unlimited)
	for name, left := range remaining {
		if each := one[name]; each.Sign() > 0 {
			// The small addend makes up for the rounding of fractions.
			count = min(count, left.AsApproximateFloat64()/each.AsApproximateFloat64()+1e-9)
		}
	}
	return int(max(0, count))
}
