package placement

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/gpugate/gpugate/internal/nodestate"
)

// mostCauses bounds the length of a message.
const mostCauses = 6

// Message says how many pods fit, counts the nodes by cause, and names the
// nearest miss. Call it before the Cluster or the View changes.
func (r *Result) Message() string {
	if r.Invalid != nil {
		return strings.ReplaceAll(r.Invalid.Error(), "\n", "; ")
	}
	plan := r.best
	if plan == nil {
		return ""
	}
	message := fmt.Sprintf("%d of %d %s", len(plan.assignments), plan.pods, plural(plan.pods, "pod"))
	if plan.pods == 1 {
		message += " fits"
	} else {
		message += " fit"
	}
	if plan.domain != nil && len(plan.assignments) > 0 {
		message += fmt.Sprintf(" in %s=%s", plan.RequireSame, *plan.domain)
	}
	if plan.complete() {
		return message
	}
	set := plan.unfinished()
	if !plan.fits() && set.Min < set.Count {
		message += fmt.Sprintf(", and it takes %d to start", set.Min)
	}
	if len(plan.sets) > 1 {
		message += fmt.Sprintf("; no room for %q", set.Name)
	}
	b, cancel := r.explaining()
	defer cancel()
	return message + "; " + plan.explainNodes(b, set)
}

// WhyNot says why a node, real or assumed, takes no further pod, as in "has no
// gpu.nvidia.com devices". It is empty if every pod was placed, the job could not
// be judged at all, or there is no such node. Call it before the Cluster or the View changes.
func (r *Result) WhyNot(node string) string {
	plan := r.best
	if plan == nil || plan.complete() || plan.snapshot.get(node) == nil {
		return ""
	}
	b, cancel := r.explaining()
	defer cancel()
	misfit := plan.explain(b, plan.unfinished(), plan.snapshot.get(node))
	fact, advice := singular(misfit.predicate()), misfit.advice()
	if advice == "" || strings.HasPrefix(advice, fact) {
		return cmp.Or(advice, fact)
	}
	return fact + "; it " + advice
}

// explaining bounds an explanation, which looks at each node once. A search that
// ran out of steps is explained from what is remembered.
func (r *Result) explaining() (*budget, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(context.Background(), placeDeadline)
	limit := r.best.snapshot.stepLimit(0)
	if r.TimedOut {
		limit = 0
	}
	return r.best.cluster.allocator.newBudget(ctx, limit), cancel
}

// unfinished returns the set that an incomplete plan is explained by.
func (plan *candidatePlan) unfinished() *podSet {
	if set := plan.short(); set != nil {
		return set
	}
	return plan.sets[slices.IndexFunc(plan.sets, func(set *podSet) bool { return plan.placed[set.index] < set.Count })]
}

// explainNodes says why no node takes one more pod of the set.
func (plan *candidatePlan) explainNodes(b *budget, set *podSet) string {
	counts := map[fitError]int{}
	nodes := 0
	var nearest fitError
	var nearestNode string
	for _, original := range plan.snapshot.sorted {
		if original.tier == New && plan.UpTo < New {
			continue
		}
		nodes++
		misfit := plan.explain(b, set, original)
		if plan.changed[original] != nil && (misfit.cause == fewDevices || misfit.cause == fewResources) {
			counts[fitError{cause: full}]++
		} else {
			counts[misfit.kind()]++
		}
		misfit = plan.deepestCause(b, set, original, misfit)
		if misfit.nearerThan(nearest) || !nearest.nearerThan(misfit) && original.name < nearestNode {
			nearest = misfit
			nearestNode = original.name
		}
	}
	if nodes == 0 {
		return "there are no nodes"
	}
	text := fmt.Sprintf("%d %s: %s", nodes, plural(nodes, "node"), listCauses(counts))
	if advice := nearest.advice(); advice != "" {
		text += fmt.Sprintf("; nearest miss: %s %s", nearestNode, advice)
	}
	return text
}

// deepestCause looks past a taint, a cordon or a lost kubelet: a node that would be too small anyway is no near miss.
func (plan *candidatePlan) deepestCause(b *budget, set *podSet, original *nodeInfo, misfit fitError) fitError {
	info := plan.current(original)
	// A starting or unhealthy node may have devices that it does not show.
	isDown := misfit.cause == notUsable && (info.state == nodestate.NotReady || info.state == nodestate.Deleting)
	if !isDown && misfit.cause != tainted && misfit.cause != cordoned {
		return misfit
	}
	pools, _ := set.resolved.poolsFor(info, plan.shared)
	devices := plan.cluster.allocator.count(b, set.resolved.claimsToAllocate(info.staticInfo, plan.shared), pools)
	for _, other := range []fitError{devices, set.resolved.checkLoad(info, plan.shared)} {
		if !other.none() && other.cause <= smallNode && misfit.nearerThan(other) {
			misfit = other
		}
	}
	return misfit
}

func listCauses(kinds map[fitError]int) string {
	counts := map[string]int{}
	for kind, count := range kinds {
		counts[kind.predicate()] += count
	}
	predicates := slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b))
	})
	if len(predicates) > mostCauses {
		const other = "have other causes"
		for _, predicate := range predicates[mostCauses-1:] {
			counts[other] += counts[predicate]
		}
		predicates = append(predicates[:mostCauses-1], other)
	}
	parts := make([]string, len(predicates))
	for i, predicate := range predicates {
		count := counts[predicate]
		if count == 1 {
			predicate = singular(predicate)
		}
		parts[i] = fmt.Sprintf("%d %s", count, predicate)
	}
	return strings.Join(parts, ", ")
}

var unusableStates = map[nodestate.State]string{
	nodestate.Starting:  "are still starting",
	nodestate.Unhealthy: "are unhealthy",
	nodestate.NotReady:  "are not ready",
	nodestate.Deleting:  "are being removed",
}

// explain returns the most telling reason that the node takes no further pod.
// It applies the same filters as put, which only wants the quickest.
func (plan *candidatePlan) explain(b *budget, set *podSet, original *nodeInfo) fitError {
	info := plan.current(original)
	if !set.Pod.selects(info.node) {
		return fitError{cause: notSelected}
	}
	if info.tier == unusable {
		return fitError{cause: notUsable, subject: unusableStates[info.state]}
	}
	misfit := plan.checkNode(set, info)
	if misfit.none() {
		misfit = plan.checkDomain(info)
	}
	if misfit.none() {
		misfit = plan.explainLoad(b, set, info)
	}
	switch {
	case info.tier <= plan.UpTo && misfit.none() && plan.ranOut:
		return fitError{cause: notSearched}
	case info.tier <= plan.UpTo || misfit.cause == ineligible:
		return misfit
	case misfit.none():
		return fitError{cause: notYetUsable, subject: unusableStates[info.state]}
	}
	return fitError{cause: notUsable, subject: unusableStates[info.state]}
}

func (plan *candidatePlan) checkDomain(info *nodeInfo) fitError {
	if plan.RequireSame == "" {
		return fitError{}
	}
	switch value, ok := info.node.Labels[plan.RequireSame]; {
	case !ok:
		return fitError{cause: unlabelled, subject: plan.RequireSame}
	case plan.Domain != "" && value != plan.Domain, len(plan.assignments) > 0 && value != *plan.domain:
		return fitError{cause: otherDomain, subject: plan.RequireSame}
	}
	return fitError{}
}

func (plan *candidatePlan) explainLoad(b *budget, set *podSet, info *nodeInfo) fitError {
	resolved := set.resolved
	load := resolved.checkLoad(info, plan.shared)
	if slices.Contains([]cause{claimElsewhere, claimFull, volumeElsewhere, noVolume, volumeInUse}, load.cause) {
		return load
	}
	claims := resolved.claimsToAllocate(info.staticInfo, plan.shared)
	pools, _ := resolved.poolsFor(info, plan.shared)
	// Devices are what the job is waiting for, so they are named before CPU and memory.
	if misfit := plan.cluster.allocator.count(b, claims, pools); !misfit.none() && (load.cause != smallResources || misfit.cause < smallResources) {
		return misfit
	}
	if !load.none() {
		return load
	}
	if misfit := plan.checkInterPod(set, info); !misfit.none() {
		return misfit
	}
	if info.overcommitted {
		return fitError{cause: overcommitted}
	}
	if _, over := plan.costWith(info, resolved.needs.Least); over != "" && plan.overLimit != "" {
		return fitError{cause: overLimit, subject: over}
	}
	got, misfit := plan.cluster.allocate(b, resolved, info, plan.shared)
	switch {
	case got != nil:
		if _, over := plan.costWith(info, resolved.usage(got, plan.shared)); over != "" {
			return fitError{cause: overLimit, subject: over}
		}
	case errors.Is(misfit.err, structured.ErrFailedAllocationOnNode):
		return fitError{cause: invalidPool}
	case misfit.cause == unallocatable:
		return claims.explainRefusal(pools)
	}
	return misfit
}

// explainRefusal names what is left to blame when there are enough free devices.
func (claims *claimSet) explainRefusal(pools []*devicePoolState) fitError {
	if free := countFree(pools); free < claims.least {
		request := claims.requests[slices.IndexFunc(claims.requests, func(r deviceRequest) bool { return r.least() == claims.least })]
		return fitError{cause: fewDevices, subject: request[0].class, need: int64(claims.least), have: int64(free)}
	}
	misfit := fitError{cause: unallocatable, subject: "have no set of free devices that satisfies the claim"}
	for _, s := range pools {
		for _, device := range s.pool.devices {
			if len(device.ConsumesCounters) > 0 {
				misfit.subject = "have free devices only where other partitions overlap them"
			} else if device.AllowMultipleAllocations != nil && *device.AllowMultipleAllocations {
				misfit.subject = "have too little capacity left on shared devices"
			}
		}
	}
	for _, claim := range claims.claims {
		for _, constraint := range claim.spec.Devices.Constraints {
			if name := constraint.MatchAttribute; name != nil {
				misfit.subject = fmt.Sprintf("have too few free devices with the same %s", *name)
			} else if name := constraint.DistinctAttribute; name != nil {
				misfit.subject = fmt.Sprintf("have too few free devices that differ in %s", *name)
			}
		}
	}
	return misfit
}
