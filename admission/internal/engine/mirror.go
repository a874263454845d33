package engine

import (
	"slices"
	"sort"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/admission/internal/ticket"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/autoscalers"
)

// askAutoscaler serves a job that no pool of a known shape can: placeholders mirror
// its pods, and the autoscaler works out the nodes. It returns nil if it cannot.
func (p *scaleUpPlanner) askAutoscaler() *outcome {
	// With no pool to select, the autoscaler could grow the very one that may not grow.
	if p.misfit.beyondQuota || p.refusal.poolRefused && len(p.queue.Spec.Pools) == 0 {
		return nil
	}
	if o := p.learnShape(); o != nil {
		return o
	}
	sc, found := p.scopeToMirror()
	mayAsk := p.scaleUpMethod() != v1alpha1.ScaleUpNone && !p.refusal.overQuota && !p.isUnanswered(sc.source())
	if found && p.isUnanswered(sc.source()) && !p.refusal.overQuota {
		p.refusal.remark("no node is asked for, because no autoscaler has answered")
	}
	if !found || !mayAsk && len(p.cycle.pools.starting)+len(p.cycle.growth.assumed) == 0 {
		return nil
	}
	result := p.place(search{capacity: p.cycle.future, upTo: placement.Starting}, []scope{sc})
	switch {
	case result.Invalid != nil:
		return rejectAsInvalid(result.Invalid.Error())
	case !result.Fits && !mayAsk:
		return nil
	}

	plan := &scaleUpPlan{source: sc.source(), assignments: result.Assignments}
	mirror := p.newMirror(sc)
	planned := p.countsOf(plan.assignments)
	counts := planned
	if !result.Fits {
		counts, plan.estimate = p.withinHeadroom(mirror)
		if counts == nil {
			return nil
		}
	}
	plan.unplanned = max(0, sum(counts)-len(plan.assignments))
	if mirror.Autoscaler == v1alpha1.Karpenter && plan.unplanned > 0 && !p.suitsKarpenter(mirror, plan, planned, counts) {
		return nil
	}
	if sc.pool != nil && plan.unplanned > 0 {
		switch room, limit := sc.pool.Room(scaleup.Domain{}, p.cycle.growth.askedOf(plan.source), plan.unplanned); {
		case room == 0:
			p.refusal.remark("pool %s is at %s", sc.pool.Name, limit)
			return nil
		case room < plan.unplanned:
			// Each pod may take a node. One node shows the shape, and so whether all would fit.
			counts = withOneMore(planned, counts)
			plan.unplanned = 1
		}
	}
	plan.signal = p.mirrorSignal(mirror, plan, counts)
	plan.refusal = p.refusal

	o := p.await(askAutoscaler, plan)
	if o != nil && o.action == askAutoscaler && plan.unplanned > 0 {
		progress := o.message
		o.message = func() string { return progress() + "; " + p.refusal.text() }
		o.verdict = v1alpha1.VerdictMayGrow
	}
	return o
}

// suitsKarpenter notes what Karpenter will make of the job's placeholders, and reports false
// if it would buy only a part of what the job needs.
func (p *scaleUpPlanner) suitsKarpenter(mirror *scaleup.Mirror, plan *scaleUpPlan, planned, counts []int) bool {
	var hasClaims bool
	for i, set := range p.podSets {
		pod := set.Pod.Object()
		hasClaims = hasClaims || len(mirror.Group(pod, p.needs[i], 1).Claims) > 0
		// During an attempt, the job's own nodes count towards the limits before they can be planned on.
		if missing := min(set.Min, counts[i]) - planned[i]; missing > 0 && !p.job.ticket.IsAttempting(plan.source) {
			nodePools := p.cycle.observed.autoscalers.NodePoolsFor(labels.Merge(pod.Spec.NodeSelector, mirror.Within))
			if why := scaleup.BeyondLimits(nodePools, pod, missing, p.cycle.pools.nodes); why != "" {
				p.refusal.remark("%s", why)
				return false
			}
		}
	}
	if hasClaims {
		p.refusal.remark("by default Karpenter buys no node for claims: declare a GPUPool with spec.node for the NodePool")
	}
	return true
}

// isUnanswered reports whether asking there is known to be of no use. A GPUPool is an
// administrator's word that there is an autoscaler.
func (p *planner) isUnanswered(source ticket.Source) bool {
	return p.cycle.pools.probe != nil && source.Pool == "" && p.scaleUpMethod() == v1alpha1.ScaleUpPlaceholders
}

func (sc scope) source() ticket.Source {
	if sc.pool == nil {
		return ticket.Source{}
	}
	return ticket.Source{Pool: sc.pool.Name}
}

// scopeToMirror returns any node, or else the first of the queue's pools whose shape is unknown.
func (p *scaleUpPlanner) scopeToMirror() (scope, bool) {
	scopes := p.within
	if len(p.queue.Spec.Pools) == 0 {
		scopes = anyNode
	}
	for _, sc := range p.attemptFirst(scopes) {
		if sc.pool != nil && sc.pool.Shape != nil {
			continue
		}
		if sc.pool != nil {
			p.refusal.remark("the shape of pool %s is unknown", sc.pool.Name)
		}
		failure := p.job.ticket.FailureAt(sc.source())
		if p.isUnanswered(sc.source()) || !p.isBackingOff(failure) {
			return sc, true
		}
		p.noteFailure(failure)
	}
	return scope{}, false
}

// attemptFirst keeps a job at its pool when the back-off of an earlier one ends.
func (p *scaleUpPlanner) attemptFirst(scopes []scope) []scope {
	if i := slices.IndexFunc(scopes, func(sc scope) bool { return p.job.ticket.IsAttempting(sc.source()) }); i > 0 {
		return slices.Concat(scopes[i:i+1], scopes[:i], scopes[i+1:])
	}
	return scopes
}

func (p *scaleUpPlanner) newMirror(sc scope) *scaleup.Mirror {
	observed, pools := p.cycle.observed, p.cycle.pools
	mirror := &scaleup.Mirror{
		Key:         scaleup.JobKey(p.job.uid),
		StartupKeys: pools.startupKeys,
		SameLabel:   p.requireSame,
		Served:      func(class string) bool { return observed.cluster.ServedLocally(p.cycle.ctx, class) },
		ClassBehind: observed.classBehind,
		Autoscaler:  observed.autoscalers.Detect(nil, nil),
	}
	if sc.pool != nil {
		mirror.Within = sc.pool.Spec.NodeSelector
		mirror.Autoscaler = sc.pool.Autoscaler
	}
	return mirror
}

// misleadingNodes returns those that the autoscaler would count on, and the plan does not. Placeholders
// tolerate startup taints, so they fit on nodes that will never start; and it may not know of a fenced GPU.
func (p *scaleUpPlanner) misleadingNodes(plan *scaleUpPlan) []*corev1.Node {
	pools, used := p.cycle.pools, nodesOf(plan.assignments)
	overdue := slices.DeleteFunc(slices.Clone(pools.starting), func(node *corev1.Node) bool { return isArriving(node, p.timeouts.scaleUp, p.clock.now) })
	stuck := slices.DeleteFunc(slices.Concat(overdue, pools.broken), func(node *corev1.Node) bool { return !p.cycle.observed.classifier.HasStartupTaint(node) })
	return slices.DeleteFunc(slices.Concat(stuck, pools.fenced), func(node *corev1.Node) bool { return used.Has(node.Name) })
}

// withinHeadroom returns how many pods of each set to ask for, or nil if the quota
// has no room even for the fewest. It steers placeholders away from the nodes of
// quotas that are full.
func (p *scaleUpPlanner) withinHeadroom(mirror *scaleup.Mirror) ([]int, *quota.Charge) {
	ledger := p.cycle.future.ledger
	fewest := p.likely(fewestPods)
	full := ledger.Exceeded(fewest)
	for _, q := range full {
		if len(q.Nodes) == 0 || !hasOtherQuota(ledger, fewest, q, full) {
			p.refusal.becomeOverQuota(p.overQuota(q, ledger))
			return nil, nil
		}
		mirror.Outside = append(mirror.Outside, q.Nodes)
	}

	// A job that is not a gang asks for as many more as there is quota for.
	var spare int
	for _, set := range p.podSets {
		spare = max(spare, set.Count-set.Min)
	}
	with := func(more int) func(placement.PodSet) int {
		return func(set placement.PodSet) int { return min(set.Count, set.Min+more) }
	}
	more := sort.Search(spare, func(more int) bool { return len(ledger.Exceeded(p.likely(with(more+1)))) > len(full) })
	counts := make([]int, len(p.podSets))
	for i, set := range p.podSets {
		counts[i] = with(more)(set)
	}
	charge := p.likely(with(more))
	charge.Exempt = full
	return counts, charge
}

// mirrorSignal returns nil if the queue asks for no nodes.
func (p *scaleUpPlanner) mirrorSignal(mirror *scaleup.Mirror, plan *scaleUpPlan, counts []int) *scaleup.Signal {
	signal := &scaleup.Signal{Key: mirror.Key, Pool: plan.source.Pool}
	misleading := p.misleadingNodes(plan)
	var planned []*corev1.Node
	for _, assignment := range plan.assignments {
		if node := p.cycle.observed.nodes[assignment.Node]; node != nil {
			planned = append(planned, node)
		}
	}
	if slices.ContainsFunc(misleading, autoscalers.IsKarpenters) {
		mirror.Autoscaler = v1alpha1.Karpenter
	}
	switch p.scaleUpMethod() {
	case v1alpha1.ScaleUpNone:
		return nil
	case v1alpha1.ScaleUpPlaceholders:
		signal.Excluded = scaleup.Exclude(misleading, mirror.Autoscaler).After(p.cycle.pools.signals[signal.Key], planned)
	case v1alpha1.ScaleUpProvisioningRequest:
		// Unlike placeholders, a request is answered once, so it asks for only what is missing.
		signal.Request = scaleup.NewRequest(p.queue.Spec.ScaleUp, plan.source.Pool, counts, nodeNames(misleading))
		counts = slices.Clone(counts)
		for i, count := range p.countsOf(plan.assignments) {
			counts[i] = max(0, counts[i]-count)
		}
		signal.Excluded = scaleup.Exclude(slices.Concat(misleading, planned), mirror.Autoscaler)
	}
	for i, set := range p.podSets {
		signal.Groups = append(signal.Groups, mirror.Group(set.Pod.Object(), p.needs[i], counts[i]))
	}
	return signal
}

// hasOtherQuota reports whether the job could go under another quota of the same resource.
func hasOtherQuota(ledger *quota.Ledger, charge *quota.Charge, q *quota.Quota, full []*quota.Quota) bool {
	return slices.ContainsFunc(q.Queue.Quotas, func(other *quota.Quota) bool {
		return other.Resource == q.Resource && len(other.Nodes) > 0 && !slices.Contains(full, other) && ledger.Cost(other, charge) > 0
	})
}

// withOneMore adds a pod to the last set that has fewer than wanted, since launchers come first.
func withOneMore(counts, wanted []int) []int {
	for i := range slices.Backward(counts) {
		if counts[i] < wanted[i] {
			counts[i]++
			break
		}
	}
	return counts
}

func sum(counts []int) (total int) {
	for _, count := range counts {
		total += count
	}
	return total
}
