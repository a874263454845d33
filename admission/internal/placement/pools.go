package placement

import (
	"cmp"
	"context"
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

func (c *Cluster) replaceSlice(name string, slice *resourcev1.ResourceSlice) bool {
	before := c.version
	for _, entry := range c.pools.setSlice(name, slice) {
		c.rebuildPool(entry)
		c.pools.forgetIfUnused(entry)
	}
	return c.version != before
}

func (c *Cluster) rebuildPool(entry *poolEntry) {
	old, next := entry.pool, c.pools.newPool(entry.slices)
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
	return &c.pools.spanning
}

func (c *Cluster) replaceRule(name string, rule *resourcev1.DeviceTaintRule) bool {
	old := c.pools.rules[name]
	changed := c.features.taintRules && replace(c.pools.rules, name, rule, c.touchReferences, func(r *resourcev1.DeviceTaintRule) any { return r.Spec })
	if changed {
		for id, entry := range c.pools.entries {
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
	return c.pools.somePoolHas(c.allocator.newBudget(ctx, math.MaxInt), c.classes.byName[class], func(p *pool) bool { return p.node != "" })
}
