package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// request is what a waiting job asks for: all of its pods or, if it is admitted, those
// that have no assignment.
type request struct {
	job   *jobState
	queue *quota.Queue
	terms
	timeouts timeouts
	// limit is how long the job may run, or zero.
	limit time.Duration

	podSets []placement.PodSet
	// needs and shapes are in the order of podSets.
	needs  []*placement.Needs
	shapes []*shape
	// invalid says why the job cannot be judged.
	invalid error
	// hasOwnClaims is true if a pod's claims are no longer what their template says.
	hasOwnClaims bool
}

// newRequest prepares a job that is valid.
func (s *state) newRequest(job *jobState, queue *quota.Queue) *request {
	r := &request{job: job, queue: queue, timeouts: timeoutsOf(queue.Spec), limit: limitOf(job.object, queue)}
	r.terms, _ = termsOf(job.object)
	needsOf := s.observed.cluster.Needs
	if !job.mode.placesPods() {
		needsOf = s.observed.cluster.NeedsElsewhere
	}
	floors, assigned := r.floors(job.object.PodSets), job.assignmentCounts()
	for i := range job.object.PodSets {
		set := &job.object.PodSets[i]
		missing := set.Count - assigned[set.Name]
		if missing <= 0 {
			continue
		}
		shape := s.shapes.get(job.namespace, set, s.now)
		if own := s.ownShape(job, set, shape); own != nil {
			shape = own
			r.hasOwnClaims = true
		}
		needs, err := needsOf(shape.pod)
		if err != nil {
			r.invalid = cmp.Or(r.invalid, err)
			needs = &placement.Needs{}
		}
		r.podSets = append(r.podSets, placement.PodSet{Name: set.Name, Pod: shape.pod, Count: missing, Min: max(0, floors[i]-assigned[set.Name])})
		r.needs = append(r.needs, needs)
		r.shapes = append(r.shapes, shape)
	}
	// A job that can do without more pods still asks for one at least.
	if len(r.podSets) > 0 && !slices.ContainsFunc(r.podSets, func(set placement.PodSet) bool { return set.Min > 0 }) {
		r.podSets[0].Min = 1
	}
	return r
}

// ownShape returns the shape of a gated pod that is not what its dry run showed, or of a
// plain pod whose claims were made from a template that has changed since. Otherwise it returns nil.
func (s *state) ownShape(job *jobState, set *jobs.PodSet, shared *shape) *shape {
	if !job.isAdmitted() && (!set.Real || len(set.Template.Spec.ResourceClaims) == 0) {
		return nil
	}
	for _, pod := range job.podsInOrder() {
		if pod.podSet != set.Name || !pod.awaitsRelease() {
			continue
		}
		if pod.shape != nil {
			return pod.shape
		}
		if !set.Real {
			continue
		}
		if own := s.observed.cluster.WithClaimsOf(shared.pod, pod.Pod); own != shared.pod {
			return &shape{pod: own, isReal: true, answered: true, freshUntil: shared.freshUntil}
		}
	}
	return nil
}

// isStrict reports whether a job of this queue may keep others from passing it.
func (r *request) isStrict() bool {
	return r.queue.Spec.Policy == v1alpha1.PolicyBlock || slices.ContainsFunc(r.queue.Path, func(queue *quota.Queue) bool { return queue.Spec.WaitForPodsScheduled })
}

// isKnown reports whether a shape can be judged. A running job's own pods may use up the
// ResourceQuota that a dry run is held to, so for such a job a refusal will do.
func (r *request) isKnown(s *shape) bool {
	return s.isReal || s.answered && r.job.isAdmitted() || !r.job.mode.placesPods()
}

// isFresh reports whether a shape is recent enough to start, evict or buy on.
func (r *request) isFresh(s *shape, now time.Time) bool {
	return r.isKnown(s) && (now.Before(s.freshUntil) || r.job.isAdmitted() || !r.job.mode.placesPods())
}

func (r *request) awaitsFirstDryRun() bool {
	return slices.ContainsFunc(r.shapes, func(s *shape) bool { return !r.isKnown(s) })
}

func (r *request) podCount() (count int) {
	for _, set := range r.podSets {
		count += set.Count
	}
	return count
}

// countsOf counts assignments in the order of podSets.
func (r *request) countsOf(assignments []placement.Assignment) []int {
	byName, counts := countByPodSet(assignments), make([]int, len(r.podSets))
	for i, set := range r.podSets {
		counts[i] = byName[set.Name]
	}
	return counts
}

func countByPodSet(assignments []placement.Assignment) map[string]int {
	counts := map[string]int{}
	for _, assignment := range assignments {
		counts[assignment.PodSet]++
	}
	return counts
}

// wantsAccelerator reports whether the pod is one that belongs in a GPUPool.
func (r *request) wantsAccelerator(pod *placement.Pod) bool {
	i := slices.IndexFunc(r.podSets, func(set placement.PodSet) bool { return set.Pod == pod })
	return i >= 0 && (len(r.needs[i].Claims) > 0 || quota.HasAccelerator(r.needs[i].Likely))
}

func (r *request) wantsAnyAccelerator() bool {
	return slices.ContainsFunc(r.podSets, func(set placement.PodSet) bool { return r.wantsAccelerator(set.Pod) })
}

// least is a lower bound of the charge, on whichever nodes the job lands.
func (r *request) least() *quota.Charge {
	charge := r.emptyCharge()
	for i, set := range r.podSets {
		charge.Items = append(charge.Items, quota.Item{Pods: set.Min, Usage: r.needs[i].Least, NodeLabels: set.Pod.Object().Spec.NodeSelector})
	}
	return charge
}

// likely estimates the charge of a job that has no assignments, for the given number of pods of each set.
func (r *request) likely(count func(set placement.PodSet) int) *quota.Charge {
	charge := r.emptyCharge()
	for i, set := range r.podSets {
		charge.Items = append(charge.Items, quota.Item{Pods: count(set), Usage: r.needs[i].Likely, NodeLabels: set.Pod.Object().Spec.NodeSelector, Unplaced: true})
	}
	return charge
}

func fewestPods(set placement.PodSet) int { return set.Min }
func allPods(set placement.PodSet) int    { return set.Count }

func (r *request) emptyCharge() *quota.Charge {
	return &quota.Charge{Namespace: r.job.namespace, Path: r.queue.Path}
}

func (r *request) scaleUpMethod() v1alpha1.ScaleUpMethod {
	return cmp.Or(r.queue.Spec.ScaleUp.Method, v1alpha1.ScaleUpPlaceholders)
}

// maySpanPools reports whether the job's pods need not be in one pool.
func (r *request) maySpanPools() bool { return r.queue.Spec.SpanPools || r.minPods > 0 }

func (r *request) sameLabel() string { return cmp.Or(r.requireSame, r.preferSame) }
