package engine

import (
	"slices"

	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// learnShape asks for one node of a pool whose shape is unknown, for a job with claims.
// An autoscaler knows of no devices there, so a mirror of the job would buy nothing.
func (p *scaleUpPlanner) learnShape() *outcome {
	if p.scaleUpMethod() != v1alpha1.ScaleUpPlaceholders || p.refusal.overQuota {
		return nil
	}
	for _, sc := range p.attemptFirst(p.within) {
		pool := sc.pool
		// Unless the queue names the pool, Cluster Autoscaler may know of a better one.
		if pool == nil || pool.Shape != nil || sc.orUnpooled && pool.Autoscaler != v1alpha1.Karpenter || !p.hasClaimsFor(sc) {
			continue
		}
		if why := pool.WhyNoInstanceType(); why != "" {
			p.refusal.remark("%s", why)
			continue
		}
		node, isNew := p.firstNodeOf(pool)
		estimate := p.likely(fewestPods)
		if node == "" || p.isBackingOff(p.job.ticket.FailureAt(sc.source())) || len(p.cycle.future.ledger.Exceeded(estimate)) > 0 {
			continue
		}
		plan := &scaleUpPlan{source: sc.source(), unplanned: 1, shared: !isNew, estimate: estimate, refusal: p.refusal}
		if _, isHeld := p.cycle.growth.held[pool.Name][node]; !isHeld {
			plan.held = map[string]scaleup.Domain{node: {}}
		}
		o := p.await(askAutoscaler, plan)
		if o != nil && o.action == askAutoscaler {
			o.message = says(o.message() + "; the pool's shape is learned from its first node, unless spec.node declares it")
			o.verdict = v1alpha1.VerdictMayGrow
		}
		if o != nil {
			return o
		}
	}
	return nil
}

// hasClaimsFor reports whether a pod has claims, and a selector that agrees with the pool's.
func (p *scaleUpPlanner) hasClaimsFor(sc scope) bool {
	mirror := p.newMirror(sc)
	for i, set := range p.podSets {
		pod := set.Pod.Object()
		if len(mirror.Group(pod, p.needs[i], 1).Claims) > 0 && sc.pool.MaySuit(pod) {
			return true
		}
	}
	return false
}

// firstNodeOf returns the node that will show the pool's shape, or "" if none may be
// bought. It is new if nobody has asked for it yet.
func (p *scaleUpPlanner) firstNodeOf(pool *scaleup.Pool) (node string, isNew bool) {
	for _, member := range pool.Members {
		if pool.IsBooting(member) && isArriving(member.Node, p.timeouts.scaleUp, p.clock.now) && pool.CanHold(member.Node, p.cycle.pools.startupKeys) {
			return member.Node.Name, false
		}
	}
	asked := p.cycle.growth.askedOf(scope{pool: pool}.source())
	room, _ := pool.Room(scaleup.Domain{}, scaleup.Asked{}, 1)
	if room == 0 || slices.ContainsFunc(pool.Members, func(member scaleup.Member) bool { return !member.IsBroken() }) {
		return "", false
	}
	return pool.NewNodeName(0), asked.InPool == 0
}
