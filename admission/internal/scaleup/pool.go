// Package scaleup knows what a pool's next node will look like, and turns a need
// for nodes into objects that an autoscaler acts on.
package scaleup

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/admission/internal/names"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/autoscalers"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// Member is one of a pool's nodes.
type Member struct {
	Node   *corev1.Node
	State  nodestate.State
	Slices []*resourcev1.ResourceSlice

	inventory inventory
	// kind is the same for nodes of one shape.
	kind string
	// labelsHash is the same for nodes that agree in the labels that a shape may have.
	labelsHash string
}

// NewMember describes a node with the slices that are its alone.
func NewMember(node *corev1.Node, state nodestate.State, published []*resourcev1.ResourceSlice) Member {
	counts := inventoryOf(node.Status.Allocatable, published)
	kind := fmt.Sprintf("%s with %d CPUs", counts, node.Status.Allocatable.Cpu().Value())
	return Member{Node: node, State: state, Slices: published, inventory: counts, kind: kind, labelsHash: names.Hash(labelsOfShape(node))}
}

// IsBroken reports whether the node will not become usable by waiting.
func (m Member) IsBroken() bool {
	return m.State == nodestate.Unhealthy || m.State == nodestate.Deleting
}

// Pool is a GPUPool and its nodes at one moment.
type Pool struct {
	Name    string
	UID     types.UID
	Spec    *v1alpha1.GPUPoolSpec
	Members []Member
	// Shape is what a new node will offer, or nil if that is unknown.
	Shape *v1alpha1.NodeShape
	// Learned is the shape of the ready nodes, or of the last ones that there were.
	Learned *v1alpha1.NodeShape
	// Condition is the pool's ShapeKnown, without a time.
	Condition metav1.Condition

	// Autoscaler is empty if it is neither set nor can be told.
	Autoscaler v1alpha1.Autoscaler

	// groups are Cluster Autoscaler's and nodePools are Karpenter's, whose limits leave nodePoolRoom.
	groups       autoscalers.NodeGroups
	nodePools    []*autoscalers.NodePool
	nodePoolRoom int

	gpus    int64
	daemons []*placement.Pod
	assumed map[string]placement.Assumed
}

// NewPool describes a pool. Its members are sorted by name, remembered is the
// shape that was learned before, and daemons are the pods of all DaemonSets.
func NewPool(object *v1alpha1.GPUPool, members []Member, remembered *v1alpha1.NodeShape, daemons []*placement.Pod) *Pool {
	p := &Pool{Name: object.Name, UID: object.UID, Spec: &object.Spec, Members: members, Autoscaler: object.Spec.Autoscaler, daemons: daemons, assumed: map[string]placement.Assumed{}}

	kinds := kindsOf(members)
	p.Learned = learn(kinds, p.Spec.Node, remembered)
	p.Shape = merge(p.Spec.Node, p.Learned)
	if p.Shape != nil {
		p.gpus = inventoryOfShape(p.Shape).gpus()
	}
	p.Condition = shapeCondition(p.Spec.Node != nil, p.Shape != nil, kinds)
	return p
}

func shapeCondition(declared, known bool, kinds []kindOfNode) metav1.Condition {
	c := metav1.Condition{Type: v1alpha1.ConditionShapeKnown, Status: metav1.ConditionTrue}
	switch {
	case len(kinds) > 1:
		c.Status, c.Reason = metav1.ConditionFalse, v1alpha1.ReasonMixedShapes
		assumed := "the first kind"
		if declared {
			assumed = "spec.node"
		}
		c.Message = fmt.Sprintf("the ready nodes differ: %s has %s, but %s has %s; new nodes are assumed to be like %s",
			kinds[0][0].Node.Name, kinds[0][0].kind, kinds[1][0].Node.Name, kinds[1][0].kind, assumed)
	case declared:
		c.Reason, c.Message = v1alpha1.ReasonDeclared, "spec.node gives the shape"
	case known:
		c.Reason, c.Message = v1alpha1.ReasonLearned, "the shape was learned from a ready node and is kept in status.node"
	default:
		c.Status, c.Reason = metav1.ConditionFalse, v1alpha1.ReasonNoShape
		c.Message = "no ready node with GPUs has been seen: set spec.node, or start one node for gpugate to learn from"
	}
	return c
}

// Selects reports whether a node with these labels belongs to a pool with this spec.
func Selects(spec *v1alpha1.GPUPoolSpec, nodeLabels map[string]string) bool {
	return labels.ValidatedSetSelector(spec.NodeSelector).Matches(labels.Set(nodeLabels))
}

// IsBooting reports whether a member is on its way to the pool's shape. Besides
// a startup taint, that covers pools without one, whose nodes look usable before
// their drivers publish anything. The caller bounds how long it believes this.
func (p *Pool) IsBooting(member Member) bool {
	switch {
	case member.IsBroken() || member.Node.Spec.Unschedulable || IsFenced(member.Node) || !p.isOfInstanceType(member.Node):
		return false
	case member.State != nodestate.Usable:
		return true
	case p.Shape == nil:
		return !member.IsWhole()
	default:
		return !advertisesAll(member, p.Shape)
	}
}

func (p *Pool) isOfInstanceType(node *corev1.Node) bool {
	own, wanted := node.Labels[corev1.LabelInstanceTypeStable], p.instanceType()
	return own == "" || wanted == "" || own == wanted
}

// GPUs counts those of a new node.
func (p *Pool) GPUs() int64 { return p.gpus }

func advertisesAll(member Member, shape *v1alpha1.NodeShape) bool {
	for name := range shape.Allocatable {
		if quantity := member.Node.Status.Allocatable[name]; quota.IsAccelerator(name) && quantity.IsZero() {
			return false
		}
	}
	for _, group := range shape.Devices {
		if !slices.ContainsFunc(member.Slices, func(slice *resourcev1.ResourceSlice) bool { return slice.Spec.Driver == group.Driver }) {
			return false
		}
	}
	return true
}
