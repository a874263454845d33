package placement

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"github.com/gpugate/gpugate/internal/nodestate"
)

// Tier says how soon a node can run a pod. Earlier tiers are used up first.
type Tier int

// The tiers.
const (
	Usable Tier = iota
	// Starting nodes are judged as if their startup and not-ready taints were lifted.
	Starting
	New
	unusable
)

// nodeEntry is everything that refers to a node's name. The node may not exist.
type nodeEntry struct {
	staticInfo *staticInfo
	pods       []*podEntry
	pools      []*poolEntry // sorted
	planned    []*plannedPod
	revision   uint64
}

// staticInfo is a node without its load.
type staticInfo struct {
	node        *corev1.Node
	state       nodestate.State
	tier        Tier
	assumed     bool
	taints      []corev1.Taint // those that keep pods off, once the node has started
	softTaints  []corev1.Taint // those with PreferNoSchedule
	allocatable amounts
}

func newStaticInfo(node *corev1.Node, state nodestate.State, classifier nodestate.Classifier) *staticInfo {
	s := &staticInfo{node: node, state: state, tier: unusable, allocatable: amountsOf(node.Status.Allocatable)}
	if node.Status.Allocatable == nil {
		s.allocatable = amountsOf(node.Status.Capacity)
	}
	switch state {
	case nodestate.Usable:
		s.tier = Usable
	case nodestate.Starting:
		s.tier = Starting
	}
	for _, taint := range node.Spec.Taints {
		lifted := s.tier == Starting && (classifier.LiftsAtStartup(node, taint) || taint.Key == corev1.TaintNodeNotReady)
		switch {
		case lifted:
		case taint.Effect == corev1.TaintEffectPreferNoSchedule:
			s.softTaints = append(s.softTaints, taint)
		default:
			s.taints = append(s.taints, taint)
		}
	}
	return s
}

func (s *staticInfo) equal(other *staticInfo) bool {
	sameTaint := func(a, b corev1.Taint) bool { return a.MatchTaint(&b) && a.Value == b.Value }
	return s.state == other.state && s.node.UID == other.node.UID &&
		s.node.Spec.Unschedulable == other.node.Spec.Unschedulable &&
		slices.Equal(s.allocatable, other.allocatable) && maps.Equal(s.node.Labels, other.node.Labels) &&
		slices.EqualFunc(s.taints, other.taints, sameTaint) &&
		slices.EqualFunc(s.node.Spec.Taints, other.node.Spec.Taints, sameTaint)
}

// touch notes that the node's node must be built again.
func (c *Cluster) touch(name string) *nodeEntry {
	entry := c.nodes[name]
	if entry == nil {
		entry = &nodeEntry{}
		c.nodes[name] = entry
	}
	c.version++
	entry.revision = c.version
	c.dirty.Insert(name)
	return entry
}

func (e *nodeEntry) empty() bool {
	return e.staticInfo == nil && len(e.pods)+len(e.pools)+len(e.planned) == 0
}

func (c *Cluster) replaceNode(name string, node *corev1.Node) bool {
	var old, next *staticInfo
	if entry := c.nodes[name]; entry != nil {
		old = entry.staticInfo
	}
	if node != nil {
		next = newStaticInfo(node, c.classifier.Of(node), c.classifier)
	}
	if old == next {
		return false
	}
	if old != nil && next != nil && old.equal(next) {
		old.node = node
		return false
	}
	c.touchInventory(name).staticInfo = next
	c.inventoryVersion = c.version
	return true
}

// touchInventory is touch for a change of the node or its devices, and not of its load.
func (c *Cluster) touchInventory(name string) *nodeEntry {
	c.changedNodes.Insert(name)
	c.noteFreed()
	return c.touch(name)
}

// TakeRefitted returns, sorted, the names for which Node or LocalSlices have changed since the last call.
func (c *Cluster) TakeRefitted() []string {
	names := sets.List(c.changedNodes)
	c.changedNodes = sets.New[string]()
	return names
}

// SetClassifier says which taints make a node starting or unhealthy.
func (c *Cluster) SetClassifier(classifier nodestate.Classifier) bool {
	if c.classifier.Equal(classifier) {
		return false
	}
	c.classifier = classifier
	for name, entry := range c.nodes {
		if entry.staticInfo != nil {
			c.replaceNode(name, entry.staticInfo.node)
		}
	}
	c.touchReferences() // for the nodes that views assume
	return true
}

// Node returns a real node and its state, or nil.
func (c *Cluster) Node(name string) (*corev1.Node, nodestate.State) {
	if entry := c.nodes[name]; entry != nil && entry.staticInfo != nil {
		return entry.staticInfo.node, entry.staticInfo.state
	}
	return nil, ""
}

// Accepts reports whether a real node is usable and passes the pod's selectors,
// tolerations and the cordon check. It does not look at load.
func (c *Cluster) Accepts(node string, pod *Pod) bool {
	entry := c.nodes[node]
	return entry != nil && entry.staticInfo != nil && entry.staticInfo.tier == Usable && c.filter.checkStatic(entry.staticInfo, pod).none()
}

var cordon = []corev1.Taint{{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}}

// nodeFilter judges nodes by their labels and taints.
type nodeFilter struct {
	// comparingToleration allows the operators Lt and Gt.
	comparingToleration bool
}

// checkStatic applies the filters that do not depend on load.
func (f nodeFilter) checkStatic(s *staticInfo, pod *Pod) fitError {
	if !pod.selects(s.node) {
		return fitError{cause: notSelected}
	}
	if s.node.Spec.Unschedulable && f.untolerated(cordon, pod) != nil {
		return fitError{cause: cordoned}
	}
	if taint := f.untolerated(s.taints, pod); taint != nil {
		return fitError{cause: tainted, subject: taint.Key}
	}
	return fitError{}
}

func (p *Pod) selects(node *corev1.Node) bool {
	if name := p.object.Spec.NodeName; name != "" && name != node.Name {
		return false
	}
	matches, _ := p.nodeAffinity.Match(node) // NewPod has kept the error
	return matches
}

func (f nodeFilter) untolerated(taints []corev1.Taint, pod *Pod) *corev1.Taint {
	for i := range taints {
		if !schedulinghelper.TolerationsTolerateTaint(klog.Logger{}, pod.object.Spec.Tolerations, &taints[i], f.comparingToleration) {
			return &taints[i]
		}
	}
	return nil
}

// countSoftTaints counts the node's PreferNoSchedule taints that the pod does not tolerate.
func (f nodeFilter) countSoftTaints(s *staticInfo, pod *Pod) int64 {
	var count int64
	for i := range s.softTaints {
		if f.untolerated(s.softTaints[i:i+1], pod) != nil {
			count++
		}
	}
	return count
}
