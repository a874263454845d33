package placement

import (
	"maps"
	"slices"
	"sort"

	"k8s.io/apimachinery/pkg/util/sets"
)

// snapshot is all nodes at one version of the Cluster. A view's snapshot holds
// only the nodes that differ from its parent's.
type snapshot struct {
	parent       *snapshot
	version      uint64
	nodes        map[string]*nodeInfo
	sorted       []*nodeInfo // all nodes, by compareNodes
	shared       sharedState
	coupled      []string    // nodes that must be simulated together, since their planned pods use the shared state
	withPodTerms []*nodeInfo // those of sorted that have hasPodTerms
}

func (s *snapshot) get(name string) *nodeInfo {
	if info, ok := s.nodes[name]; ok || s.parent == nil {
		return info
	}
	return s.parent.nodes[name]
}

// overlay returns a snapshot that starts out equal and changes independently.
func (s *snapshot) overlay() *snapshot {
	next := *s
	next.sorted = slices.Clone(s.sorted)
	next.withPodTerms = slices.Clone(s.withPodTerms)
	if s.parent == nil {
		next.parent = s
		next.nodes = map[string]*nodeInfo{}
	} else {
		next.nodes = maps.Clone(s.nodes)
	}
	return &next
}

// put replaces a node, or removes it if nil.
func (s *snapshot) put(name string, next *nodeInfo) {
	if old := s.get(name); old != nil {
		s.sorted = deleteSorted(s.sorted, old)
		if old.hasPodTerms {
			s.withPodTerms = deleteSorted(s.withPodTerms, old)
		}
	}
	store(s.nodes, name, next)
	if next != nil {
		s.sorted = insertSorted(s.sorted, next)
		if next.hasPodTerms {
			s.withPodTerms = insertSorted(s.withPodTerms, next)
		}
	}
}

func insertSorted(nodes []*nodeInfo, info *nodeInfo) []*nodeInfo {
	i, _ := slices.BinarySearchFunc(nodes, info, compareNodes)
	return slices.Insert(nodes, i, info)
}

func deleteSorted(nodes []*nodeInfo, info *nodeInfo) []*nodeInfo {
	i, _ := slices.BinarySearchFunc(nodes, info, compareNodes)
	return slices.Delete(nodes, i, i+1)
}

// withFree returns the nodes of a tier that have at least so many free devices, fullest first.
func (s *snapshot) withFree(tier Tier, devices int) []*nodeInfo {
	from := func(tier Tier, devices int) int {
		return sort.Search(len(s.sorted), func(i int) bool {
			info := s.sorted[i]
			return info.tier > tier || info.tier == tier && info.freeDevices >= devices
		})
	}
	return s.sorted[from(tier, devices):from(tier+1, 0)]
}

// refresh brings the Cluster's own snapshot up to date.
func (c *Cluster) refresh() *snapshot {
	if c.snapshot.version != c.version {
		c.View().rebuild(c.snapshot, c.dirty)
		for name := range c.dirty {
			c.expectingNodes.Delete(name)
			if info := c.snapshot.get(name); info != nil && info.expectsDaemons {
				c.expectingNodes.Insert(name)
			}
			if entry := c.nodes[name]; entry != nil && entry.empty() {
				delete(c.nodes, name)
			}
		}
		c.dirty = sets.New[string]()
	}
	return c.snapshot
}

// rebuild makes the named nodes anew, as the view sees them, and the coupled ones with them.
func (v *View) rebuild(s *snapshot, names sets.Set[string]) {
	names.Insert(s.coupled...)
	nodes, planned := v.withRealLoad(names)
	s.shared = v.simulate(nodes, planned)
	s.coupled = nil
	s.version = v.cluster.version
	for name := range names {
		info := nodes[name]
		if info != nil {
			v.cluster.allocator.steps += putSteps + len(info.pods)/8
			info.measure()
			if info.coupled {
				s.coupled = append(s.coupled, name)
			}
		}
		s.put(name, info)
	}
}

// withRealLoad returns those of the nodes that exist, with their real load, and their planned pods in order.
func (v *View) withRealLoad(names sets.Set[string]) (map[string]*nodeInfo, []*plannedPod) {
	nodes := make(map[string]*nodeInfo, len(names))
	var planned []*plannedPod
	for name := range names {
		entry := v.cluster.nodes[name]
		if entry == nil {
			entry = &nodeEntry{}
		}
		if assumed := v.assumed[name]; assumed != nil {
			nodes[name] = v.assumedNodeInfo(assumed, entry.staticInfo != nil)
			for i, daemon := range assumed.Daemons {
				planned = append(planned, &plannedPod{kind: daemonPod, index: i, pod: daemon, node: name})
			}
		} else if entry.staticInfo != nil {
			daemons := v.cluster.daemons.expectedOn(name, entry)
			planned = append(planned, daemons...)
			nodes[name] = v.realNodeInfo(v.restoredEntry(name, entry))
			nodes[name].expectsDaemons = len(daemons) > 0
		} else {
			continue
		}
		nodes[name].revision = entry.revision
		for _, p := range entry.planned {
			if !v.gone.Has(p.owner) {
				planned = append(planned, p)
			}
		}
		planned = append(planned, v.holds[name]...)
	}
	slices.SortFunc(planned, comparePlanned)
	return nodes, planned
}

func (v *View) realNodeInfo(entry *nodeEntry) *nodeInfo {
	info := newNodeInfo(entry.staticInfo, v.poolStates(entry.pools))
	info.pods = make([]*podInfo, 0, len(entry.pods))
	for _, pod := range entry.pods {
		if !v.gone.Has(pod.owner) {
			info.add(&pod.podInfo, false)
		}
	}
	return info
}

func (v *View) poolStates(pools []*poolEntry) []*devicePoolState {
	states := make([]*devicePoolState, len(pools))
	for i, entry := range pools {
		intact := len(v.released) == 0 || !slices.ContainsFunc(entry.claims, v.released.Has)
		if intact && entry.state != nil {
			states[i] = entry.state
			continue
		}
		var allocated []allocatedDevice
		for _, claim := range entry.claims {
			if !v.released.Has(claim) {
				allocated = append(allocated, claim.allocated...)
			}
		}
		states[i] = newDevicePoolState(entry.pool).with(allocated)
		if intact {
			entry.state = states[i]
		}
	}
	return states
}
