package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// capacity is the nodes and the quota that a plan may use.
type capacity struct {
	view   *placement.View
	ledger *quota.Ledger
}

// without returns the capacity as it will be once the given jobs have left.
func (c capacity) without(gone []*jobState) capacity {
	departures := make([]departure, len(gone))
	for i, job := range gone {
		departures[i] = departure{owner: job.uid, charge: job.charge}
	}
	return c.after(departures)
}

func (c capacity) after(departures []departure) capacity {
	uids := make(sets.Set[types.UID], len(departures))
	ledger := c.ledger.Fork()
	for _, d := range departures {
		uids.Insert(d.owner)
		ledger.Remove(d.charge)
	}
	return capacity{c.view.WithoutOwners(uids), ledger}
}

func (c capacity) fork() capacity { return capacity{c.view.Fork(), c.ledger.Fork()} }

// hold counts assignments and their charge, which may be nil, as taken.
func (c capacity) hold(owner types.UID, assignments []placement.Assignment, charge *quota.Charge) {
	c.view.Hold(owner, assignments)
	c.ledger.Add(charge)
}

// search is one way to look for assignments.
type search struct {
	capacity
	upTo placement.Tier
	// guarantor, if set, confines the plan to that queue's guarantees.
	guarantor *quota.Queue
	// excluded, if set, rules nodes out.
	excluded func(node string) bool
	// domain, if set, is the value of the job's require-same or prefer-same label.
	domain string
	rank   func(*corev1.Node) int
	// newNodes of the scope's pool, in newDomain, are added to the view.
	newNodes  int
	newDomain scaleup.Domain
	// staying are pods of jobs that the view lacks, and that have been put back into it.
	staying []*trackedPod
	// knownValid is true if an earlier search has judged the job.
	knownValid bool
	// onlyToExplain is true if the assignments will not be used.
	onlyToExplain bool
}

// searchKey is equal for searches that differ at most in their quotas.
type searchKey struct {
	view                            *placement.View
	pod                             *placement.Pod
	count, min, newNodes            int
	scope                           scope
	upTo                            placement.Tier
	requireSame, preferSame, domain string
	newDomain                       scaleup.Domain
	scaleUpTimeout                  time.Duration
	onlyToExplain                   bool
}

// scope is a set of nodes that one gang may span.
type scope struct {
	// pool is nil when the gang may go on any node.
	pool *scaleup.Pool
	// orUnpooled adds the nodes that are in no pool.
	orUnpooled bool
	// anyOf, if set in place of pool, is a queue whose pools may all be used at once.
	anyOf *quota.Queue
}

var anyNode = []scope{{}}

// scopes returns where the job may go, best first. A gang stays in one pool, since
// pools differ in hardware and network. A job that may span them does so if no single one has room.
func (p *planner) scopes() []scope {
	var scopes []scope
	pools, listed := p.cycle.pools, p.queue.Spec.Pools
	for _, name := range listed {
		if pool := pools.get(name); pool != nil {
			scopes = append(scopes, scope{pool: pool})
		}
	}
	if len(listed) == 0 && p.wantsAnyAccelerator() {
		for _, pool := range pools.pools {
			scopes = append(scopes, scope{pool: pool, orUnpooled: true})
		}
	}
	if len(listed) == 0 && len(scopes) == 0 {
		return anyNode
	}
	// An admitted job grows where it is.
	isHome := func(s scope) bool {
		return slices.ContainsFunc(p.job.nodes, func(node string) bool { return scaleup.Selects(s.pool.Spec, p.cycle.observed.labelsOfNode(node)) })
	}
	home := slices.IndexFunc(scopes, isHome)
	switch {
	case len(scopes) > 1 && p.maySpanPools() && len(listed) > 0:
		return append(scopes, scope{anyOf: p.queue})
	case len(scopes) > 1 && p.maySpanPools():
		return append(scopes, anyNode...)
	case home >= 0 && p.job.isAdmitted():
		return scopes[home : home+1]
	default:
		return scopes
	}
}

// fit finds assignments within the quota, or says why there are none.
func (p *planner) fit(s search, scopes []scope) ([]placement.Assignment, *fitError) {
	if len(p.podSets) == 0 {
		return nil, nil
	}
	least := p.least()
	if !p.job.mode.placesPods() {
		// Whoever has the nodes may admit all of the pods.
		least = p.likely(allPods)
	}
	if exceeded := s.ledger.Exceeded(least); len(exceeded) > 0 {
		misfit := p.overQuota(exceeded[0], s.ledger)
		misfit.beyondQuota = true
		return nil, misfit
	}
	if !p.job.mode.placesPods() {
		return nil, nil
	}

	namespaceQuota := p.namespaceQuotaIn(s)
	if misfit := namespaceQuota.check(); misfit != nil {
		return nil, misfit
	}
	switch result := p.place(s, scopes); {
	case result.Fits:
		return namespaceQuota.trim(p.avoidNodes(s, scopes, result.Assignments)), nil
	case result.Invalid != nil:
		return nil, &fitError{reason: v1alpha1.ReasonInvalid, message: says(result.Invalid.Error()), invalid: true}
	case result.TimedOut:
		p.clock.wakeAt(p.clock.now.Add(retryAfterTimeout))
		return nil, &fitError{reason: v1alpha1.ReasonNoFit, message: result.Message, timedOut: true}
	case result.OverLimit != "":
		return nil, p.overQuota(p.queue.ByLimit(result.OverLimit), s.ledger)
	default:
		return nil, &fitError{reason: v1alpha1.ReasonNoFit, message: func() string { return p.describeOnce(s, scopes, result) }}
	}
}

// descriptionKey is equal for jobs that share a search's result, and may go on the same nodes.
type descriptionKey struct {
	result *placement.Result
	pools  string
	scopes int
}

// describeOnce shares a description, which takes a look at every node, when many classes wait.
func (p *planner) describeOnce(s search, scopes []scope, result *placement.Result) string {
	key, known := descriptionKey{result, strings.Join(p.queue.Spec.Pools, ","), len(scopes)}, p.cycle.descriptions
	if known[key] == "" || !p.cycle.hasManyClasses() {
		known[key] = p.describeMisfit(s, scopes, result)
	}
	return known[key]
}

// avoidNodes looks for a plan as large that needs none of the nodes that the job tries last.
// Their rank only orders the nodes of one pool and one domain.
func (p *planner) avoidNodes(s search, scopes []scope, found []placement.Assignment) []placement.Assignment {
	s.excluded = p.cycle.failures.triesLast(p.job)
	if s.excluded == nil || s.upTo != placement.Usable || !slices.ContainsFunc(found, func(a placement.Assignment) bool { return s.excluded(a.Node) }) {
		return found
	}
	if result := p.place(s, scopes); result.Fits && len(result.Assignments) >= len(found) {
		return result.Assignments
	}
	return found
}

func (p *planner) overQuota(q *quota.Quota, ledger *quota.Ledger) *fitError {
	used, booked := p.cycle.ledger.Used(q), ledger.Used(q)
	message := func() string {
		text := fmt.Sprintf("quota %s of queue %s has no room: %s of %s are in use", q.Name, q.Queue.Name, q.Format(used), q.Format(q.Max))
		if unlent := ledger.Unlent(q, p.queue.Path); unlent > 0 {
			text += fmt.Sprintf(", %s are kept by other queues' lendingLimit", q.Format(unlent))
			booked += unlent
			used += unlent
		}
		if booked > used {
			text += fmt.Sprintf(", and %s are %s", q.Format(booked-used), p.describeQuotaHolders(q))
		}
		switch needed := ledger.Cost(q, p.likely(fewestPods)); {
		case needed > q.Max:
			return joinClauses(text+fmt.Sprintf("; the job needs %s, which is more than the whole quota", q.Format(needed)), p.adviseMinPods(needed, q.Max))
		case needed > q.Max-booked:
			return text + "; the job needs " + q.Format(needed)
		default:
			// A claim for all of a node's devices, say, costs more than can be told beforehand.
			return text + "; the job's claims would take more than the rest"
		}
	}
	return &fitError{reason: v1alpha1.ReasonQuotaExceeded, message: message, overQuota: true}
}

// place tries each scope in turn. If none fits it returns the nearest miss.
func (p *planner) place(s search, scopes []scope) *placement.Result {
	if len(scopes) == 0 {
		request := p.placementRequest(s)
		request.Eligible = func(*corev1.Node, placement.Tier, *placement.Pod) string {
			return fmt.Sprintf("are outside the queue's pools %v, none of which exists", p.queue.Spec.Pools)
		}
		return s.view.Place(p.cycle.ctx, request)
	}
	var best *placement.Result
	for _, sc := range scopes {
		result := p.placeIn(s, sc)
		if result.Fits {
			return result
		}
		if best == nil || isMoreTelling(result, best) {
			best = result
		}
	}
	return best
}

func (p *planner) placeIn(s search, sc scope) *placement.Result {
	key, shared := p.keyOf(s, sc)
	result := p.cycle.misfits[key]
	if result == nil {
		if s.newNodes > 0 {
			s.view = s.view.Fork()
			for _, node := range p.newNodes(option{scope: sc, domain: s.newDomain}, s.newNodes) {
				s.view.Assume(node)
			}
		}
		s.view = p.cycle.observed.preemptible.asSeenBy(p.job.object, s.view)
		request := p.placementRequest(s)
		request.Eligible = p.eligibility(s, sc)
		result = s.view.Place(p.cycle.ctx, request)
		p.steps += result.Steps
	}
	if shared && (!result.Fits || s.onlyToExplain) && result.OverLimit == "" {
		p.cycle.misfits[key] = result
	}
	p.mindsHost = p.mindsHost || result.LacksHostCapacity
	return result
}

// keyOf reports false for a search that depends on more than its key could say.
func (p *planner) keyOf(s search, sc scope) (key searchKey, shared bool) {
	isCycleView := s.view == p.cycle.present.view || s.view == p.cycle.future.view
	if !isCycleView || len(p.podSets) != 1 || p.job.standing.unique || s.rank != nil || s.excluded != nil || s.guarantor != nil {
		return searchKey{}, false
	}
	set := p.podSets[0]
	return searchKey{
		view: s.view, pod: set.Pod, count: set.Count, min: set.Min, newNodes: s.newNodes, scope: sc, upTo: s.upTo,
		requireSame: p.requireSame, preferSame: p.preferSame, domain: s.domain, newDomain: s.newDomain,
		scaleUpTimeout: p.timeouts.scaleUp, onlyToExplain: s.onlyToExplain,
	}, true
}

func isMoreTelling(a, b *placement.Result) bool {
	switch {
	case (a.Invalid != nil) != (b.Invalid != nil):
		return a.Invalid != nil
	case a.TimedOut != b.TimedOut:
		return a.TimedOut
	case (a.OverLimit != "") != (b.OverLimit != ""):
		return a.OverLimit != ""
	default:
		return len(a.Assignments) > len(b.Assignments)
	}
}

func (p *planner) placementRequest(s search) placement.Request {
	request := placement.Request{
		PodSets:     p.podSets,
		UpTo:        s.upTo,
		RequireSame: p.requireSame,
		PreferSame:  p.preferSame,
		Domain:      cmp.Or(p.homeDomain(), s.domain),
		Rank:        s.rank,
		KnownValid:  s.knownValid,
		Limits:      s.ledger.Limits(p.queue, p.job.namespace),
	}
	if s.guarantor != nil {
		request.Limits = append(request.Limits, s.ledger.GuaranteeLimits(s.guarantor, p.job.namespace)...)
	}
	triesLast, preemptible := p.cycle.failures.triesLast(p.job), p.cycle.observed.preemptible.byNode
	if s.rank == nil && (triesLast != nil || len(preemptible) > 0) {
		request.Rank = func(node *corev1.Node) int {
			if triesLast != nil && triesLast(node.Name) {
				return 2
			}
			return min(1, len(preemptible[node.Name]))
		}
	}
	return request
}

// homeDomain returns the domain that an admitted job's pods are in.
func (p *planner) homeDomain() string {
	if p.job.isAdmitted() && p.sameLabel() != "" {
		for _, node := range p.job.nodes {
			if value, ok := p.cycle.observed.labelsOfNode(node)[p.sameLabel()]; ok {
				return value
			}
		}
	}
	return ""
}

// eligibility returns nil if every node is eligible.
func (p *planner) eligibility(s search, sc scope) func(*corev1.Node, placement.Tier, *placement.Pod) string {
	if sc == (scope{}) && s.guarantor == nil && s.excluded == nil && s.upTo == placement.Usable {
		return nil
	}
	anyAccelerator := p.wantsAnyAccelerator()
	return func(node *corev1.Node, tier placement.Tier, pod *placement.Pod) string {
		pools := p.cycle.poolsOf(node)
		inPool := slices.Contains(pools, sc.pool)
		switch {
		case s.excluded != nil && s.excluded(node.Name):
			return "are tried last"
		case tier == placement.Starting && !isArriving(node, p.timeouts.scaleUp, p.clock.now):
			return "have been starting for longer than scaleUp.timeout"
		case tier == placement.New && !inPool:
			return "are yet to be added to another pool"
		case anyAccelerator && !p.wantsAccelerator(pod):
			// A launcher need not be in its workers' pool.
			return ""
		case sc.pool != nil && !inPool && (!sc.orUnpooled || len(pools) > 0):
			return "are outside pool " + sc.pool.Name
		case sc.anyOf != nil && !slices.ContainsFunc(sc.anyOf.Spec.Pools, func(name string) bool { return p.isInPool(node, name) }):
			return "are outside the queue's pools"
		case s.guarantor != nil && !s.guarantor.Guarantees(node.Labels):
			return "are not covered by the queue's guarantee"
		}
		return ""
	}
}

func (p *planner) isInPool(node *corev1.Node, name string) bool {
	return slices.Contains(p.cycle.poolsOf(node), p.cycle.pools.get(name))
}

// poolsOf remembers its answers, since each search in a pool asks about every node that has room.
func (c *cycle) poolsOf(node *corev1.Node) []*scaleup.Pool {
	pools, known := c.nodePools[node]
	if !known {
		for _, pool := range c.pools.pools {
			if scaleup.Selects(pool.Spec, node.Labels) {
				pools = append(pools, pool)
			}
		}
		c.nodePools[node] = pools
	}
	return pools
}
