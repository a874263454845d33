package engine

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// bootGrace is how long a node with no startup taint is believed to be booting
// while it lacks its pool's devices.
const bootGrace = 20 * time.Minute

// option is a pool and a domain that nodes could be bought in.
type option struct {
	scope  scope
	domain scaleup.Domain
	// failure is the job's last failure there, if any.
	failure *v1alpha1.ScaleUpFailure
}

func (o option) source() source { return source{o.scope.pool.Name, o.domain.Value} }

// purchase is a plan that counts on nodes that are not usable yet.
type purchase struct {
	option
	slots []placement.Assignment
	// added are the nodes that no job ahead has asked for.
	added []placement.Assumed
}

// assumeBootingNodes lets plans count on what booting nodes will offer.
func (c *cycle) assumeBootingNodes() {
	for _, pool := range c.scale.pools {
		for _, member := range pool.Members {
			if pool.Shape == nil || !pool.IsBooting(member) || c.assumed[member.Node.Name] != nil {
				continue
			}
			// A node that runs jobs has booted, and what it lacks now is a fault.
			if member.State != nodestate.Starting && (!c.isArriving(member.Node, bootGrace) || len(c.byNode[member.Node.Name]) > 0) {
				continue
			}
			c.assume(pool.Booted(member.Node))
		}
	}
}

func (c *cycle) assume(node placement.Assumed) {
	c.future.view.Assume(node)
	c.assumed[node.Node.Name] = node.Node
}

func (c *cycle) labelsOfPlanned(node string) map[string]string {
	if assumed := c.assumed[node]; assumed != nil {
		return assumed.Labels
	}
	return c.labelsOfNode(node)
}

// growPool plans the job on a pool's present, booting and new nodes, and asks for
// the new ones. If it cannot, it notes why in the miss.
func (c *cycle) growPool(d *demand, scopes []scope, m *miss) (verdict, bool) {
	c.endAttemptIfFailed(d)
	best := c.bestPurchase(d, scopes, m)
	if best == nil {
		return verdict{}, false
	}
	if wrong := c.misshapenNode(d, best); wrong != "" {
		c.failAttempt(d, fmt.Sprintf("node %s joined pool %s, but cannot run the job's pods: check the GPUPool's spec.node", wrong, best.scope.pool.Name))
		return c.growPool(d, scopes, m)
	}
	if c.isRefused(d, best) && c.canBuyElsewhere(d, scopes, best) {
		c.failAttempt(d, c.describeFailure(d, ""))
		return c.growPool(d, scopes, m)
	}
	if remark := c.signalPurchase(d, best); remark != "" {
		m.remarks, m.poolRefused = append(m.remarks, remark), true
		return verdict{}, false
	}
	return c.awaitNodes(d, best.source(), best.slots, c.chargeForSlots(d, best.slots), 0), true
}

func (c *cycle) bestPurchase(d *demand, scopes []scope, m *miss) *purchase {
	var best *purchase
	for _, o := range c.optionsOf(d, scopes, m) {
		// Of later pools only one is better: one whose nodes are already coming.
		mayBuy := best == nil || best.scope == o.scope
		p := c.planPurchase(d, o, mayBuy, m)
		if p != nil && (best == nil || len(p.added) < len(best.added)) {
			best = p
		}
		if best != nil && (len(best.added) == 0 || d.isAttempting(best.source())) {
			break
		}
	}
	return best
}

// optionsOf lists where to buy: the current attempt, then what has not failed in
// the queue's order, then what failed longest ago.
func (c *cycle) optionsOf(d *demand, scopes []scope, m *miss) []option {
	var read []string
	for i, set := range d.podSets {
		read = append(read, scaleup.LabelsRead(set.Pod.Object(), d.needs[i])...)
	}
	var options []option
	for _, sc := range scopes {
		if sc.pool == nil || sc.pool.Shape == nil {
			continue
		}
		for _, domain := range sc.pool.Domains(d.sameLabel(), read) {
			o := option{scope: sc, domain: domain}
			if o.failure = d.failureAt(o.source()); o.failure != nil && c.now.Before(o.failure.NotBefore.Time) {
				c.noteFailure(o.failure, m)
				m.poolRefused = true
				continue
			}
			options = append(options, o)
		}
	}
	failedAt := func(o option) int64 {
		switch {
		case d.isAttempting(o.source()):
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

func (c *cycle) planPurchase(d *demand, o option, mayBuy bool, m *miss) *purchase {
	pool := o.scope.pool
	s := search{room: c.future, upTo: placement.New}
	if o.domain.Label == d.sameLabel() {
		s.domain = o.domain.Value
	}
	if d.scaleUpMethod() == v1alpha1.ScaleUpNone {
		s.upTo, mayBuy = placement.Starting, false
	}
	attempt := func(count int) (*placement.Result, []placement.Assumed) {
		trial, offered := s, make([]placement.Assumed, count)
		trial.view = s.view.Fork()
		for i := range offered {
			offered[i] = pool.NewNode(c.nextNewNode[pool.Name]+i, o.domain)
			trial.view.Assume(offered[i])
		}
		return c.place(c.ctx, d, trial, []scope{o.scope}), offered
	}

	var room int
	coolsUntil := c.scale.coolsUntil[o.source()]
	cooling := c.now.Before(coolsUntil) && !d.isAttempting(o.source())
	if mayBuy && !cooling {
		room = pool.Room(c.asked[pool.Name], d.podCount())
	}
	result, offered := attempt(room)
	if result.Fits {
		return &purchase{option: o, slots: result.Assignments, added: slices.DeleteFunc(offered, func(node placement.Assumed) bool {
			return !slices.ContainsFunc(result.Assignments, func(slot placement.Assignment) bool { return slot.Node == node.Node.Name })
		})}
	}
	if !mayBuy {
		return nil
	}

	// See whether only the pool's size or its cooling down stands in the way.
	if room < d.podCount() {
		result, offered = attempt(d.podCount())
	}
	switch {
	case result.Fits && cooling:
		c.cycleAgainAt(coolsUntil)
		m.remarks = append(m.remarks, fmt.Sprintf("pool %s is cooling down after it failed to deliver nodes", pool.Name))
	case result.Fits:
		m.remarks = append(m.remarks, fmt.Sprintf("pool %s would need %s, and its maxNodes of %d leaves room for %d",
			pool.Name, plural(countNodes(result.Assignments, placement.New), "more node"), *pool.Spec.MaxNodes, room))
	case result.Invalid != nil:
		m.remarks = append(m.remarks, fmt.Sprintf("the job cannot be judged on a new node of pool %s: %v", pool.Name, result.Invalid))
		return nil
	case result.OverLimit != "":
		m.verdict = c.overQuota(d, d.queue.ByLimit(result.OverLimit), s.ledger)
	default:
		m.remarks = append(m.remarks, whyNotOnNewNodes(d, o, result, offered))
		return nil
	}
	m.poolRefused = true
	return nil
}

func whyNotOnNewNodes(d *demand, o option, result *placement.Result, offered []placement.Assumed) string {
	pool := o.scope.pool
	if _, has := pool.NewNode(0, o.domain).Node.Labels[d.requireSame]; d.requireSame != "" && !has {
		return fmt.Sprintf("pool %s does not say which %s its new nodes have: list the values in its spec.domains", pool.Name, d.requireSame)
	}
	for _, node := range offered {
		if name := node.Node.Name; !slices.ContainsFunc(result.Assignments, func(slot placement.Assignment) bool { return slot.Node == name }) {
			if why := result.WhyNot(name); why != "" {
				return fmt.Sprintf("a new node of pool %s would not help: it %s", pool.Name, why)
			}
			break
		}
	}
	return fmt.Sprintf("new nodes of pool %s could not run the job either", pool.Name)
}

func countNodes(slots []placement.Assignment, tier placement.Tier) int {
	nodes := map[string]bool{}
	for _, slot := range slots {
		if slot.Tier == tier {
			nodes[slot.Node] = true
		}
	}
	return len(nodes)
}
