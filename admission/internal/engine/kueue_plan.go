package engine

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/kueue"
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
	// ahead has the Workload that holds up each StrictFIFO ClusterQueue.
	ahead map[string]*jobState
}

// kueueForecast is what Kueue is expected to do with a Workload.
type kueueForecast struct {
	kueue.Forecast
	clusterQueue string
}

// beginCycle accounts for the Workloads that are on their way through Kueue.
func (m *kueueMode) beginCycle(c *cycle) {
	if !m.workloads.complete {
		return
	}
	released := m.workloads.Ledger()
	m.headroom = headroom{released: released, promised: released.Fork(), ahead: map[string]*jobState{}}

	var incoming []*jobState
	for _, job := range inOrder(maps.Keys(m.jobs.unbound)) {
		w := m.workloads.of(job)
		if w == nil || !job.isAdmitted() {
			continue
		}
		incoming = append(incoming, job)
		if queue := m.workloads.ClusterQueueOf(w); w.Reservation == nil && m.workloads.ClusterQueue(queue) != nil {
			forecast := released.Forecast(queue, m.asksOf(job, w, func(set *jobs.PodSet) *shape { return m.plannedShape(job, set) }))
			job.admission.flavors = forecast.Flavors
			released.Add(queue, forecast.Assignment)
		}
	}
	if m.strayed {
		m.strayed = false
		m.reassign(c, incoming)
	}
	// Their outcomes say whether they must be deactivated.
	for job := range m.ungated {
		if job.object == nil {
			m.ungated.Delete(job)
		} else {
			m.jobs.resync(job)
		}
	}
}

// reassign plans again the pods that are still to come. A pod that strayed may have
// taken the node of one of them, which then needs the node that it left.
func (m *kueueMode) reassign(c *cycle, incoming []*jobState) {
	before := make([][]match, len(incoming))
	for i, job := range incoming {
		before[i] = m.followPods(job)
		m.setMatches(job, slices.DeleteFunc(slices.Clone(before[i]), func(m match) bool { return m.pod == nil }))
	}
	for i, job := range incoming {
		matches := before[i]
		if queue := m.tree.Queue(job.ticket.Queue()); queue != nil && len(matches) > len(job.admission.assignments) {
			r := m.withForecast(m.newRequest(job, queue), kueue.Forecast{Assignment: kueue.Assignment{Flavors: job.admission.flavors}})
			if result := c.newPlanner(r).place(search{capacity: c.present}, anyNode); result.Fits {
				matches = append(m.followPods(job), matchPods(toStored(result.Assignments), nil)...)
			}
		}
		m.setMatches(job, matches)
		m.jobs.resync(job)
	}
}

func (m *kueueMode) asksOf(job *jobState, w *kueue.Workload, shapeOf func(*jobs.PodSet) *shape) []kueue.Ask {
	queue := m.workloads.ClusterQueue(m.workloads.ClusterQueueOf(w))
	asks := make([]kueue.Ask, len(job.object.PodSets))
	for i := range asks {
		set := &job.object.PodSets[i]
		pod := shapeOf(set).pod
		asks[i] = kueue.Ask{PodSet: set.Name, Count: set.Count, Min: set.Count, Pod: pod.Object()}
		if least, ok := w.MinCounts[set.Name]; ok {
			asks[i].Min = least
		}
		if needs, err := m.observed.cluster.Needs(pod); err == nil {
			asks[i].Requests = m.options.Kueue.Requests(queue, needs.Likely, m.observed.extendedResources)
		}
	}
	return asks
}

type flavoredKey struct {
	pod     *placement.Pod
	flavors string
}

// withForecast returns the request with its pods as Kueue would start them.
func (m *kueueMode) withForecast(bare *request, forecast kueue.Forecast) *request {
	if len(m.flavored) > maxFlavoredPods {
		clear(m.flavored)
	}
	r := *bare
	r.podSets = slices.Clone(bare.podSets)
	for i := range r.podSets {
		set := &r.podSets[i]
		flavors := forecast.Flavors[set.Name]
		key := flavoredKey{set.Pod, strings.Join(flavors, ",")}
		if m.flavored[key] == nil {
			m.flavored[key] = placement.NewPod(m.workloads.WithFlavors(set.Pod.Object(), flavors))
		}
		set.Pod = m.flavored[key]
		if count, ok := forecast.Counts[set.Name]; ok {
			set.Count = count
			set.Min = count
		}
	}
	return &r
}

// plan judges a Workload on the flavors that Kueue would give it, since capacity in any
// other is of no use to it.
func (m *kueueMode) plan(p *planner) *outcome {
	if o := p.precheck(); o != nil {
		return o
	}
	if p.awaitsFirstDryRun() {
		return awaitDryRun()
	}
	w := m.workloads.of(p.job)
	queue := m.workloads.ClusterQueueOf(w)
	if ahead := m.headroom.ahead[queue]; ahead != nil {
		return refuse(block, v1alpha1.ReasonBlocked, fmt.Sprintf("%s is ahead of it and lacks quota, and ClusterQueue %s is StrictFIFO", ahead.nameFor(p.job), queue))
	}
	asks := m.asksOf(p.job, w, func(set *jobs.PodSet) *shape { return m.shapes.get(p.job.namespace, set, m.now) })
	forecast := &kueueForecast{m.headroom.released.Forecast(queue, asks), queue}
	switch {
	case forecast.Unsuited != "":
		return rejectAsInvalid(forecast.Unsuited)
	case forecast.Lacks != "":
		return m.planPreemption(p, w, asks, forecast)
	}

	bare := p.request
	p.request = m.withForecast(bare, forecast.Forecast)
	now := search{capacity: p.cycle.present}
	assignments, misfit := p.fit(now, p.scopes())
	switch {
	case misfit == nil:
		return admitOn(assignments).with(forecast)
	case misfit.isFinal():
		return misfit.outcome()
	}
	if o := p.awaitExits(now, p.scopes(), misfit); o != nil {
		return o.with(forecast)
	}
	if flavors := sets.New(slices.Concat(slices.Collect(maps.Values(forecast.Flavors))...)...); len(flavors) > 0 {
		misfit.remark("Kueue would give it flavor %s", strings.Join(sets.List(flavors), " and "))
	}

	// Nodes are asked for within the quota that the Workloads ahead have left.
	forecast = &kueueForecast{m.headroom.promised.Forecast(queue, asks), queue}
	switch {
	case forecast.Lacks != "":
		return refuse(noFit, v1alpha1.ReasonQuotaExceeded, fmt.Sprintf("ClusterQueue %s has no room after the Workloads ahead that wait for nodes: %s", queue, forecast.Lacks))
	case forecast.Uncovered != "":
		misfit.remark("no nodes are asked for, since ClusterQueue %s has no quota for %s", queue, forecast.Uncovered)
		return misfit.outcome()
	}
	p.request = m.withForecast(bare, forecast.Forecast)
	growth := newScaleUpPlanner(p, p.scopes(), misfit)
	if o := growth.growPool(); o != nil {
		return o.with(forecast)
	}
	if o := growth.askAutoscaler(); o != nil {
		return o.with(forecast)
	}
	return growth.refusal.outcome()
}

func (o *outcome) with(forecast *kueueForecast) *outcome {
	o.forecast = forecast
	return o
}

// planPreemption lets a Workload that lacks quota through if Kueue would preempt for it,
// and it would then fit. Held back, it could never preempt.
func (m *kueueMode) planPreemption(p *planner, w *kueue.Workload, asks []kueue.Ask, lacking *kueueForecast) *outcome {
	message := fmt.Sprintf("ClusterQueue %s has no room: %s", lacking.clusterQueue, lacking.Lacks)
	if victims, forecast := m.headroom.released.Preempt(w, asks); len(victims) > 0 {
		gone := sets.New[types.UID]()
		for _, victim := range victims {
			gone.Insert(victim.UID)
		}
		p.request = m.withForecast(p.request, forecast)
		freed := search{capacity: capacity{p.cycle.present.view.Without(gone.Has), p.cycle.present.ledger}}
		if assignments, misfit := p.fit(freed, p.scopes()); misfit == nil {
			return admitOn(assignments).with(&kueueForecast{forecast, lacking.clusterQueue})
		}
		message += fmt.Sprintf("; Kueue could preempt %s, but the pods would still not fit", plural(len(victims), "Workload"))
	}
	return refuse(noFit, v1alpha1.ReasonQuotaExceeded, message).with(lacking)
}

func (m *kueueMode) commit(_ *cycle, r *request, o *outcome) {
	forecast := o.forecast
	if forecast == nil {
		return
	}
	switch o.action {
	case admit, deferred:
		m.headroom.released.Add(forecast.clusterQueue, forecast.Assignment)
	case awaitExits, scaleUp, askAutoscaler:
		m.headroom.promised.Add(forecast.clusterQueue, forecast.Assignment)
	case noFit:
		if m.workloads.ClusterQueue(forecast.clusterQueue).IsStrict() {
			m.headroom.ahead[forecast.clusterQueue] = r.job
		}
	}
}
