// Package autoscalers reads what Karpenter and Cluster Autoscaler show of themselves in a
// cluster, and tells which of them grows a GPUPool and how far.
package autoscalers

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// State is the autoscalers' objects. The zero value is a cluster with none.
type State struct {
	// NodePools are Karpenter's, sorted by name.
	NodePools []*NodePool
	// HasStatus is true if Cluster Autoscaler has left its ConfigMap, and NodeGroups are from that.
	HasStatus  bool
	NodeGroups NodeGroups
}

// Update takes a NodePool or Cluster Autoscaler's ConfigMap, and ignores any other
// object. It reports whether the state has changed.
func (s *State) Update(obj runtime.Object, exists bool) (changed bool) {
	switch obj := obj.(type) {
	case *unstructured.Unstructured:
		return obj.GroupVersionKind() == NodePoolKind && s.updateNodePool(obj, exists)
	case *corev1.ConfigMap:
		if obj.Namespace != StatusKey.Namespace || obj.Name != StatusKey.Name {
			return false
		}
		var groups NodeGroups
		if exists {
			groups = parseStatus(obj)
		}
		changed = s.HasStatus != exists || !slices.Equal(s.NodeGroups, groups)
		s.HasStatus = exists
		s.NodeGroups = groups
	}
	return changed
}

func (s *State) updateNodePool(obj *unstructured.Unstructured, exists bool) (changed bool) {
	pools := slices.DeleteFunc(slices.Clone(s.NodePools), func(pool *NodePool) bool { return pool.Name == obj.GetName() })
	if pool, err := parseNodePool(obj); exists && err == nil {
		pools = append(pools, pool)
		slices.SortFunc(pools, func(a, b *NodePool) int { return cmp.Compare(a.Name, b.Name) })
	}
	changed = !equality.Semantic.DeepEqual(pools, s.NodePools)
	s.NodePools = pools
	return changed
}

// Detect returns the autoscaler of the nodes that have these labels, of which some may
// exist, or "" if nothing shows one.
func (s *State) Detect(selector map[string]string, nodes []*corev1.Node) v1alpha1.Autoscaler {
	switch {
	case selector[LabelNodePool] != "" || slices.ContainsFunc(nodes, IsKarpenters):
		return v1alpha1.Karpenter
	case s.HasStatus && (len(nodes) > 0 || len(selector) == 0):
		return v1alpha1.ClusterAutoscaler
	case len(s.NodePoolsFor(selector)) > 0:
		return v1alpha1.Karpenter
	case s.HasStatus:
		return v1alpha1.ClusterAutoscaler
	default:
		return ""
	}
}
