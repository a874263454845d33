package placement

import (
	"iter"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/internal/nodestate"
)

// View overlays a Cluster. It records differences, so it stays right while the
// Cluster changes under it.
type View struct {
	cluster *Cluster
	// absences are the arguments of Without, kept for owners that appear later.
	absences []func(types.UID) bool
	gone     sets.Set[types.UID]
	holds    map[string][]*plannedPod // by node
	holders  uint64
	lastHold *heldAssignments
	assumed  map[string]*Assumed
	restored map[string]Inventory // by node

	// released, snapshot and dirty are derived from the fields above.
	released sets.Set[*claimEntry]
	snapshot *snapshot
	dirty    sets.Set[string]
}

// View returns an empty overlay.
func (c *Cluster) View() *View {
	return &View{cluster: c, holds: map[string][]*plannedPod{}, assumed: map[string]*Assumed{}, restored: map[string]Inventory{}, dirty: sets.New[string]()}
}

// Fork returns a copy that changes independently.
func (v *View) Fork() *View {
	current := v.current()
	fork := *v
	fork.gone = maps.Clone(v.gone)
	fork.holds = maps.Clone(v.holds)
	fork.assumed = maps.Clone(v.assumed)
	fork.restored = maps.Clone(v.restored)
	fork.dirty = sets.New[string]()
	if v.snapshot != nil {
		fork.snapshot = current.overlay()
	}
	return &fork
}

// Without returns a fork that lacks the pods, assignments and holds of the owners for
// which gone is true, and the claims that only their pods use. It also lacks
// abandoned claims, since those are about to be freed. Gone is called now for
// the owners there are, and later for any that appear.
func (v *View) Without(gone func(owner types.UID) bool) *View {
	return v.without(gone, maps.Keys(v.cluster.owners))
}

// WithoutOwners is Without for a set, which must not change. Its cost does not depend on how many owners stay.
func (v *View) WithoutOwners(gone sets.Set[types.UID]) *View {
	return v.without(gone.Has, maps.Keys(gone))
}

func (v *View) without(gone func(types.UID) bool, candidates iter.Seq[types.UID]) *View {
	fork := v.Fork()
	if fork.snapshot == nil {
		fork.snapshot = v.cluster.refresh().overlay()
	}
	fork.absences = append(slices.Clip(v.absences), gone)
	if fork.gone == nil {
		fork.gone = sets.New[types.UID]()
	}
	leaving := sets.New[types.UID]()
	for uid := range candidates {
		if v.cluster.owners[uid] != nil && gone(uid) && !fork.gone.Has(uid) {
			fork.gone.Insert(uid)
			leaving.Insert(uid)
		}
	}
	isGone := func(p *plannedPod) bool { return gone(p.owner) }
	for node, holds := range fork.holds {
		if slices.ContainsFunc(holds, isGone) {
			fork.holds[node] = slices.DeleteFunc(slices.Clone(holds), isGone)
			fork.dirty.Insert(node)
		}
	}
	fork.released = v.released.Clone()
	fork.release(leaving, fork.dirty)
	// Even with no node dirty, the shared state may have changed.
	fork.rebuildDirty()
	return fork
}

// Gone returns the owners that the view lacks. The caller must not modify it.
func (v *View) Gone() sets.Set[types.UID] { return v.gone }

// Hold adds assignments to this view only. They act like reserved ones and come after them.
func (v *View) Hold(owner types.UID, assignments []Assignment) {
	v.holders++
	v.lastHold = &heldAssignments{owner, assignments, v.lastHold}
	for i, assignment := range assignments {
		hold := &plannedPod{kind: heldPod, age: v.holders, index: i, owner: owner, pod: assignment.Pod, node: assignment.Node}
		v.holds[assignment.Node] = append(slices.Clip(v.holds[assignment.Node]), hold)
		v.dirty.Insert(assignment.Node)
	}
}

// heldAssignments is one call of Hold. Forks share the calls before them.
type heldAssignments struct {
	owner       types.UID
	assignments []Assignment
	previous    *heldAssignments
}

// Held lists all that was passed to Hold, with its owner.
func (v *View) Held() iter.Seq2[types.UID, Assignment] {
	return func(yield func(types.UID, Assignment) bool) {
		for held := v.lastHold; held != nil; held = held.previous {
			for _, assignment := range held.assignments {
				if !yield(held.owner, assignment) {
					return
				}
			}
		}
	}
}

// Assumed is a node as it will be once it has booted.
type Assumed struct {
	Node   *corev1.Node
	Slices []*resourcev1.ResourceSlice
	// Daemons are the pods that will run there before any job.
	Daemons []*Pod
}

// Assume adds a node to this view. It hides a real node of the same name, with
// its own slices and pods, and then counts as Starting; otherwise it counts as New.
func (v *View) Assume(node Assumed) {
	v.assumed[node.Node.Name] = &node
	v.dirty.Insert(node.Node.Name)
}

func (v *View) assumedNodeInfo(node *Assumed, exists bool) *nodeInfo {
	s := newStaticInfo(node.Node, nodestate.Starting, v.cluster.classifier)
	s.assumed = true
	if !exists {
		s.tier = New
	}
	return newNodeInfo(s, v.cluster.assumedPoolsOf(node))
}

// assumedPools are those of an assumed node, with nothing allocated.
type assumedPools struct {
	// slices are kept so that no others can get their addresses.
	slices []*resourcev1.ResourceSlice
	states []*devicePoolState
}

// assumedPoolsOf remembers its answers, since every job that does not fit is tried on the same new nodes.
func (c *Cluster) assumedPoolsOf(node *Assumed) []*devicePoolState {
	key := digestOf(node.Node.Name).and(digestOf(c.referencesVersion))
	for _, slice := range node.Slices {
		key = key.and(digestOf(slice))
	}
	pools, ok := c.assumedPools.get(key)
	if !ok {
		pools.slices = slices.Clone(node.Slices)
		for _, p := range c.pools.localPools(node.Node.Name, node.Slices) {
			pools.states = append(pools.states, newDevicePoolState(p))
		}
		c.assumedPools.put(key, pools)
	}
	return slices.Clone(pools.states)
}

// current returns the view's snapshot, up to date.
func (v *View) current() *snapshot {
	base := v.cluster.refresh()
	switch {
	case v.snapshot == nil && len(v.dirty) == 0:
		return base
	case v.snapshot == nil:
		v.snapshot = base.overlay()
	case v.snapshot.version != base.version:
		v.rebase(base)
	case len(v.dirty) == 0:
		return v.snapshot
	}
	v.rebuildDirty()
	return v.snapshot
}

func (v *View) rebuildDirty() {
	v.rebuild(v.snapshot, v.dirty)
	v.dirty = sets.New[string]()
}

// rebase lays the view's differences over a newer snapshot. It keeps the nodes
// that no change has touched and marks the others dirty.
func (v *View) rebase(base *snapshot) {
	c, old := v.cluster, v.snapshot
	differing := sets.KeySet(v.holds).Union(sets.KeySet(v.assumed)).Union(sets.KeySet(v.restored))
	if len(v.absences) > 0 {
		for uid, owner := range c.owners {
			if owner.since > old.version && slices.ContainsFunc(v.absences, func(gone func(types.UID) bool) bool { return gone(uid) }) {
				v.gone.Insert(uid)
			}
		}
		v.released = sets.New[*claimEntry]()
		v.release(v.gone, differing)
	}
	v.snapshot = base.overlay()
	for name := range differing {
		var revision uint64
		if entry := c.nodes[name]; entry != nil {
			revision = entry.revision
		}
		if info := old.nodes[name]; info != nil && !info.coupled && info.revision == revision && c.referencesVersion <= old.version {
			v.snapshot.put(name, info)
		} else {
			v.dirty.Insert(name)
		}
	}
}

// release finds the claims that nobody in the view uses, and adds to nodes all
// whose load differs for that reason or because one of the owners is gone.
func (v *View) release(owners sets.Set[types.UID], nodes sets.Set[string]) {
	c := v.cluster
	stays := func(key types.NamespacedName) bool { return c.pods[key] != nil && !v.gone.Has(c.pods[key].owner) }
	release := func(claim *claimEntry) {
		if slices.ContainsFunc(claim.pods, stays) {
			return
		}
		v.released.Insert(claim)
		for _, device := range claim.allocated {
			if p := c.pools.entries[device.pool].pool; p != nil && p.node != "" {
				nodes.Insert(p.node)
			}
		}
	}
	for claim := range c.abandoned {
		release(claim)
	}
	for uid := range owners {
		owner := c.owners[uid]
		if owner == nil {
			continue
		}
		for pod := range owner.pods {
			for _, claim := range c.claimsOf[pod.key] {
				release(claim)
			}
			if pod.node != "" {
				nodes.Insert(pod.node)
			}
		}
		for _, p := range owner.planned {
			nodes.Insert(p.node)
		}
	}
}
