package placement

import (
	"cmp"
	"fmt"
	"runtime/debug"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Assignment is one pod's planned node.
type Assignment struct {
	PodSet string
	Pod    *Pod
	Node   string
	Tier   Tier
	// Usage is what the pod would be charged there. Admin access counts nothing,
	// and an extended resource counts under Resources even where DRA serves it.
	Usage v1alpha1.Usage
}

// plannedPod is a pod that is expected on a node.
type plannedPod struct {
	kind  plannedKind
	age   uint64 // lower is older
	index int
	owner types.UID
	pod   *Pod
	node  string
}

type plannedKind int

// Planned pods are simulated in this order.
const (
	daemonPod plannedKind = iota
	reservedPod
	heldPod
)

func comparePlanned(a, b *plannedPod) int {
	return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.age, b.age), cmp.Compare(a.index, b.index), cmp.Compare(a.node, b.node))
}

// Reserve replaces the owner's assignments: capacity kept for planned pods that have not
// settled yet. Assignments are simulated on top of a node's real load, oldest owner
// first, again whenever that load changes, since the scheduler may pick other
// devices. A node whose assignments no longer all fit accepts no other pod. A assignment on
// an unknown node is kept, and counts if the node appears. Usage is not read.
func (c *Cluster) Reserve(owner types.UID, assignments []Assignment) bool {
	entry := c.owner(owner)
	defer c.forgetIfIdle(owner)
	old := entry.planned
	if slices.EqualFunc(old, assignments, func(p *plannedPod, assignment Assignment) bool {
		return p.pod == assignment.Pod && p.node == assignment.Node
	}) {
		return false
	}
	c.version++
	age := c.version
	if len(old) > 0 {
		age = old[0].age
	}

	// A gang settles pod by pod, so only the nodes whose assignments differ are touched.
	before, after := map[string][]*plannedPod{}, map[string][]*plannedPod{}
	for _, p := range old {
		before[p.node] = append(before[p.node], p)
	}
	entry.planned = nil
	for i, assignment := range assignments {
		p := &plannedPod{kind: reservedPod, age: age, index: i, owner: owner, pod: assignment.Pod, node: assignment.Node}
		entry.planned = append(entry.planned, p)
		after[p.node] = append(after[p.node], p)
	}
	frees := false
	for name := range sets.KeySet(before).Union(sets.KeySet(after)) {
		was, is := before[name], after[name]
		onlyAdds := len(is) >= len(was) && slices.EqualFunc(was, is[:len(was)], func(a, b *plannedPod) bool { return a.pod == b.pod })
		if !onlyAdds || len(is) > len(was) {
			c.touch(name)
		}
		frees = frees || !onlyAdds || slices.ContainsFunc(is[len(was):], func(p *plannedPod) bool { return c.awaited.isHelpedBy(&p.pod.podInfo, c.namespaces) })
		node := c.nodes[name]
		node.planned = append(slices.DeleteFunc(node.planned, func(p *plannedPod) bool { return p.owner == owner }), after[name]...)
		c.plannedNodes.Insert(name)
		if len(node.planned) == 0 {
			c.plannedNodes.Delete(name)
		}
	}
	if frees {
		c.noteFreed()
	}
	return true
}

// simulate adds the planned pods to their nodes, in order, and returns the shared state after them.
func (v *View) simulate(nodes map[string]*nodeInfo, planned []*plannedPod) sharedState {
	shared := sharedState{pools: v.poolStates(v.cluster.pools.spanning), released: v.released, volumes: volumeState{gone: v.gone}}
	for _, p := range planned {
		info := nodes[p.node]
		fits := v.cluster.takeFor(p, info, &shared)
		switch {
		case p.kind != daemonPod:
			info.add(&p.pod.podInfo, p.kind == heldPod)
			info.overcommitted = info.overcommitted || !fits
		case fits || info.assumed:
			// On a real node, a daemon that does not fit stays pending and takes nothing.
			info.add(&p.pod.podInfo, !info.assumed)
		}
	}
	return shared
}

// takeFor takes a planned pod's devices and volumes from the node and the shared state, and reports whether the pod fits.
func (c *Cluster) takeFor(p *plannedPod, info *nodeInfo, shared *sharedState) (fits bool) {
	// Every later question about any job simulates this pod, so a panic here would fail them all.
	defer func() {
		if cause := recover(); cause != nil {
			klog.Background().Error(fmt.Errorf("panic: %v", cause), "A planned pod cannot be allocated, so its node takes no other",
				"node", p.node, "owner", p.owner, "stack", string(debug.Stack()))
		}
	}()
	c.allocator.steps += putSteps
	resolved := c.resolve(p.pod)
	coupled := p.pod.namesClaims() || len(resolved.spanning)+len(resolved.contested) > 0
	info.coupled = info.coupled || coupled
	if resolved.err != nil {
		return false
	}
	if resolved.checkLoad(info, *shared).none() {
		if got, _ := c.allocate(c.allocator.unlimited(), resolved, info, *shared); got != nil {
			*shared = resolved.take(got, info, *shared)
			return true
		}
	}
	if coupled && p.kind != daemonPod {
		*shared = c.takeSharedAnyway(resolved, info, *shared)
	}
	return false
}

// takeSharedAnyway takes from the shared state for an assignment that does not fit just now, as
// happens while a pod's claims are allocated and its assignment still counts. Closing
// its node is not enough, since pods on other nodes could take its share.
func (c *Cluster) takeSharedAnyway(resolved *resolvedPod, info *nodeInfo, shared sharedState) sharedState {
	idle := newNodeInfo(info.staticInfo, unused(info.pools))
	if got, _ := c.allocate(c.allocator.unlimited(), resolved, idle, shared); got != nil {
		return resolved.take(got, idle, shared)
	}
	// Too little is left in a spanning pool, so all of that is kept.
	unusedShared := shared
	unusedShared.pools = unused(shared.pools)
	got, _ := c.allocate(c.allocator.unlimited(), resolved, idle, unusedShared)
	if got == nil {
		return shared
	}
	kept := *got
	kept.allocated = nil
	for _, s := range shared.pools {
		if s.supplies(got.allocated) {
			for _, device := range s.pool.devices {
				kept.allocated = append(kept.allocated, allocatedDevice{pool: s.pool.id, name: device.Name})
			}
		}
	}
	return resolved.take(&kept, idle, shared)
}

// MayGoFirst reports whether the node's other assignments would still fit if one of
// the owner's assignments for this pod were allocated before them. It is true when
// they do not all fit anyway.
func (c *Cluster) MayGoFirst(owner types.UID, pod *Pod, node string) bool {
	current := c.refresh()
	if info := current.get(node); info == nil || info.overcommitted {
		return true
	}
	// Pods that differ only in what they do not get from DRA take the same devices in any order.
	key := c.resolve(pod).needs.Key
	if key == "" || !slices.ContainsFunc(c.nodes[node].planned, func(p *plannedPod) bool {
		other := c.resolve(p.pod).needs.Key
		return other != "" && other != key
	}) {
		return true
	}
	view := c.View()
	nodes, planned := view.withRealLoad(sets.New(current.coupled...).Insert(node))
	own := func(p *plannedPod) bool { return p.node == node && p.owner == owner }
	i := slices.IndexFunc(planned, func(p *plannedPod) bool { return own(p) && p.pod == pod })
	if i < 0 {
		i = slices.IndexFunc(planned, func(p *plannedPod) bool { return own(p) && c.resolve(p.pod).needs.Key == key })
	}
	if i >= 0 {
		planned = slices.Delete(planned, i, i+1)
	}
	view.simulate(nodes, slices.Insert(planned, 0, &plannedPod{kind: reservedPod, pod: pod, node: node}))
	return !nodes[node].overcommitted
}
