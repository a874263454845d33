package engine

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// deviceGapGrace is how long devices that vanish from a node are expected back. A kubelet that
// starts deletes its node's slices and zeroes what device plugins offer, for up to half of this.
const deviceGapGrace = time.Minute

// deviceGaps has, by name, the nodes whose devices are expected back. No job is admitted
// onto such devices, and none evicts or buys in their place.
type deviceGaps map[string]*deviceGap

type deviceGap struct {
	missing placement.Inventory
	// endsAt is zero until a cycle has seen the gap.
	endsAt time.Time
}

// inventoryOwner returns the node whose inventory an object is part of, or "".
func inventoryOwner(obj runtime.Object) string {
	switch obj := obj.(type) {
	case *corev1.Node:
		return obj.Name
	case *resourcev1.ResourceSlice:
		return ptr.Deref(obj.Spec.NodeName, "")
	default:
		return ""
	}
}

// update opens or closes a node's gap, given its inventory before and after an event.
func (g deviceGaps) update(node string, before, after placement.Inventory) {
	gap := g[node]
	if gap == nil {
		gap = &deviceGap{}
	}
	gap.missing = before.Plus(gap.missing).Minus(after)
	// A node that offers nothing at all, not even CPU, is gone.
	put(g, node, gap, !gap.missing.IsEmpty() && !after.IsEmpty())
}

// beginCycle gives up on the gaps that have lasted too long, and lets scale-ups count on the rest.
func (g deviceGaps) beginCycle(c *cycle) {
	for node, gap := range g {
		gap.endsAt = earliest(gap.endsAt, c.now.Add(deviceGapGrace))
		if c.now.Before(gap.endsAt) {
			c.trigger.wakeAt(gap.endsAt)
			c.future.view.Restore(node, gap.missing)
		} else {
			delete(g, node)
		}
	}
}

// closed returns the search as it will be once the devices are back.
func (g deviceGaps) closed(s search) search {
	if len(g) == 0 {
		return s
	}
	s.view = s.view.Fork()
	for node, gap := range g {
		s.view.Restore(node, gap.missing)
	}
	return s
}

// willBeWhole reports whether a pool's node lacks only devices that are expected back.
func (g deviceGaps) willBeWhole(member scaleup.Member) bool {
	return g[member.Node.Name] != nil && member.IsInService()
}

// awaitDevices keeps a job waiting if it fits once the gaps are closed, or returns nil.
func (p *planner) awaitDevices(closed search, scopes []scope, misfit *fitError) *outcome {
	gaps := p.cycle.observed.gaps
	if len(gaps) == 0 || misfit.beyondQuota {
		return nil
	}
	assignments, still := p.fit(closed, scopes)
	used := nodesOf(assignments)
	awaited := slices.DeleteFunc(slices.Sorted(maps.Keys(gaps)), func(node string) bool { return !used.Has(node) })
	if still != nil || len(awaited) == 0 {
		return nil
	}
	message := fmt.Sprintf("node %s has just stopped offering its devices, as when a kubelet or a driver restarts; the job waits for them until %s",
		awaited[0], gaps[awaited[0]].endsAt.UTC().Format(time.RFC3339))
	return &outcome{
		action: awaitExits, reason: v1alpha1.ReasonWaitingForNodes, message: says(message),
		assignments: assignments, holds: true, misfit: misfit, preempting: p.job.ticket.Status().Preempting,
	}
}
