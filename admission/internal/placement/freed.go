package placement

import (
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Freed returns a counter that goes up with every change that could let a request
// fit that did not. A change that only adds load leaves it alone, unless a request
// that was judged since it last went up was waiting for such a pod or claim.
func (c *Cluster) Freed() uint64 { return c.freed }

// awaited is the new load that could help a request. It starts empty whenever
// Freed goes up, since every request must then be judged again.
type awaited struct {
	// pods did not fit, and have required affinity or spread.
	pods sets.Set[*Pod]
	// claims are the ResourceClaims that pods name.
	claims sets.Set[types.NamespacedName]
}

// mostAwaited bounds what a new pod is compared with. Past it, any new pod counts.
const mostAwaited = 1 << 12

func (c *Cluster) noteFreed() {
	c.freed++
	c.version++ // so that resolve notes its claims again
	clear(c.awaited.pods)
	clear(c.awaited.claims)
}

// addPods notes the pods of a request that did not wholly fit.
func (a *awaited) addPods(sets []*podSet) {
	for _, set := range sets {
		if len(set.Pod.affinity)+len(set.Pod.spread) > 0 && len(a.pods) < mostAwaited {
			a.pods.Insert(set.Pod)
		}
	}
}

// isHelpedBy reports whether a pod that is new to a node could satisfy a waiting pod's affinity, or even out its spread.
func (a *awaited) isHelpedBy(pod *podInfo, namespaces namespaceTable) bool {
	if len(a.pods) >= mostAwaited {
		return true
	}
	for waiting := range a.pods {
		spreads := func(constraint spreadConstraint) bool {
			return constraint.count(waiting.namespace, []*podInfo{pod}) > 0
		}
		if namespaces.hasAffinity(waiting, pod) || slices.ContainsFunc(waiting.spread, spreads) {
			return true
		}
	}
	return false
}

// podFrees reports whether replacing a pod, either of which may be nil, could let a request fit.
func (c *Cluster) podFrees(key types.NamespacedName, old, next *podEntry) bool {
	switch {
	case next != nil && c.expectingNodes.Has(next.node) && next.daemonSet == (types.NamespacedName{}):
		// The pod may leave a daemon too little to land on, and others what is left.
		return true
	case old != nil && old.node != "":
		return next == nil || !next.onlyAddsTo(old)
	case old != nil && len(c.claimsOf[key]) > 0 && (next == nil || next.owner != old.owner):
		return true
	}
	return next != nil && next.node != "" && (c.awaited.isHelpedBy(&next.podInfo, c.namespaces) || c.daemons.landsSmaller(next))
}

// onlyAddsTo reports whether the pod is as it was, but for larger requests.
func (p *podEntry) onlyAddsTo(old *podEntry) bool {
	rest := *p
	rest.requests = old.requests
	return !p.requests.lacksSomeOf(old.requests) && reflect.DeepEqual(&rest, old)
}

// claimFrees reports whether replacing a claim, either of which may be nil, could let a request fit.
func (a *awaited) claimFrees(key types.NamespacedName, old, next *claimEntry) bool {
	switch {
	case a.claims.Has(key):
		return true
	case old != nil && len(old.allocated) > 0:
		// With fewer pods, View.Without releases the claim sooner.
		return next == nil || !reflect.DeepEqual(old.allocated, next.allocated) ||
			!sets.New(next.pods...).HasAll(old.pods...) || len(old.pods) == 0 && len(next.pods) > 0
	}
	return next != nil && next.object.Status.Allocation == nil && mattersToOthers(next.object)
}
