package placement

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
)

// Inventory is some of what a node offers, or once did: pools of its own, and allocatable resources.
type Inventory struct {
	pools       []*pool
	allocatable amounts
}

// IsEmpty reports whether the inventory has nothing.
func (i Inventory) IsEmpty() bool { return len(i.pools)+len(i.allocatable) == 0 }

// Minus drops the pools and resources that other has, in whatever amount.
func (i Inventory) Minus(other Inventory) Inventory {
	return Inventory{
		pools:       slices.DeleteFunc(slices.Clone(i.pools), func(p *pool) bool { return other.hasPool(p.id) }),
		allocatable: slices.DeleteFunc(slices.Clone(i.allocatable), func(a amount) bool { return other.allocatable.get(a.name) > 0 }),
	}
}

// Plus adds the pools and resources that only other has.
func (i Inventory) Plus(other Inventory) Inventory {
	sum := other.Minus(i)
	sum.pools = append(sum.pools, i.pools...)
	sum.allocatable = append(sum.allocatable, i.allocatable...)
	slices.SortFunc(sum.pools, func(a, b *pool) int { return a.id.compare(b.id) })
	slices.SortFunc(sum.allocatable, func(a, b amount) int { return cmp.Compare(a.name, b.name) })
	return sum
}

func (i Inventory) hasPool(id poolID) bool {
	return slices.ContainsFunc(i.pools, func(p *pool) bool { return p.id == id })
}

// InventoryOf returns what a node offers now, whatever its load. Pools that have no usable device are left out.
func (c *Cluster) InventoryOf(node string) Inventory {
	entry := c.nodes[node]
	if entry == nil || entry.staticInfo == nil {
		return Inventory{}
	}
	inventory := Inventory{allocatable: entry.staticInfo.allocatable}
	for _, local := range entry.pools {
		if len(local.pool.devices) > 0 {
			inventory.pools = append(inventory.pools, local.pool)
		}
	}
	return inventory
}

// Restore gives a real node back, in this view only, what it has stopped offering. Its load stays.
func (v *View) Restore(node string, missing Inventory) {
	v.restored[node] = missing
	v.dirty.Insert(node)
}

// restoredEntry returns a copy of the node's entry with what Restore gave back.
func (v *View) restoredEntry(name string, entry *nodeEntry) *nodeEntry {
	missing, isRestored := v.restored[name]
	if !isRestored {
		return entry
	}
	inventory := v.cluster.InventoryOf(name).Plus(missing)
	restored := *entry
	restored.staticInfo = new(*entry.staticInfo)
	restored.staticInfo.allocatable = inventory.allocatable
	restored.pools = nil
	for _, p := range inventory.pools {
		local := &poolEntry{id: p.id, pool: p}
		if known := v.cluster.pools.entries[p.id]; known != nil {
			local.claims = known.claims
		}
		restored.pools = append(restored.pools, local)
	}
	return &restored
}

// Allocated is a device that a pod's claim was given.
type Allocated struct {
	*resourcev1.DeviceRequestAllocationResult
	// Device is nil if the driver has withdrawn it from a pool that it still publishes.
	Device *resourcev1.Device
}

// AllocatedTo returns a pod's devices from one driver, but for those whose pool is missing or incomplete.
func (c *Cluster) AllocatedTo(pod *corev1.Pod, driver string) (allocated []Allocated) {
	for _, claim := range c.claimsOf[keyOf(pod)] {
		results := claim.object.Status.Allocation.Devices.Results
		for i := range results {
			entry := c.pools.entries[poolID{results[i].Driver, results[i].Pool}]
			if results[i].Driver != driver || entry == nil || entry.pool == nil || !entry.pool.complete {
				continue
			}
			device := Allocated{DeviceRequestAllocationResult: &results[i]}
			if at := entry.pool.indexOf(results[i].Device); at >= 0 {
				device.Device = entry.pool.devices[at]
			}
			allocated = append(allocated, device)
		}
	}
	return allocated
}
