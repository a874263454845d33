package placement

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// nodeInfo is a node with its load. Once in a snapshot it is immutable.
type nodeInfo struct {
	*staticInfo
	name string
	free amounts
	// pools are the node's own pools, sorted.
	pools []*devicePoolState
	pods  []*podInfo
	// held are the pods of a view's holds, and those that DaemonSets have yet to make.
	// They may never come, so they keep other pods away but satisfy no pod's affinity.
	held []*podInfo
	// hasPodTerms is true if one of the pods, held or not, hasTerms.
	hasPodTerms bool
	// expectsDaemons is true if the pod of some DaemonSet has yet to land.
	expectsDaemons bool
	// overcommitted is true when the node's assignments do not all fit.
	overcommitted bool
	// coupled is true when one of the assignments depends on the shared state.
	coupled bool
	// revision is that of the node's entry when the node was built.
	revision uint64

	// freeDevices and freeCPU are what nodes are ordered by.
	freeDevices int
	freeCPU     int64
}

func newNodeInfo(s *staticInfo, pools []*devicePoolState) *nodeInfo {
	return &nodeInfo{staticInfo: s, name: s.node.Name, free: slices.Clone(s.allocatable), pools: pools}
}

func (info *nodeInfo) clone() *nodeInfo {
	next := *info
	next.free = slices.Clone(info.free)
	next.pods = slices.Clip(info.pods)
	next.held = slices.Clip(info.held)
	return &next
}

func (info *nodeInfo) add(pod *podInfo, held bool) {
	info.free.subtract(pod.requests)
	if held {
		info.held = append(info.held, pod)
	} else {
		info.pods = append(info.pods, pod)
	}
	info.hasPodTerms = info.hasPodTerms || pod.hasTerms()
}

// measure sets the fields that order nodes.
func (info *nodeInfo) measure() {
	info.freeDevices = countFree(info.pools) + info.free.gpus()
	info.freeCPU = info.free.get(corev1.ResourceCPU)
}

// compareNodes orders by tier and then fullest first, which keeps whole nodes free.
func compareNodes(a, b *nodeInfo) int {
	if order := cmp.Or(cmp.Compare(a.tier, b.tier), cmp.Compare(a.freeDevices, b.freeDevices), cmp.Compare(a.freeCPU, b.freeCPU)); order != 0 {
		return order
	}
	// Shorter first, so that node-2 comes before node-10.
	return cmp.Or(cmp.Compare(len(a.name), len(b.name)), cmp.Compare(a.name, b.name))
}

func (info *nodeInfo) portInUse(port hostPort) bool {
	uses := func(pod *podInfo) bool { return slices.ContainsFunc(pod.ports, port.conflicts) }
	return slices.ContainsFunc(info.pods, uses) || slices.ContainsFunc(info.held, uses)
}
