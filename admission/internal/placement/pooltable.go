package placement

import (
	"cmp"
	"maps"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"
)

// poolTable groups ResourceSlices into pools, and applies the taint rules to them.
type poolTable struct {
	allocator *allocator

	entries map[poolID]*poolEntry
	ofSlice map[string]poolID
	// sorted has the values of entries, or is nil until they are needed.
	sorted []*poolEntry
	// spanning are the pools that belong to no single node, sorted.
	spanning []*poolEntry
	rules    map[string]*resourcev1.DeviceTaintRule
}

func newPoolTable(allocator *allocator) *poolTable {
	return &poolTable{
		allocator: allocator,
		entries:   map[poolID]*poolEntry{},
		ofSlice:   map[string]poolID{},
		rules:     map[string]*resourcev1.DeviceTaintRule{},
	}
}

func (t *poolTable) entry(id poolID) *poolEntry {
	entry := t.entries[id]
	if entry == nil {
		entry = &poolEntry{id: id}
		t.entries[id] = entry
		t.sorted = nil
	}
	return entry
}

func (t *poolTable) forgetIfUnused(entry *poolEntry) {
	if len(entry.slices)+len(entry.claims) == 0 {
		delete(t.entries, entry.id)
		t.sorted = nil
	}
}

// setSlice stores a slice, or deletes it if nil, and returns the pools that must be built again.
func (t *poolTable) setSlice(name string, slice *resourcev1.ResourceSlice) []*poolEntry {
	var affected []*poolEntry
	if id, ok := t.ofSlice[name]; ok {
		entry := t.entries[id]
		entry.slices = slices.DeleteFunc(entry.slices, func(s *resourcev1.ResourceSlice) bool { return s.Name == name })
		delete(t.ofSlice, name)
		affected = append(affected, entry)
	}
	if slice != nil {
		entry := t.entry(poolOf(slice))
		entry.slices = append(entry.slices, slice)
		t.ofSlice[name] = entry.id
		affected = append(affected, entry)
	}
	return slices.Compact(affected)
}

func (t *poolTable) newPool(all []*resourcev1.ResourceSlice) *pool {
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
		slice = t.applyRules(slice)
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
	if t.allocator.features.ConsumableCapacity {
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

// applyRules returns the slice with the rules' taints, since the allocator reads taints only there.
func (t *poolTable) applyRules(slice *resourcev1.ResourceSlice) *resourcev1.ResourceSlice {
	var names []string
	for name, rule := range t.rules {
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
		rule := &t.rules[name].Spec
		for i, device := range tainted.Spec.Devices {
			if ptr.Deref(rule.DeviceSelector.Device, device.Name) == device.Name {
				tainted.Spec.Devices[i].Taints = append(slices.Clip(device.Taints), rule.Taint)
			}
		}
	}
	return &tainted
}

// localPools makes the pools of an assumed node.
func (t *poolTable) localPools(node string, all []*resourcev1.ResourceSlice) []*pool {
	groups := map[poolID][]*resourcev1.ResourceSlice{}
	for _, original := range all {
		slice := *original
		slice.Spec.NodeName = &node
		groups[poolOf(original)] = append(groups[poolOf(original)], &slice)
	}
	var pools []*pool
	for _, id := range slices.SortedFunc(maps.Keys(groups), poolID.compare) {
		pools = append(pools, t.newPool(groups[id]))
	}
	return pools
}

// somePoolHas reports whether one of the chosen pools has a device of the class, which may be nil.
func (t *poolTable) somePoolHas(b *budget, class *resourcev1.DeviceClass, among func(*pool) bool) bool {
	if class == nil {
		return false
	}
	selector := newSelector(class.Spec.Selectors)
	if t.sorted == nil {
		t.sorted = slices.SortedFunc(maps.Values(t.entries), comparePools)
	}
	return slices.ContainsFunc(t.sorted, func(entry *poolEntry) bool {
		return entry.pool != nil && among(entry.pool) && t.allocator.match(b, selector, entry.pool).matched > 0
	})
}
