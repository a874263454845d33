package engine

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
)

// room is the nodes and the quota that a decision may use.
type room struct {
	view   *placement.View
	ledger *quota.Ledger
}

// search is one way to look for a plan.
type search struct {
	room
	upTo placement.Tier
	// guarantor, if set, confines the plan to that queue's guarantees.
	guarantor *quota.Queue
	// domain, if set, is the value of the job's require-same or prefer-same label.
	domain string
	rank   func(*corev1.Node) int
}

// scope is a set of nodes that one gang may span.
type scope struct {
	// pool is nil when the gang may go on any node.
	pool *scaleup.Pool
	// orUnpooled adds the nodes that are in no pool.
	orUnpooled bool
}

// scopesOf returns where the job may go, best first. A gang stays in one pool,
// since pools differ in hardware and network.
func (e *Engine) scopesOf(d *demand) []scope {
	var scopes []scope
	listed := d.queue.Spec.Pools
	for _, name := range listed {
		if pool := e.scale.pool(name); pool != nil {
			scopes = append(scopes, scope{pool: pool})
		}
	}
	if len(listed) == 0 && d.wantsAnyAccelerator() {
		for _, pool := range e.scale.pools {
			scopes = append(scopes, scope{pool: pool, orUnpooled: true})
		}
	}
	if len(listed) == 0 && len(scopes) == 0 {
		return []scope{{}}
	}
	// An admitted job grows where it is.
	if d.isAdmitted() {
		isHome := func(s scope) bool {
			return slices.ContainsFunc(d.nodes, func(node string) bool { return scaleup.Selects(s.pool.Spec, e.labelsOfNode(node)) })
		}
		if home := slices.IndexFunc(scopes, isHome); home >= 0 {
			return scopes[home : home+1]
		}
	}
	return scopes
}

// place tries each scope in turn. If none fits it returns the nearest miss.
func (e *Engine) place(ctx context.Context, d *demand, s search, scopes []scope) *placement.Result {
	if len(scopes) == 0 {
		request := e.request(d, s, scope{})
		request.Eligible = func(*corev1.Node, placement.Tier, *placement.Pod) string {
			return fmt.Sprintf("are outside the queue's pools %v, none of which exists", d.queue.Spec.Pools)
		}
		return s.view.Place(ctx, request)
	}
	var best *placement.Result
	for _, sc := range scopes {
		result := s.view.Place(ctx, e.request(d, s, sc))
		if result.Fits {
			return result
		}
		if best == nil || isMoreTelling(result, best) {
			best = result
		}
	}
	return best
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

func (e *Engine) request(d *demand, s search, sc scope) placement.Request {
	request := placement.Request{
		PodSets:     d.podSets,
		UpTo:        s.upTo,
		RequireSame: d.requireSame,
		PreferSame:  d.preferSame,
		Domain:      s.domain,
		Rank:        s.rank,
		Limits:      s.ledger.Limits(d.queue, d.namespace),
	}
	if home := e.homeDomain(d); home != "" {
		request.Domain = home
	}
	if s.guarantor != nil {
		request.Limits = append(request.Limits, s.ledger.GuaranteeLimits(s.guarantor, d.namespace)...)
	}
	if avoided := d.avoidedNodes(); len(avoided) > 0 && s.rank == nil {
		request.Rank = func(node *corev1.Node) int {
			if slices.Contains(avoided, node.Name) {
				return 1
			}
			return 0
		}
	}
	if sc.pool != nil || s.guarantor != nil || s.upTo > placement.Usable {
		request.Eligible = e.eligibility(d, s, sc)
	}
	return request
}

// homeDomain returns the domain that an admitted job's pods are in.
func (e *Engine) homeDomain(d *demand) string {
	if d.isAdmitted() && d.sameLabel() != "" {
		for _, node := range d.nodes {
			if value, ok := e.labelsOfNode(node)[d.sameLabel()]; ok {
				return value
			}
		}
	}
	return ""
}

func (e *Engine) eligibility(d *demand, s search, sc scope) func(*corev1.Node, placement.Tier, *placement.Pod) string {
	var outside string
	if sc.pool != nil {
		outside = "are outside pool " + sc.pool.Name
	}
	anyAccelerator := d.wantsAnyAccelerator()
	return func(node *corev1.Node, tier placement.Tier, pod *placement.Pod) string {
		// A launcher need not be in its workers' pool.
		helper := anyAccelerator && !d.wantsAccelerator(pod)
		inPool := sc.pool != nil && scaleup.Selects(sc.pool.Spec, node.Labels)
		switch {
		case tier == placement.Starting && !e.isArriving(node, d.scaleUp):
			return "have been starting for longer than scaleUp.timeout"
		case tier == placement.New && !inPool:
			return "are yet to be added to another pool"
		case helper:
			return ""
		case sc.pool != nil && !inPool && (!sc.orUnpooled || e.scale.isPooled(node)):
			return outside
		case s.guarantor != nil && !s.guarantor.Guarantees(node.Labels):
			return "are not covered by the queue's guarantee"
		}
		return ""
	}
}
