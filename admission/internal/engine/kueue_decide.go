package engine

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/kueue"
	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// maxFlavoredPods bounds the cache of pods with their flavors.
const maxFlavoredPods = 4096

// headroom is Kueue's quota during a cycle.
type headroom struct {
	// released is what Kueue will see once it has admitted all that was released,
	// and so decides the flavors of the next Workload.
	released *kueue.Ledger
	// promised adds the Workloads that wait for nodes. It limits only what more is asked
	// for: quota that waited for a node is what stalls Kueue on its own.
	promised *kueue.Ledger
	// ahead names the Workload that holds up each StrictFIFO ClusterQueue.
	ahead map[string]string
}

// prepareKueue accounts for the Workloads that are on their way through Kueue.
func (c *cycle) prepareKueue() {
	if !c.kueue.complete {
		return
	}
	h := &c.headroom
	h.released, h.ahead = c.kueue.Ledger(), map[string]string{}
	h.promised = h.released.Fork()

	var incoming []*entry
	for _, en := range inOrder(c.unsettled) {
		w := c.workloadOf(en)
		if w == nil || !en.isAdmitted() {
			continue
		}
		incoming = append(incoming, en)
		if queue := c.kueue.ClusterQueueOf(w); w.Reservation == nil && c.kueue.ClusterQueue(queue) != nil {
			forecast := h.released.Forecast(queue, c.asksOf(en, w, func(set *jobs.PodSet) *placement.Pod { return c.plannedPod(en, set) }))
			en.plan.flavors = forecast.Flavors
			h.released.Add(queue, forecast.Assignment)
		}
	}
	if c.kueue.strayed {
		c.kueue.strayed = false
		c.reseat(incoming)
	}
	// Their verdicts say whether they must be deactivated.
	for en := range c.kueue.open {
		if include(c.kueue.open, en, en.job != nil); en.job != nil {
			c.untended.Insert(en)
		}
	}
}

// reseat plans again the pods that are still to come. A pod that strayed may have
// taken the room of one of them, which then needs the room that it left.
func (c *cycle) reseat(incoming []*entry) {
	before := make([][]seated, len(incoming))
	for i, en := range incoming {
		before[i] = c.followPods(en)
		c.keepSeating(en, slices.DeleteFunc(slices.Clone(before[i]), func(seat seated) bool { return seat.pod == nil }))
	}
	for i, en := range incoming {
		seating := before[i]
		if queue := c.tree.Queue(en.ticket.Spec.Queue); queue != nil && len(seating) > len(en.plan.seats) {
			d := c.demandOf(en, queue)
			c.applyForecast(d, slices.Clone(d.podSets), kueue.Forecast{Assignment: kueue.Assignment{Flavors: en.plan.flavors}})
			if result := c.place(c.ctx, d, search{room: c.present}, []scope{{}}); result.Fits {
				seating = c.followPods(en)
				for _, slot := range result.Assignments {
					seating = append(seating, seated{StoredAssignment: pinning.StoredAssignment{PodSet: slot.PodSet, Node: slot.Node, Usage: slot.Usage}})
				}
			}
		}
		c.keepSeating(en, seating)
		c.untended.Insert(en)
	}
}

func (c *cycle) asksOf(en *entry, w *kueue.Workload, podOf func(*jobs.PodSet) *placement.Pod) []kueue.Ask {
	queue := c.kueue.ClusterQueue(c.kueue.ClusterQueueOf(w))
	asks := make([]kueue.Ask, len(en.job.PodSets))
	for i := range asks {
		set := &en.job.PodSets[i]
		pod := podOf(set)
		asks[i] = kueue.Ask{PodSet: set.Name, Count: set.Count, Min: set.Count, Pod: pod.Object()}
		if least, ok := w.MinCounts[set.Name]; ok {
			asks[i].Min = least
		}
		if needs, err := c.cluster.Needs(pod); err == nil {
			asks[i].Requests = c.options.Kueue.Requests(queue, needs.Likely, c.extendedResources)
		}
	}
	return asks
}

type flavoredKey struct {
	pod     *placement.Pod
	flavors string
}

// applyForecast makes the demand that of the bare pod sets as Kueue would start them.
func (c *cycle) applyForecast(d *demand, bare []placement.PodSet, forecast kueue.Forecast) {
	if len(c.kueue.flavored) > maxFlavoredPods {
		clear(c.kueue.flavored)
	}
	for i, set := range bare {
		flavors := forecast.Flavors[set.Name]
		key := flavoredKey{set.Pod, strings.Join(flavors, ",")}
		if c.kueue.flavored[key] == nil {
			c.kueue.flavored[key] = placement.NewPod(c.kueue.WithFlavors(set.Pod.Object(), flavors))
		}
		set.Pod = c.kueue.flavored[key]
		if count, ok := forecast.Counts[set.Name]; ok {
			set.Count, set.Min = count, count
		}
		d.podSets[i] = set
	}
}

// bid is a Workload's demand, and what it takes to judge it by Kueue's quota.
type bid struct {
	*demand
	workload     *kueue.Workload
	clusterQueue string
	asks         []kueue.Ask
	bare         []placement.PodSet
}

// decideWorkload is decide for a Workload. It is judged on the flavors that Kueue
// would give it, since room in any other is of no use to it.
func (c *cycle) decideWorkload(d *demand, w *kueue.Workload) verdict {
	h, b := &c.headroom, &bid{demand: d, workload: w, clusterQueue: c.kueue.ClusterQueueOf(w), bare: slices.Clone(d.podSets)}
	if !d.isAnswered() {
		return verdict{forClass: true}
	}
	if ahead := h.ahead[b.clusterQueue]; ahead != "" {
		return refusal(v1alpha1.ReasonBlocked, fmt.Sprintf("Workload %s is ahead of it and lacks quota, and ClusterQueue %s is StrictFIFO", ahead, b.clusterQueue))
	}
	b.asks = c.asksOf(d.entry, w, func(set *jobs.PodSet) *placement.Pod { return c.shapeOf(d.namespace, set).pod })
	forecast := h.released.Forecast(b.clusterQueue, b.asks)
	switch {
	case forecast.Unsuited != "":
		return refusal(v1alpha1.ReasonInvalid, forecast.Unsuited)
	case forecast.Lacks != "":
		return c.releaseToPreempt(b, forecast.Lacks)
	}

	now := search{room: c.present}
	m := c.tryForecast(b, now, forecast)
	switch {
	case m == nil:
		return verdict{}
	case m.reason == v1alpha1.ReasonInvalid || m.timedOut:
		return m.verdict
	}
	if v, waits := c.awaitLeavers(d, now, c.scopesOf(d), m); waits {
		h.promised.Add(b.clusterQueue, forecast.Assignment)
		return v
	}
	return c.growForWorkload(b, m)
}

// tryForecast releases the Workload, or says why not.
func (c *cycle) tryForecast(b *bid, s search, forecast kueue.Forecast) *miss {
	c.applyForecast(b.demand, b.bare, forecast)
	m := c.tryNow(b.demand, s, c.scopesOf(b.demand))
	if m == nil {
		c.headroom.released.Add(b.clusterQueue, forecast.Assignment)
	} else if m.reason == v1alpha1.ReasonNoFit {
		m.remarks = append(m.remarks, describeFlavors(forecast)...)
	}
	return m
}

func describeFlavors(forecast kueue.Forecast) []string {
	all := sets.New[string]()
	for _, flavors := range forecast.Flavors {
		all.Insert(flavors...)
	}
	if len(all) == 0 {
		return nil
	}
	return []string{"Kueue would give it flavor " + strings.Join(sets.List(all), " and ")}
}

// releaseToPreempt lets a Workload that lacks quota through if Kueue would preempt
// for it, and it would then fit. Held back, it could never preempt.
func (c *cycle) releaseToPreempt(b *bid, lacks string) verdict {
	message := fmt.Sprintf("ClusterQueue %s has no room: %s", b.clusterQueue, lacks)
	victims, forecast := c.headroom.released.Preempt(b.workload, b.asks)
	if len(victims) > 0 {
		gone := sets.New[types.UID]()
		for _, victim := range victims {
			gone.Insert(victim.UID)
		}
		if c.tryForecast(b, search{room: room{c.present.view.Without(gone.Has), c.present.ledger}}, forecast) == nil {
			return verdict{}
		}
		message += fmt.Sprintf("; Kueue could preempt %s, but the pods would still not fit", plural(len(victims), "Workload"))
	}
	if c.kueue.ClusterQueue(b.clusterQueue).IsStrict() {
		c.headroom.ahead[b.clusterQueue] = b.name()
	}
	return refusal(v1alpha1.ReasonQuotaExceeded, message)
}

// growForWorkload asks for nodes within the quota that those ahead have left.
func (c *cycle) growForWorkload(b *bid, m *miss) verdict {
	h := &c.headroom
	forecast := h.promised.Forecast(b.clusterQueue, b.asks)
	switch {
	case forecast.Lacks != "":
		return refusal(v1alpha1.ReasonQuotaExceeded, fmt.Sprintf("ClusterQueue %s has no room after the Workloads ahead that wait for nodes: %s", b.clusterQueue, forecast.Lacks))
	case forecast.Uncovered != "":
		return m.with(fmt.Sprintf("no nodes are asked for, since ClusterQueue %s has no quota for %s", b.clusterQueue, forecast.Uncovered))
	}
	c.applyForecast(b.demand, b.bare, forecast)
	scopes := c.scopesOf(b.demand)
	v, grows := c.growPool(b.demand, scopes, m)
	if !grows {
		v, grows = c.askAutoscaler(b.demand, scopes, m)
	}
	if !grows {
		return m.with(c.describeKeepers()...)
	}
	if v.scaling {
		h.promised.Add(b.clusterQueue, forecast.Assignment)
	}
	return v
}
