package scaleup

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelpers "k8s.io/component-helpers/resource"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/autoscalers"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// SetAutoscaler tells the pool what the cluster's autoscalers show. Groups are the node
// groups that are named like it, and nodes are all of the cluster's.
func (p *Pool) SetAutoscaler(state *autoscalers.State, groups autoscalers.NodeGroups, nodes []*corev1.Node) {
	var own []*corev1.Node
	for _, member := range p.Members {
		own = append(own, member.Node)
	}
	p.Autoscaler = cmp.Or(p.Spec.Autoscaler, state.Detect(p.Spec.NodeSelector, own))
	if p.Autoscaler == v1alpha1.Karpenter {
		p.nodePools = state.NodePoolsFor(p.Spec.NodeSelector)
		one := corev1.ResourceList{autoscalers.ResourceNodes: resource.MustParse("1")}
		if p.Shape != nil {
			one = overlay(p.Shape.Allocatable, one)
		}
		p.nodePoolRoom = roomIn(p.nodePools, one, nodes)
		return
	}
	var target int
	for _, group := range groups {
		target += group.Target
	}
	// Otherwise the pool has a group of another name too.
	if target >= p.count(Domain{}, nodestate.Deleting) {
		p.groups = groups
	}
}

func roomIn(nodePools []*autoscalers.NodePool, one corev1.ResourceList, nodes []*corev1.Node) (room int) {
	for _, nodePool := range nodePools {
		room += autoscalers.HowMany(one, nodePool.Remaining(nodes))
	}
	return room
}

func describeLimits(nodePools []*autoscalers.NodePool) string {
	var names []string
	for _, nodePool := range nodePools {
		names = append(names, nodePool.Name)
	}
	return "spec.limits of NodePool " + strings.Join(names, " and ")
}

// Asked counts the new nodes that others have asked a pool for, in all and in one domain.
type Asked struct{ InPool, InDomain int }

// Room returns how many nodes may still be added in the domain, at most want, and names
// the limit that allows no more. Broken nodes take room, as they do for the autoscaler.
func (p *Pool) Room(domain Domain, asked Asked, want int) (room int, limit string) {
	room = autoscalers.Unlimited
	lower := func(left int, format string, args ...any) {
		if left < room {
			room = left
			limit = fmt.Sprintf(format, args...)
		}
	}
	size := len(p.Members) + asked.InPool
	if most := p.Spec.MaxNodes; most != nil {
		lower(int(*most)-size, "its maxNodes of %d", *most)
	} else if most, _ := p.groups.Sizes(); len(p.groups) > 0 {
		lower(most-size, "the autoscaler's maximum of %d for node group %s", most, p.groups[0].Name)
	}
	if most := p.Spec.MaxNodesPerDomain; most != nil {
		var domains int
		for _, values := range p.Spec.Domains {
			domains = max(domains, len(values))
		}
		if domain.Label != "" {
			lower(int(*most)-p.count(domain, "")-asked.InDomain, "its maxNodesPerDomain of %d in %s", *most, domain.Value)
		}
		if domains > 0 {
			lower(int(*most)*domains-size, "its maxNodesPerDomain of %d", *most)
		}
	}
	if len(p.nodePools) > 0 {
		lower(p.nodePoolRoom-asked.InPool, "%s", describeLimits(p.nodePools))
	}
	return max(0, min(want, room)), limit
}

// count counts the members in a domain, but for those in one state.
func (p *Pool) count(domain Domain, except nodestate.State) (count int) {
	for _, member := range p.Members {
		if IsIn(member.Node, domain) && member.State != except {
			count++
		}
	}
	return count
}

// Shortage quotes Cluster Autoscaler's status if by that it cannot add so many more nodes
// now, and is otherwise empty.
func (p *Pool) Shortage(domain Domain, asked Asked, more int) string {
	groups := p.groups.In(domain.Value)
	size := p.count(Domain{}, nodestate.Deleting) + asked.InPool
	if len(groups) < len(p.groups) {
		size = p.count(domain, nodestate.Deleting) + asked.InDomain
	}
	if _, most := groups.Sizes(); more == 0 || size+more <= most {
		return ""
	}
	return groups.String()
}

// instanceType returns the one that Karpenter is to buy, or "" if that is unknown.
func (p *Pool) instanceType() string {
	const label = corev1.LabelInstanceTypeStable
	if p.Autoscaler != v1alpha1.Karpenter {
		return ""
	}
	if declared := p.declaredLabels()[label]; declared != "" {
		return declared
	}
	if p.Learned != nil && p.Shape.Labels[label] != "" {
		// A NodePool may have been changed since the shape was learned.
		learned := p.Shape.Labels[label]
		if len(p.nodePools) == 0 || slices.ContainsFunc(p.nodePools, func(nodePool *autoscalers.NodePool) bool { return nodePool.Allows(label, learned) }) {
			return learned
		}
	}
	if listed := p.listedInstanceTypes(); len(listed) == 1 {
		return listed[0]
	}
	return ""
}

func (p *Pool) listedInstanceTypes() []string {
	listed := sets.New[string]()
	for _, nodePool := range p.nodePools {
		listed.Insert(nodePool.Values(corev1.LabelInstanceTypeStable)...)
	}
	return sets.List(listed)
}

// WhyNoInstanceType says what to declare if Karpenter would be left to buy its cheapest
// instance type in place of the pool's, and is otherwise empty.
func (p *Pool) WhyNoInstanceType() string {
	switch {
	case p.Autoscaler != v1alpha1.Karpenter || p.instanceType() != "":
		return ""
	case p.Shape == nil:
		return fmt.Sprintf("Karpenter's choice of instance type for pool %s is unknown: declare the GPUPool's spec.node, with the label %s", p.Name, corev1.LabelInstanceTypeStable)
	case len(p.listedInstanceTypes()) > 1 && p.Shape.Allocatable.Name(gpuResource, resource.DecimalSI).IsZero():
		return fmt.Sprintf("Karpenter has several instance types for pool %s: declare %s in the GPUPool's spec.node.labels", p.Name, corev1.LabelInstanceTypeStable)
	default:
		return ""
	}
}

// BeyondLimits names the limits of the NodePools that could run so many pods, if those leave
// no room for them, and is otherwise empty.
func BeyondLimits(nodePools []*autoscalers.NodePool, pod *corev1.Pod, count int, nodes []*corev1.Node) string {
	nodePools = slices.DeleteFunc(slices.Clone(nodePools), func(nodePool *autoscalers.NodePool) bool {
		return !tolerates(pod.Spec.Tolerations, nodePool.Taints)
	})
	room := roomIn(nodePools, resourcehelpers.PodRequests(pod, resourcehelpers.PodResourcesOptions{}), nodes)
	if len(nodePools) == 0 || room >= count {
		return ""
	}
	return fmt.Sprintf("%s leaves room for %d of the %d pods that lack a node", describeLimits(nodePools), room, count)
}
