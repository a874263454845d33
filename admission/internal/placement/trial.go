package placement

import (
	"context"
	"slices"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// trial is one attempt at a plan.
type trial struct {
	*search
	// changed has the trial's own copies of the snapshot's rooms.
	changed    map[*room]*room
	commons    commons
	neighbours []*neighbours // by set
	placed     []int         // by set
	slots      []Assignment
	spent      []int64  // by limit
	charged    []string // named claims
	// nodes counts the nodes in use, by tier.
	nodes [unusable]int
	// domain is the value of RequireSame that the trial was confined to.
	domain *string
}

func (s *search) newTrial() *trial {
	t := &trial{
		search: s, changed: map[*room]*room{}, commons: s.snapshot.commons,
		placed: make([]int, len(s.sets)), spent: make([]int64, len(s.Limits)),
	}
	for _, set := range s.sets {
		t.neighbours = append(t.neighbours, set.neighbours)
	}
	return t
}

// short returns the first set that has fewer pods than its minimum, or nil.
func (t *trial) short() *podSet {
	for _, set := range t.sets {
		if t.placed[set.index] < set.Min {
			return set
		}
	}
	return nil
}

func (t *trial) fits() bool     { return t.short() == nil }
func (t *trial) complete() bool { return len(t.slots) == t.pods }

// betterThan prefers a fit, then more pods, then fewer nodes that must be waited for.
func (t *trial) betterThan(other *trial) bool {
	if other == nil {
		return true
	}
	if t.fits() != other.fits() {
		return t.fits()
	}
	return slices.Compare(
		[]int{-len(t.slots), t.nodes[New], t.nodes[Starting]},
		[]int{-len(other.slots), other.nodes[New], other.nodes[Starting]}) < 0
}

// anchorAttempts bounds how many first nodes are tried from each end of the candidates.
const anchorAttempts = 32

// placeOn returns the best plan that it finds on the rooms.
func (s *search) placeOn(ctx context.Context, rooms []*room) *trial {
	best := s.newTrial()
	best.fill(ctx, s.sets, rooms)
	if len(best.slots) == 0 || best.complete() {
		return best
	}
	sets := s.sets
	if short := best.short(); short != nil && len(sets) > 1 {
		// It was harder than it looked, so let it choose first.
		sets = slices.Concat([]*podSet{short}, without(slices.Clone(sets), short))
		t := s.newTrial()
		if t.fill(ctx, sets, rooms); t.betterThan(best) {
			best = t
		}
	}
	if i := slices.IndexFunc(sets, s.anchors); i >= 0 && !best.complete() {
		best = s.tryAnchors(ctx, best, sets[i], sets, rooms)
	}
	return best
}

// anchors reports whether the set's first pod decides where others can go.
func (s *search) anchors(set *podSet) bool {
	return set.neighbours.founds() ||
		slices.ContainsFunc(s.sets, func(other *podSet) bool { return other != set && other.neighbours.attractedTo(&set.Pod.resident) }) ||
		slices.ContainsFunc(set.demand.claims, func(claim *podClaim) bool {
			return claim.entry != nil && !s.snapshot.commons.stateOf(claim).allocated
		})
}

// tryAnchors starts the set on other nodes: the fullest, and then the emptiest.
func (s *search) tryAnchors(ctx context.Context, best *trial, set *podSet, sets []*podSet, rooms []*room) *trial {
	// Nodes that one plan has used would lead to the same plan again.
	tried := map[*room]bool{}
	backward := slices.Clone(rooms)
	slices.Reverse(backward)
	for _, anchors := range [][]*room{rooms, backward} {
		attempts := 0
		t := s.newTrial()
		for _, anchor := range anchors {
			if tried[anchor] || !t.put(ctx, set, anchor).none() {
				continue
			}
			t.fill(ctx, sets, rooms)
			if t.betterThan(best) {
				best = t
			}
			if best.complete() {
				return best
			}
			tried[anchor] = true
			if len(sets) == 1 {
				for r := range t.changed {
					tried[r] = true
				}
			}
			if attempts++; attempts == anchorAttempts {
				break
			}
			t = s.newTrial()
		}
	}
	return best
}

// fill places every set's minimum, and then what else fits.
func (t *trial) fill(ctx context.Context, sets []*podSet, rooms []*room) {
	t.fillTo(ctx, sets, rooms, func(set *podSet) int { return set.Min })
	if t.fits() {
		t.fillTo(ctx, sets, rooms, func(set *podSet) int { return set.Count })
	}
}

func (t *trial) fillTo(ctx context.Context, sets []*podSet, rooms []*room, goal func(*podSet) int) {
	open := make([][]*room, len(sets))
	for i := range open {
		open[i] = rooms
	}
	// Affinity and spread can open a node that they had closed, so those get another pass.
	for before := -1; before != len(t.slots); {
		before = len(t.slots)
		for i, set := range sets {
			open[i] = t.pass(ctx, set, open[i], goal(set))
		}
	}
}

// pass fills one room after another, and returns those that may open later.
func (t *trial) pass(ctx context.Context, set *podSet, rooms []*room, goal int) (later []*room) {
	start, leastFree := len(t.slots), set.demand.leastFree(t.commons)
	for i, r := range rooms {
		if t.placed[set.index] >= goal {
			return nil
		}
		for r.freeDevices >= leastFree && t.placed[set.index] < goal {
			if len(later) > 0 && later[0].tier < r.tier && len(t.slots) > start {
				// A node of an earlier tier may have opened, and comes first.
				return append(later, rooms[i:]...)
			}
			m := t.put(ctx, set, r)
			if m.cause == unattractive || m.cause == skewed {
				later = append(later, r)
			}
			if !m.none() {
				break
			}
		}
	}
	return later
}

func (t *trial) current(r *room) *room {
	if changed := t.changed[r]; changed != nil {
		return changed
	}
	return r
}

// put adds one pod to a room of the snapshot, or says why it cannot.
func (t *trial) put(ctx context.Context, set *podSet, original *room) miss {
	r, d := t.current(original), set.demand
	if r.overbooked {
		return miss{cause: overbooked}
	}
	if m := d.checkLoad(r, t.commons); !m.none() {
		return m
	}
	if m := t.checkNode(set, r); !m.none() {
		return m
	}
	if m := t.neighbours[set.index].check(r); !m.none() {
		return m
	}
	// Once a limit is known to bind, no allocation is needed to show it again.
	if t.overLimit != "" {
		if _, over := t.price(r, d.needs.Least); over != "" {
			return miss{cause: overLimit, subject: over}
		}
	}
	got, m := t.cluster.allocate(ctx, d, r, t.commons)
	if got == nil {
		t.timedOut = t.timedOut || m.cause == timedOut
		return m
	}
	usage := d.usage(got, t.commons)
	spent, over := t.price(r, usage)
	if over != "" {
		t.overLimit = over
		return miss{cause: overLimit, subject: over}
	}

	if r == original {
		r = original.clone()
		t.changed[original] = r
		t.nodes[r.tier]++
	}
	r.add(&set.Pod.resident, false)
	t.commons, t.spent = d.grant(got, r, t.commons), spent
	t.meet(set.Pod, r)
	for _, claim := range usage.Claims {
		if !slices.Contains(t.charged, claim.Name) {
			t.charged = append(t.charged, claim.Name)
		}
	}
	t.placed[set.index]++
	t.slots = append(t.slots, Assignment{PodSet: set.Name, Pod: set.Pod, Node: r.name, Tier: r.tier, Usage: usage})
	return miss{}
}

// meet tells every set of a new pod.
func (t *trial) meet(pod *Pod, r *room) {
	for i, set := range t.sets {
		if !set.Pod.hasRules() && len(pod.antiAffinity) == 0 {
			continue
		}
		if t.neighbours[i] == set.neighbours {
			t.neighbours[i] = set.neighbours.clone()
		}
		t.neighbours[i].add(&pod.resident, r.site)
	}
}

// price returns what would be spent with one more pod, or the limit that forbids it.
func (t *trial) price(r *room, usage v1alpha1.Usage) (spent []int64, over string) {
	if len(t.Limits) == 0 {
		return nil, ""
	}
	usage.Claims = slices.DeleteFunc(slices.Clone(usage.Claims), func(claim v1alpha1.ClaimUsage) bool {
		return slices.Contains(t.charged, claim.Name)
	})
	spent = slices.Clone(t.spent)
	for i, limit := range t.Limits {
		cost := limit.Cost(r.node, usage)
		if cost > 0 && cost > limit.Room-spent[i] {
			return nil, limit.Name
		}
		spent[i] += cost
	}
	return spent, ""
}
