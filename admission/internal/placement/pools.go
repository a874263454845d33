package placement

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"
)

type poolID struct{ driver, name string }

func poolOf(slice *resourcev1.ResourceSlice) poolID {
	return poolID{slice.Spec.Driver, slice.Spec.Pool.Name}
}

func (id poolID) compare(other poolID) int {
	return cmp.Or(cmp.Compare(id.driver, other.driver), cmp.Compare(id.name, other.name))
}

// poolEntry is everything that refers to a pool's name. The pool may not exist.
type poolEntry struct {
	id     poolID
	slices []*resourcev1.ResourceSlice
	claims []*claimEntry
	pool   *pool
	state  *devicePoolState // with all of claims; nil until needed
}

func comparePools(a, b *poolEntry) int { return a.id.compare(b.id) }

// pool is the newest generation of a pool, with taint rules applied. It is immutable.
type pool struct {
	id        poolID
	published []*resourcev1.ResourceSlice // without the rules' taints
	slices    []*resourcev1.ResourceSlice
	complete  bool
	// node is the only node that the pool reaches, or empty.
	node string
	// err says why the allocator must not be shown the pool.
	err error
	// devices is empty while the pool is incomplete or has an error.
	devices []*resourcev1.Device
	digest  digest

	// Where a pool that spans nodes reaches.
	everywhere bool
	nodeNames  []string
	selectors  []*nodeaffinity.LazyErrorNodeSelector
}

func (c *Cluster) newPool(all []*resourcev1.ResourceSlice) *pool {
	if len(all) == 0 {
		return nil
	}
	newest := slices.MaxFunc(all, func(a, b *resourcev1.ResourceSlice) int {
		return cmp.Compare(a.Spec.Pool.Generation, b.Spec.Pool.Generation)
	}).Spec.Pool.Generation
	p := &pool{id: poolOf(all[0])}
	p.published = slices.DeleteFunc(slices.Clone(all), func(s *resourcev1.ResourceSlice) bool { return s.Spec.Pool.Generation != newest })
	slices.SortFunc(p.published, func(a, b *resourcev1.ResourceSlice) int { return cmp.Compare(a.Name, b.Name) })
	p.node = ptr.Deref(p.published[0].Spec.NodeName, "")
	split := withCountersApart(p.published)
	for _, slice := range split {
		// Where slices disagree, or there are too many, it is for the allocator to say.
		count := slice.Spec.Pool.ResourceSliceCount
		p.complete = p.complete || 0 < count && count <= int64(len(split))
		slice = c.applyRules(slice)
		p.slices = append(p.slices, slice)
		p.digest = p.digest.and(digestBytes(encode(slice.Spec.DeepCopy())))
		if ptr.Deref(slice.Spec.NodeName, "") != p.node {
			p.node = ""
		}
		for i := range slice.Spec.Devices {
			p.devices = append(p.devices, &slice.Spec.Devices[i])
		}
	}
	if p.node == "" {
		for _, slice := range p.slices {
			p.addReach(slice.Spec.NodeName, slice.Spec.AllNodes, slice.Spec.NodeSelector)
		}
		for _, device := range p.devices {
			p.addReach(device.NodeName, device.AllNodes, device.NodeSelector)
		}
	}
	if c.features.allocator.ConsumableCapacity {
		p.err = checkDevices(p.devices)
	}
	if p.err != nil {
		p.slices = nil
	}
	if !p.complete || p.err != nil {
		p.devices = nil
	}
	return p
}

func (p *pool) addReach(name *string, all *bool, selector *corev1.NodeSelector) {
	p.everywhere = p.everywhere || ptr.Deref(all, false)
	if name != nil && !slices.Contains(p.nodeNames, *name) {
		p.nodeNames = append(p.nodeNames, *name)
	}
	if selector != nil {
		p.selectors = append(p.selectors, nodeaffinity.NewLazyErrorNodeSelector(selector))
	}
}

// reach is zero if a spanning pool has nothing for the node, and otherwise
// tells apart the ways in which the node's labels can match.
func (p *pool) reach(node *corev1.Node) digest {
	var result digest
	if p.everywhere || slices.Contains(p.nodeNames, node.Name) {
		result = 1
	}
	for i, selector := range p.selectors {
		if matches, _ := selector.Match(node); matches {
			result = result.and(digest(i))
		}
	}
	return result
}

func (p *pool) indexOf(device string) int {
	return slices.IndexFunc(p.devices, func(d *resourcev1.Device) bool { return d.Name == device })
}

// sharesByDefault reports whether a request with no capacity can get part of a device.
func (p *pool) sharesByDefault() bool {
	return p != nil && slices.ContainsFunc(p.devices, func(device *resourcev1.Device) bool {
		for _, capacity := range device.Capacity {
			if capacity.RequestPolicy != nil && capacity.RequestPolicy.Default != nil {
				return true
			}
		}
		return false
	})
}

func (c *Cluster) poolEntry(id poolID) *poolEntry {
	entry := c.pools[id]
	if entry == nil {
		entry = &poolEntry{id: id}
		c.pools[id] = entry
		c.sortedPools = nil
	}
	return entry
}

func (c *Cluster) forgetIfUnused(entry *poolEntry) {
	if len(entry.slices)+len(entry.claims) == 0 {
		delete(c.pools, entry.id)
		c.sortedPools = nil
	}
}

func (c *Cluster) replaceSlice(name string, slice *resourcev1.ResourceSlice) bool {
	var affected []*poolEntry
	if id, ok := c.slices[name]; ok {
		entry := c.pools[id]
		entry.slices = slices.DeleteFunc(entry.slices, func(s *resourcev1.ResourceSlice) bool { return s.Name == name })
		delete(c.slices, name)
		affected = append(affected, entry)
	}
	if slice != nil {
		entry := c.poolEntry(poolOf(slice))
		entry.slices = append(entry.slices, slice)
		c.slices[name] = entry.id
		affected = append(affected, entry)
	}
	before := c.version
	for _, entry := range slices.Compact(affected) {
		c.rebuildPool(entry)
		c.forgetIfUnused(entry)
	}
	return c.version != before
}

func (c *Cluster) rebuildPool(entry *poolEntry) {
	old, next := entry.pool, c.newPool(entry.slices)
	if old == next || old != nil && next != nil && old.digest == next.digest {
		return
	}
	entry.pool = next
	entry.state = nil
	if old != nil {
		list := c.listFor(old)
		*list = without(*list, entry)
	}
	if next != nil {
		list := c.listFor(next)
		*list = append(*list, entry)
		slices.SortFunc(*list, comparePools)
	}
	if old.sharesByDefault() || next.sharesByDefault() {
		c.touchClasses()
	}
	c.inventoryVersion = c.version
}

// listFor returns the list that the pool belongs in, and notes that it changes.
func (c *Cluster) listFor(p *pool) *[]*poolEntry {
	if p.node != "" {
		return &c.touchInventory(p.node).pools
	}
	c.touchClasses()
	return &c.spanning
}

func (c *Cluster) replaceRule(name string, rule *resourcev1.DeviceTaintRule) bool {
	old := c.rules[name]
	changed := c.features.taintRules && replace(c.rules, name, rule, c.touchReferences, func(r *resourcev1.DeviceTaintRule) any { return r.Spec })
	if changed {
		for id, entry := range c.pools {
			if ruleReaches(old, id) || ruleReaches(rule, id) {
				c.rebuildPool(entry)
			}
		}
	}
	return changed
}

func ruleReaches(rule *resourcev1.DeviceTaintRule, id poolID) bool {
	if rule == nil || rule.Spec.DeviceSelector == nil {
		return false
	}
	selector := rule.Spec.DeviceSelector
	return ptr.Deref(selector.Driver, id.driver) == id.driver && ptr.Deref(selector.Pool, id.name) == id.name
}

// applyRules returns the slice with the rules' taints, since the allocator reads taints only there.
func (c *Cluster) applyRules(slice *resourcev1.ResourceSlice) *resourcev1.ResourceSlice {
	var names []string
	for name, rule := range c.rules {
		if ruleReaches(rule, poolOf(slice)) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return slice
	}
	slices.Sort(names)
	tainted := *slice
	tainted.Spec.Devices = slices.Clone(slice.Spec.Devices)
	for _, name := range names {
		rule := &c.rules[name].Spec
		for i, device := range tainted.Spec.Devices {
			if ptr.Deref(rule.DeviceSelector.Device, device.Name) == device.Name {
				tainted.Spec.Devices[i].Taints = append(slices.Clip(device.Taints), rule.Taint)
			}
		}
	}
	return &tainted
}

// localPools makes the pools of an assumed node.
func (c *Cluster) localPools(node string, all []*resourcev1.ResourceSlice) []*pool {
	groups := map[poolID][]*resourcev1.ResourceSlice{}
	for _, original := range all {
		slice := *original
		slice.Spec.NodeName = &node
		groups[poolOf(original)] = append(groups[poolOf(original)], &slice)
	}
	var pools []*pool
	for _, id := range slices.SortedFunc(maps.Keys(groups), poolID.compare) {
		pools = append(pools, c.newPool(groups[id]))
	}
	return pools
}

// LocalSlices returns the slices of the complete, newest pools that belong to this node alone.
func (c *Cluster) LocalSlices(node string) []*resourcev1.ResourceSlice {
	var result []*resourcev1.ResourceSlice
	if entry := c.nodes[node]; entry != nil {
		for _, local := range entry.pools {
			if published := local.pool.published; published[0].Spec.Pool.ResourceSliceCount == int64(len(published)) {
				result = append(result, published...)
			}
		}
	}
	return result
}

// ServedLocally reports whether some node's own slices hold a device of the class, free or not.
func (c *Cluster) ServedLocally(ctx context.Context, class string) bool {
	return c.somePoolHas(c.allocator.newBudget(ctx, math.MaxInt), class, func(p *pool) bool { return p.node != "" })
}

func (c *Cluster) somePoolHas(b *budget, className string, among func(*pool) bool) bool {
	class := c.classes[className]
	if class == nil {
		return false
	}
	selector := newSelector(class.Spec.Selectors)
	if c.sortedPools == nil {
		c.sortedPools = slices.SortedFunc(maps.Values(c.pools), comparePools)
	}
	return slices.ContainsFunc(c.sortedPools, func(entry *poolEntry) bool {
		return entry.pool != nil && among(entry.pool) && c.allocator.match(b, selector, entry.pool).matched > 0
	})
}
