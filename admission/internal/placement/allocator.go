package placement

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"
)

// allocator asks the scheduler's own allocator about one node at a time, and remembers its answers.
type allocator struct {
	features structured.Features
	classes  structured.DeviceClassLister
	programs *cel.Cache
	matches  *memo[*matches]
	outcomes *memo[*outcome]
	// simple says, by expression, what isSimple found.
	simple *memo[bool]
	// callLimits has the claimSets that have proved slow.
	callLimits *memo[int]
	// steps counts all work so far.
	steps int
}

// memoCapacity is in units of about 32 bytes, and holds two such generations.
const memoCapacity = 1 << 19

func newAllocator(features structured.Features, classes classLister) *allocator {
	// With few features, upstream picks an implementation that tries pools in map
	// order. This feature does nothing without ConsumableCapacity, and picks one that sorts them.
	features.FractionalCapacityRange = features.FractionalCapacityRange || !features.ConsumableCapacity
	return &allocator{
		features: features, classes: classes,
		programs: cel.NewCache(1024, celFeatures(features)),
		matches: newMemo(memoCapacity, func(m *matches) int {
			if m == noMatches {
				return 1
			}
			return 4 + len(m.possible)/32
		}),
		outcomes: newMemo(memoCapacity, func(o *outcome) int {
			switch {
			case o.allocation != nil:
				return 24 + 2*len(o.allocation.allocated)
			case o.err != nil:
				return 12
			}
			return 1
		}),
		simple:     newMemo(1<<15, func(bool) int { return 1 }),
		callLimits: newMemo(1<<15, func(int) int { return 1 }),
	}
}

// claimSet is the claims that one pod needs allocated on one node.
type claimSet struct {
	claims   []*podClaim
	objects  []*resourcev1.ResourceClaim
	requests []deviceRequest
	// least is a lower bound of the free devices that it takes.
	least  int
	digest digest
}

func newClaimSet(claims []*podClaim) *claimSet {
	set := &claimSet{claims: claims}
	for _, claim := range claims {
		object := &resourcev1.ResourceClaim{Spec: claim.spec}
		object.Name = claim.name
		set.objects = append(set.objects, object)
		set.requests = append(set.requests, claim.requests...)
		set.digest = set.digest.and(digestOf([3]any{claim.encoded, claim.entry != nil, claim.extended}))
	}
	for _, request := range set.requests {
		// Not the sum: two requests may share a device.
		set.least = max(set.least, request.least())
		for _, choice := range request {
			set.digest = set.digest.and(choice.selector.digest).and(digestOf(choice.classSelector.expressions == nil))
		}
	}
	return set
}

// outcome is the answer to a claimSet on a node. All of it is zero if the set does not fit.
type outcome struct {
	allocation *allocation
	err        error
	timedOut   bool
}

var (
	noFit   = &outcome{}
	gaveUp  = &outcome{timedOut: true}
	nothing = &allocation{}
)

// allocation is what a claimSet was given.
type allocation struct {
	allocated []allocatedDevice
	// devices is what the claims from templates are charged.
	devices deviceCounts
	// named has the set's named claims, in order.
	named []namedAllocation
}

type namedAllocation struct {
	nodes   *nodeaffinity.LazyErrorNodeSelector
	devices deviceCounts
}

// answer allocates the claims from the pools, for which key stands.
func (a *allocator) answer(b *budget, set *claimSet, node *corev1.Node, pools []*devicePoolState, key digest) *outcome {
	key = key.and(set.digest)
	if known, ok := a.outcomes.get(key); ok {
		return known
	}
	result := a.decide(b, set, node, pools)
	if result == nil || b.ctx.Err() != nil {
		return gaveUp
	}
	a.outcomes.put(key, result)
	return result
}

// decide returns nil if the budget does not allow an answer.
func (a *allocator) decide(b *budget, set *claimSet, node *corev1.Node, pools []*devicePoolState) *outcome {
	if !b.allowsCall() {
		return nil
	}
	// Counting evaluates every selector, as the allocator will again. That pays
	// only where the allocator could go through many combinations.
	if small := len(set.requests) == 1 && countFree(pools) <= 8; !small && !a.count(b, set, pools).none() {
		return noFit
	}
	claims := a.withoutInfeasibleAlternatives(b, set, pools)
	selectorSteps, tooCostly := a.selectorSteps(b, set, pools)
	if !b.allowsCall() {
		return nil
	}
	if tooCostly {
		return gaveUp
	}
	b.spend(selectorSteps)
	return a.search(b, set, claims, node, pools)
}

// selectorSteps returns what the allocator may spend on CEL, which cannot be counted while it runs.
func (a *allocator) selectorSteps(b *budget, set *claimSet, pools []*devicePoolState) (steps int, tooCostly bool) {
	cost := 0
	for _, request := range set.requests {
		for i := range request {
			selector := request[i].selector
			steps += countFree(pools) * len(selector.expressions) * expressionSteps
			if a.isSimple(selector) {
				continue
			}
			for _, state := range pools {
				cost += a.match(b, selector, state.pool).cost
			}
		}
	}
	return steps + cost, cost > mostSteps
}

func (a *allocator) search(b *budget, set *claimSet, claims []*resourcev1.ResourceClaim, node *corev1.Node, pools []*devicePoolState) *outcome {
	var results []resourcev1.AllocationResult
	var err error
	state, published := inputs(pools)
	devices := countDevices(pools)
	b.spend((1 + devices) * deviceSteps)
	finished := a.withinCallLimit(b, set, devices, func(ctx context.Context) bool {
		var upstream structured.Allocator
		upstream, err = structured.NewAllocator(ctx, a.features, state, a.classes, published, a.programs)
		if err == nil {
			results, err = upstream.Allocate(ctx, node, claims)
		}
		return len(results) > 0
	})
	switch {
	case len(results) > 0:
		return &outcome{allocation: a.newAllocation(set, results, pools)}
	case !finished:
		return gaveUp
	case err != nil:
		return &outcome{err: err}
	}
	return noFit
}

// inputs puts pools in the upstream allocator's terms.
func inputs(pools []*devicePoolState) (structured.AllocatedState, []*resourcev1.ResourceSlice) {
	state := structured.AllocatedState{
		AllocatedDevices:         sets.New[structured.DeviceID](),
		AllocatedSharedDeviceIDs: sets.New[structured.SharedDeviceID](),
		AggregatedCapacity:       structured.NewConsumedCapacityCollection(),
	}
	var published []*resourcev1.ResourceSlice
	for _, s := range pools {
		published = append(published, s.pool.slices...)
		for _, device := range s.allocated {
			id := structured.MakeDeviceID(device.pool.driver, device.pool.name, device.name)
			if !device.shared {
				state.AllocatedDevices.Insert(id)
				continue
			}
			state.AllocatedSharedDeviceIDs.Insert(structured.MakeSharedDeviceID(id, nil))
			if device.consumed != nil {
				state.AggregatedCapacity.Insert(structured.NewDeviceConsumedCapacity(id, device.consumed))
			}
		}
	}
	return state, published
}

func (a *allocator) newAllocation(set *claimSet, results []resourcev1.AllocationResult, pools []*devicePoolState) *allocation {
	find := func(id poolID) *pool {
		return pools[slices.IndexFunc(pools, func(s *devicePoolState) bool { return s.pool.id == id })].pool
	}
	got := &allocation{}
	for i, claim := range set.claims {
		result := &results[i]
		got.allocated = append(got.allocated, a.allocatedDevices(result)...)
		switch {
		case claim.entry != nil:
			got.named = append(got.named, namedAllocation{compileNodeSelector(result.NodeSelector), charge(nil, claim.requests, result, find)})
		case claim.extended == "":
			got.devices = charge(got.devices, claim.requests, result, find)
		}
	}
	return got
}

type classLister map[string]*resourcev1.DeviceClass

func (l classLister) List() ([]*resourcev1.DeviceClass, error) {
	return slices.SortedFunc(maps.Values(l), func(a, b *resourcev1.DeviceClass) int { return cmp.Compare(a.Name, b.Name) }), nil
}

func (l classLister) Get(name string) (*resourcev1.DeviceClass, error) {
	if class := l[name]; class != nil {
		return class, nil
	}
	return nil, fmt.Errorf("DeviceClass %q does not exist", name)
}
