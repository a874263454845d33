package placement

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Assignment is room for one pod on one node.
type Assignment struct {
	PodSet string
	Pod    *Pod
	Node   string
	Tier   Tier
	// Usage is what the pod would be charged there. Admin access counts nothing,
	// and an extended resource counts under Resources even where DRA serves it.
	Usage v1alpha1.Usage
}

// booking is a pod that is expected on a node.
type booking struct {
	kind  bookingKind
	age   uint64 // lower is older
	index int
	owner types.UID
	pod   *Pod
	node  string
}

type bookingKind int

// Bookings are simulated in this order.
const (
	daemonBooking bookingKind = iota
	reservedBooking
	heldBooking
)

func compareBookings(a, b *booking) int {
	return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.age, b.age), cmp.Compare(a.index, b.index), cmp.Compare(a.node, b.node))
}

// Reserve replaces the owner's slots: room for planned pods that have not
// settled yet. Assignments are simulated on top of a node's real load, oldest owner
// first, again whenever that load changes, since the scheduler may pick other
// devices. A node whose slots no longer all fit accepts no other pod. A slot on
// an unknown node is kept, and counts if the node appears. Usage is not read.
func (c *Cluster) Reserve(owner types.UID, slots []Assignment) bool {
	entry := c.owner(owner)
	defer c.forgetIfIdle(owner)
	old := entry.bookings
	if slices.EqualFunc(old, slots, func(b *booking, slot Assignment) bool { return b.pod == slot.Pod && b.node == slot.Node }) {
		return false
	}
	c.version++
	age := c.version
	if len(old) > 0 {
		age = old[0].age
	}

	// A gang settles pod by pod, so only the nodes whose slots differ are touched.
	before, after := map[string][]*booking{}, map[string][]*booking{}
	for _, b := range old {
		before[b.node] = append(before[b.node], b)
	}
	entry.bookings = nil
	for i, slot := range slots {
		b := &booking{kind: reservedBooking, age: age, index: i, owner: owner, pod: slot.Pod, node: slot.Node}
		entry.bookings = append(entry.bookings, b)
		after[b.node] = append(after[b.node], b)
	}
	for name := range sets.KeySet(before).Union(sets.KeySet(after)) {
		if !slices.EqualFunc(before[name], after[name], func(a, b *booking) bool { return a.pod == b.pod }) {
			c.touch(name)
		}
		node := c.nodes[name]
		node.bookings = append(slices.DeleteFunc(node.bookings, func(b *booking) bool { return b.owner == owner }), after[name]...)
		if c.booked.Insert(name); len(node.bookings) == 0 {
			c.booked.Delete(name)
		}
	}
	return true
}

// simulate adds the bookings to their rooms, in order, and returns the commons after them.
func (v *View) simulate(rooms map[string]*room, bookings []*booking) commons {
	c := v.cluster
	shared := commons{stocks: v.stocks(c.spanning), released: v.released}
	for _, b := range bookings {
		r, d := rooms[b.node], c.resolve(b.pod)
		coupled := b.pod.namesClaims() || len(d.spanning) > 0
		r.coupled = r.coupled || coupled
		fits := false
		if d.err == nil && d.checkLoad(r, shared).none() {
			var got *allocation
			// No caller's deadline applies: what is simulated here outlives the call.
			if got, _ = c.allocate(context.Background(), d, r, shared); got != nil {
				fits, shared = true, d.grant(got, r, shared)
			}
		}
		if !fits && coupled && d.err == nil && b.kind != daemonBooking {
			shared = c.keepShare(d, r, shared)
		}
		r.add(&b.pod.resident, b.kind == heldBooking)
		// A daemon that does not fit stays pending, and is nobody's promise.
		r.overbooked = r.overbooked || !fits && b.kind != daemonBooking
	}
	return shared
}

// keepShare takes from the commons for a slot that does not fit just now, as
// happens while a pod's claims are allocated and its slot still counts. Closing
// its node is not enough, since pods on other nodes could take its share.
func (c *Cluster) keepShare(d *demand, r *room, shared commons) commons {
	idle := newRoom(r.site, unused(r.stocks))
	if got, _ := c.allocate(context.Background(), d, idle, shared); got != nil {
		return d.grant(got, idle, shared)
	}
	// Too little is left in a spanning pool, so all of that is kept.
	plenty := shared
	plenty.stocks = unused(shared.stocks)
	got, _ := c.allocate(context.Background(), d, idle, plenty)
	if got == nil {
		return shared
	}
	kept := *got
	kept.grants = nil
	for _, s := range shared.stocks {
		if s.supplies(got.grants) {
			for _, device := range s.pool.devices {
				kept.grants = append(kept.grants, grant{pool: s.pool.id, device: device.Name})
			}
		}
	}
	return d.grant(&kept, idle, shared)
}

// MayGoFirst reports whether the node's other slots would still fit if one of
// the owner's slots for this pod were allocated before them. It is true when
// they do not all fit anyway.
func (c *Cluster) MayGoFirst(owner types.UID, pod *Pod, node string) bool {
	current := c.refresh()
	if r := current.room(node); r == nil || r.overbooked {
		return true
	}
	// Pods that differ only in what they do not get from DRA take the same devices in any order.
	key := c.resolve(pod).needs.Key
	if key == "" || !slices.ContainsFunc(c.nodes[node].bookings, func(b *booking) bool {
		other := c.resolve(b.pod).needs.Key
		return other != "" && other != key
	}) {
		return true
	}
	view := c.View()
	rooms, bookings := view.unbooked(sets.New(current.coupled...).Insert(node))
	own := func(b *booking) bool { return b.node == node && b.owner == owner }
	i := slices.IndexFunc(bookings, func(b *booking) bool { return own(b) && b.pod == pod })
	if i < 0 {
		i = slices.IndexFunc(bookings, func(b *booking) bool { return own(b) && c.resolve(b.pod).needs.Key == key })
	}
	if i >= 0 {
		bookings = slices.Delete(bookings, i, i+1)
	}
	view.simulate(rooms, slices.Insert(bookings, 0, &booking{kind: reservedBooking, pod: pod, node: node}))
	return !rooms[node].overbooked
}
