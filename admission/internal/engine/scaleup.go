package engine

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/admission/internal/ticket"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// maxNodesTried bounds the new nodes that a job is tried on only to say why it cannot have them.
const maxNodesTried = 128

// scaleUpPlanner looks for nodes that could be added for a job.
type scaleUpPlanner struct {
	*planner
	attempt attemptPlanner
	within  []scope
	// misfit is why the job does not fit now. refusal starts as a copy, and gains why no node is asked for.
	misfit, refusal *fitError
}

func newScaleUpPlanner(p *planner, scopes []scope, misfit *fitError) *scaleUpPlanner {
	refusal := *misfit
	refusal.onPresentNodes = misfit
	return &scaleUpPlanner{planner: p, attempt: attemptPlanner{p.request, p.cycle, &p.clock}, within: scopes, misfit: misfit, refusal: &refusal}
}

// option is a pool and a domain that nodes could be bought in.
type option struct {
	scope  scope
	domain scaleup.Domain
	// failure is the job's last failure there, if any.
	failure *v1alpha1.ScaleUpFailure
}

func (o option) source() ticket.Source {
	return ticket.Source{Pool: o.scope.pool.Name, Domain: o.domain.Value}
}

// growPool plans the job on a pool's present, booting and new nodes, or returns nil.
func (p *scaleUpPlanner) growPool() *outcome {
	if p.misfit.beyondQuota {
		return nil
	}
	if failed := p.attempt.failIfOver(); failed != nil && !p.isUnanswered(ticket.Source{Pool: p.job.ticket.Attempt().Pool}) {
		return failed
	}
	options := p.options()
	at, plan := p.bestOf(options)
	if plan == nil {
		return nil
	}
	if node := p.attempt.misshapenNode(at, plan); node != "" {
		message := fmt.Sprintf("node %s joined pool %s, but cannot run the job's pods: check the GPUPool's spec.node", node, plan.source.Pool)
		return &outcome{action: failScaleUp, message: says(message)}
	}

	switch p.scaleUpMethod() {
	case v1alpha1.ScaleUpPlaceholders:
		plan.held = p.nodesToHold(at, plan)
		all := len(plan.added) + countNodes(plan.assignments, placement.Usable)
		room, _ := at.scope.pool.Room(at.domain, p.cycle.growth.askedOf(plan.source), all)
		plan.hasRoomToSpare = room == all && at.scope.pool.Shortage(at.domain, p.cycle.growth.askedOf(plan.source), all) == "" && !p.attempt.answer().Declines
	case v1alpha1.ScaleUpProvisioningRequest:
		plan.signal = p.provisioningRequest(at, plan)
	}
	o := p.await(scaleUp, plan)
	p.refusal.poolRefused = p.refusal.poolRefused || o == nil
	return o
}

// hasOtherSource reports whether the job could get its nodes elsewhere. A source that
// has failed it before is no better bet.
func (p *scaleUpPlanner) hasOtherSource(present ticket.Source) bool {
	isUntried := func(source ticket.Source) bool { return source != present && p.job.ticket.FailureAt(source) == nil }
	return slices.ContainsFunc(p.within, func(sc scope) bool {
		return sc.pool != nil && sc.pool.Shape == nil && !sc.orUnpooled && isUntried(sc.source())
	}) || slices.ContainsFunc(p.options(), func(other option) bool {
		if !isUntried(other.source()) {
			return false
		}
		plan := p.planAt(other, true, &fitError{})
		return plan != nil && plan.shortage == ""
	})
}

func (p *scaleUpPlanner) await(action action, plan *scaleUpPlan) *outcome {
	if p.attempt.isRefused(plan) && p.hasOtherSource(plan.source) {
		return p.attempt.fail("", plan.shortage)
	}
	o, remark := p.attempt.await(action, plan)
	if o == nil {
		p.refusal.remark("%s", remark)
		if count := plan.placeholders(); count <= p.cycle.options.MaxPlaceholders {
			p.refusedPlaceholders = count
		}
		return nil
	}
	o.misfit = p.misfit
	return o
}

// options lists where to buy: the current attempt, then what has not failed in the
// queue's order, then what failed longest ago.
func (p *scaleUpPlanner) options() []option {
	read := p.labelsRead()
	var options []option
	for _, sc := range p.within {
		if sc.pool == nil || sc.pool.Shape == nil {
			continue
		}
		for _, domain := range sc.pool.Domains(p.sameLabel(), read) {
			o := option{scope: sc, domain: domain}
			o.failure = p.job.ticket.FailureAt(o.source())
			switch {
			case o.failure != nil && p.awaitsUnknownShape():
			case p.isBackingOff(o.failure):
				p.noteFailure(o.failure)
				p.refusal.poolRefused = true
			default:
				options = append(options, o)
			}
		}
	}
	failedAt := func(o option) int64 {
		switch {
		case p.job.ticket.IsAttempting(o.source()):
			return -1
		case o.failure == nil:
			return 0
		default:
			return o.failure.NotBefore.UnixNano()
		}
	}
	slices.SortStableFunc(options, func(a, b option) int { return cmp.Compare(failedAt(a), failedAt(b)) })
	return options
}

// awaitsUnknownShape reports whether the job's attempt is at a pool that has no shape yet.
func (p *scaleUpPlanner) awaitsUnknownShape() bool {
	return slices.ContainsFunc(p.within, func(sc scope) bool {
		return sc.pool != nil && sc.pool.Shape == nil && p.job.ticket.IsAttempting(sc.source())
	})
}

func (p *scaleUpPlanner) labelsRead() (read []string) {
	for i, set := range p.podSets {
		read = append(read, scaleup.LabelsRead(set.Pod.Object(), p.needs[i])...)
	}
	return read
}

func (p *scaleUpPlanner) isBackingOff(failure *v1alpha1.ScaleUpFailure) bool {
	return failure != nil && !p.clock.hasPassed(failure.NotBefore.Time)
}

// noteFailure makes a failure that the job is backing off from the reason for its wait.
func (p *scaleUpPlanner) noteFailure(failure *v1alpha1.ScaleUpFailure) {
	message := fmt.Sprintf("%s; trying again at %s", failure.Message, failure.NotBefore.UTC().Format(time.RFC3339))
	if p.refusal.backingOff {
		p.refusal.remark("%s", message)
		return
	}
	p.refusal.reason = v1alpha1.ReasonScaleUpFailed
	p.refusal.message = says(message)
	p.refusal.backingOff = true
}

func (p *scaleUpPlanner) bestOf(options []option) (at option, best *scaleUpPlan) {
	for _, o := range options {
		// A queue's later pool is better only if its nodes are already coming, or the earlier one cannot deliver.
		isUnordered := o.scope.orUnpooled && o.failure == nil
		mayBuy := best == nil || at.scope == o.scope || best.shortage != "" || isUnordered && o.scope.pool.GPUs() < at.scope.pool.GPUs()
		if plan := p.planAt(o, mayBuy, p.refusal); plan != nil && (best == nil || isBetter(o, plan, at, best)) {
			at, best = o, plan
		}
		if best != nil && (len(best.added) == 0 && best.shortage == "" || p.job.ticket.IsAttempting(best.source)) {
			break
		}
	}
	return at, best
}

// isBetter prefers a plan that the autoscaler can deliver, and then one that buys less.
func isBetter(at option, plan *scaleUpPlan, otherAt option, other *scaleUpPlan) bool {
	switch {
	case plan.shortage != "" || other.shortage != "":
		return plan.shortage == ""
	case at.scope == otherAt.scope || len(plan.added) == 0:
		return len(plan.added) < len(other.added)
	default:
		return int64(len(plan.added))*at.scope.pool.GPUs() < int64(len(other.added))*otherAt.scope.pool.GPUs()
	}
}

// planAt plans the job in one pool and domain. If it cannot, it notes why in refusal.
func (p *scaleUpPlanner) planAt(at option, mayBuy bool, refusal *fitError) *scaleUpPlan {
	pool := at.scope.pool
	mayBuy = mayBuy && p.scaleUpMethod() != v1alpha1.ScaleUpNone
	coolsUntil := p.cycle.pools.coolsUntil[at.source()]
	cooling := p.clock.now.Before(coolsUntil) && !p.job.ticket.IsAttempting(at.source())
	asked := p.cycle.growth.askedOf(at.source())
	room, limit := pool.Room(at.domain, asked, p.podCount())
	undeclared := cmp.Or(pool.WhyNotTogether(p.requireSame, at.domain), pool.WhyNoInstanceType())
	if !mayBuy || cooling || undeclared != "" {
		room = 0
	}
	result := p.placeWithNewNodes(at, room, false)
	if result.Fits {
		used := nodesOf(result.Assignments)
		added := slices.DeleteFunc(p.newNodes(at, room), func(node placement.Assumed) bool { return !used.Has(node.Node.Name) })
		return &scaleUpPlan{source: at.source(), assignments: result.Assignments, added: added, shortage: pool.Shortage(at.domain, asked, len(added))}
	}
	if !mayBuy {
		return nil
	}
	if undeclared != "" {
		refusal.remark("%s", undeclared)
		// An autoscaler would take a new node to be in the rack of the node that it copies.
		refusal.poolRefused = refusal.poolRefused || p.requireSame != "" && !scaleup.IsZone(p.requireSame) && p.attempt.runsAnyPod(pool.NewNode(0, at.domain))
		return nil
	}

	// See whether only the pool's size or its cooling down stands in the way.
	offered := min(p.podCount(), room+maxNodesTried)
	if offered > room {
		result = p.placeWithNewNodes(at, offered, true)
	}
	needed := countNodes(result.Assignments, placement.New)
	wantsMore := !result.Fits && offered < p.podCount() && needed >= offered
	switch {
	case cooling && (result.Fits || wantsMore):
		p.clock.wakeAt(coolsUntil)
		refusal.remark("pool %s is cooling down after it failed to deliver nodes", pool.Name)
	case result.Fits:
		refusal.remark("pool %s would need %s, and %s leaves room for %d", pool.Name, plural(needed, "more node"), limit, room)
	case wantsMore:
		refusal.remark("pool %s would need over %s, and %s leaves room for %d", pool.Name, plural(needed, "more node"), limit, room)
	case result.Invalid != nil:
		refusal.remark("the job cannot be judged on a new node of pool %s: %v", pool.Name, result.Invalid)
		return nil
	case result.OverLimit != "":
		refusal.becomeOverQuota(p.overQuota(p.queue.ByLimit(result.OverLimit), p.cycle.future.ledger))
	default:
		refusal.remarks = append(refusal.remarks, func() string { return p.whyNotOnNewNodes(at, result, p.newNodes(at, offered)) })
		return nil
	}
	refusal.poolRefused = true
	return nil
}

func (p *scaleUpPlanner) placeWithNewNodes(at option, count int, onlyToExplain bool) *placement.Result {
	s := search{capacity: p.cycle.future, upTo: placement.New, newNodes: count, newDomain: at.domain, onlyToExplain: onlyToExplain}
	if p.scaleUpMethod() == v1alpha1.ScaleUpNone {
		s.upTo = placement.Starting
	}
	if at.domain.Label == p.sameLabel() {
		s.domain = at.domain.Value
	}
	// Late nodes are counted on only if nothing can replace them.
	if late := p.lateNodes(at); len(late) > 0 && !onlyToExplain {
		without := s
		without.excluded = late.Has
		if result := p.placeIn(without, at.scope); result.Fits {
			return result
		}
	}
	return p.placeIn(s, at.scope)
}

func (p *scaleUpPlanner) lateNodes(at option) sets.Set[string] {
	pool := at.scope.pool
	if p.scaleUpMethod() != v1alpha1.ScaleUpPlaceholders || pool.Shortage(at.domain, p.cycle.growth.askedOf(at.source()), 1) != "" {
		return nil
	}
	return p.cycle.pools.bootTimes[pool.Name].late(&p.clock, p.timeouts.scaleUp)
}

// newNodes returns the next nodes that could be added there.
func (p *planner) newNodes(at option, count int) []placement.Assumed {
	nodes := make([]placement.Assumed, count)
	for i := range nodes {
		nodes[i] = at.scope.pool.NewNode(p.cycle.growth.nextNewNode[at.scope.pool.Name]+i, at.domain)
	}
	return nodes
}

func (p *scaleUpPlanner) whyNotOnNewNodes(at option, result *placement.Result, offered []placement.Assumed) string {
	pool := at.scope.pool
	var hint string
	if label := pool.UnlistedDomain(p.labelsRead()); label != "" {
		hint = fmt.Sprintf(" (if the pool reaches other values of %s, list them in its spec.domains)", label)
	}
	used := nodesOf(result.Assignments)
	if i := slices.IndexFunc(offered, func(node placement.Assumed) bool { return !used.Has(node.Node.Name) }); i >= 0 {
		if why := result.WhyNot(offered[i].Node.Name); why != "" {
			return fmt.Sprintf("a new node of pool %s would not help: it %s%s", pool.Name, why, hint)
		}
	}
	return fmt.Sprintf("new nodes of pool %s could not run the job either%s", pool.Name, hint)
}

// nodesToHold returns each of the pool's nodes in the plan that has no placeholder or queued job yet,
// ready ones too. The autoscaler packs placeholders onto the nodes that it has first, so fewer
// would buy too few, and an early node would be scaled down while others boot.
func (p *scaleUpPlanner) nodesToHold(at option, plan *scaleUpPlan) map[string]scaleup.Domain {
	pool, more := at.scope.pool, map[string]scaleup.Domain{}
	for _, assignment := range plan.assignments {
		_, held := p.cycle.growth.held[pool.Name][assignment.Node]
		held = held || len(p.cycle.jobs.byNode[assignment.Node]) > 0
		if node := p.cycle.observed.nodes[assignment.Node]; !held && (node == nil || pool.CanHold(node, p.cycle.pools.startupKeys) && scaleup.IsIn(node, at.domain)) {
			more[assignment.Node] = at.domain
		}
	}
	return more
}

func (p *scaleUpPlanner) provisioningRequest(at option, plan *scaleUpPlan) *scaleup.Signal {
	pool, inPlan := at.scope.pool, sets.New[string]()
	for _, assignment := range plan.assignments {
		if assignment.Tier != placement.Usable || p.job.joinedDuringAttempt(p.cycle.observed.nodes[assignment.Node]) {
			inPlan.Insert(assignment.Node)
		}
	}
	// A node that came and is of no use is a new need.
	var all, useless []*corev1.Node
	for _, member := range pool.Members {
		all = append(all, member.Node)
		if p.job.joinedDuringAttempt(member.Node) && member.IsBroken() {
			useless = append(useless, member.Node)
		}
	}
	return &scaleup.Signal{
		Key:      scaleup.JobKey(p.job.uid),
		Pool:     pool.Name,
		Groups:   []scaleup.Group{pool.NodeGroup(len(plan.added), at.domain, p.cycle.pools.startupKeys)},
		Excluded: scaleup.Exclude(all, pool.Autoscaler),
		Request:  scaleup.NewRequest(p.queue.Spec.ScaleUp, pool.Name, at.domain, len(inPlan), nodeNames(useless)),
	}
}
