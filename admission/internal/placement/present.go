package placement

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Released is a pod that is on its way to a node.
type Released struct {
	Name types.NamespacedName
	Pod  *Pod
}

// FitsNow reports whether the node has room for the pod after those that were released to
// it before. Assignments that have no pod yet do not count, nor does load that is about to
// go. It is true wherever there is doubt, and where no other node would do better.
func (c *Cluster) FitsNow(pod *Pod, node string, ahead []Released) bool {
	if !c.Accepts(node, pod) {
		return false
	}
	resolved := c.resolve(pod)
	if resolved.err != nil {
		return true
	}
	info, shared := c.stayingLoad(c.nodes[node])
	for _, other := range ahead {
		// From its first allocation or its binding, the pod is part of the real load.
		if entry := c.pods[other.Name]; len(c.claimsOf[other.Name]) == 0 && (entry == nil || entry.node == "") {
			c.takeFor(&plannedPod{kind: reservedPod, pod: other.Pod, node: node}, info, &shared)
			info.add(&other.Pod.podInfo, false)
		}
	}

	if !resolved.checkVolumes(info.node).none() || c.conflictsOn(info, pod) {
		return false
	}
	if misfit := resolved.checkLoad(info, shared); !misfit.none() {
		return misfit.cause == volumeInUse || misfit.cause == claimFull
	}
	got, misfit := c.allocate(c.allocator.unlimited(), resolved, info, shared)
	return got != nil || misfit.cause == timedOut
}

// stayingLoad returns a node without its terminating pods, and without the claims that no other pod uses.
func (c *Cluster) stayingLoad(entry *nodeEntry) (*nodeInfo, sharedState) {
	stays := func(key types.NamespacedName) bool { return c.pods[key] != nil && !c.pods[key].terminating }
	view := c.View()
	view.released = sets.New[*claimEntry]()
	for _, pool := range slices.Concat(entry.pools, c.pools.spanning) {
		for _, claim := range pool.claims {
			if len(claim.pods) > 0 && !slices.ContainsFunc(claim.pods, stays) {
				view.released.Insert(claim)
			}
		}
	}
	info := newNodeInfo(entry.staticInfo, view.poolStates(entry.pools))
	for _, pod := range entry.pods {
		if !pod.terminating {
			info.add(&pod.podInfo, false)
		}
	}
	return info, view.simulate(nil, nil)
}

// conflictsOn reports whether anti-affinity keeps the pod from one of the node's own pods.
func (c *Cluster) conflictsOn(info *nodeInfo, pod *Pod) bool {
	state := &interPodState{cluster: c, pod: pod, antiAffinityDomains: sets.New[domain]()}
	for _, other := range info.pods {
		state.addAntiAffinity(other, info.node)
	}
	return len(state.antiAffinityDomains) > 0
}
