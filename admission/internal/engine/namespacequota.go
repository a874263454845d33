package engine

import (
	"slices"
	"sort"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/resourcequota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// namespaceQuota holds one search to the ResourceQuotas of the job's namespace. It is nil if there are none.
type namespaceQuota struct {
	*planner
	// others are the pods that other jobs will make, or that the search counts on being gone.
	others []resourcequota.Pods
}

func (p *planner) namespaceQuotaIn(s search) *namespaceQuota {
	c, namespace := p.cycle, p.job.namespace
	if !p.job.mode.placesPods() || !c.observed.resourceQuotas.Limits(namespace) {
		return nil
	}
	q := &namespaceQuota{planner: p}
	gone := s.view.Gone()
	for uid := range gone {
		if job := c.jobs.byUID[uid]; job != nil && job != p.job && job.namespace == namespace {
			for _, pod := range job.live {
				q.others = append(q.others, resourcequota.Pods{Pod: pod.Pod, Count: -1})
			}
		}
	}
	for _, pod := range s.staying {
		if pod.Namespace == namespace {
			q.others = append(q.others, resourcequota.Pods{Pod: pod.Pod, Count: +1})
		}
	}
	for job := range c.jobs.unbound {
		if job != p.job && job.namespace == namespace && job.object != nil && !gone.Has(job.uid) {
			q.others = append(q.others, c.podsToCome(job, nil)...)
		}
	}
	for job, assignments := range c.promised {
		if job != p.job && job.namespace == namespace {
			q.others = append(q.others, c.podsToCome(job, countByPodSet(assignments))...)
		}
	}
	return q
}

// podsToCome returns the pods that a job has yet to make for its assignments, and for so many more.
func (s *state) podsToCome(job *jobState, more map[string]int) (pods []resourcequota.Pods) {
	missing := map[string]int{}
	for _, counts := range []map[string]int{job.assignmentCounts(), more} {
		for name, count := range counts {
			missing[name] += count
		}
	}
	for _, pod := range job.pods {
		if !pod.hasEnded() {
			missing[pod.podSet]--
		}
	}
	for i := range job.object.PodSets {
		if set := &job.object.PodSets[i]; missing[set.Name] > 0 && !set.Real {
			pods = append(pods, resourcequota.Pods{Pod: s.shapes.get(job.namespace, set, s.now).pod.Object(), Count: missing[set.Name]})
		}
	}
	return pods
}

func (q *namespaceQuota) shortage(counts map[string]int) string {
	return q.cycle.observed.resourceQuotas.Shortage(q.job.namespace, q.cycle.podsToCome(q.job, counts), q.others)
}

// check returns nil if there is room for the pods that the job cannot do without.
func (q *namespaceQuota) check() *fitError {
	if q == nil {
		return nil
	}
	floors := map[string]int{}
	for _, set := range q.podSets {
		floors[set.Name] = set.Min
	}
	message := q.shortage(floors)
	if message == "" {
		return nil
	}
	// The end of any pod in the namespace may help.
	q.mindsHost = true
	return &fitError{reason: v1alpha1.ReasonQuotaExceeded, message: says(message), overQuota: true, beyondQuota: true}
}

// trim drops the optional pods that could not be made.
func (q *namespaceQuota) trim(assignments []placement.Assignment) []placement.Assignment {
	if q == nil {
		return assignments
	}
	for _, set := range q.podSets {
		counts := countByPodSet(assignments)
		for _, other := range q.podSets {
			if other.Name != set.Name {
				counts[other.Name] = min(counts[other.Name], other.Min)
			}
		}
		kept := set.Min + sort.Search(max(0, counts[set.Name]-set.Min), func(extra int) bool {
			counts[set.Name] = set.Min + extra + 1
			return q.shortage(counts) != ""
		})
		assignments = slices.DeleteFunc(slices.Clone(assignments), func(assignment placement.Assignment) bool {
			if assignment.PodSet != set.Name {
				return false
			}
			kept--
			return kept < 0
		})
	}
	return assignments
}

// devicesOf returns nil for a pod whose claims cannot be resolved.
func (o *observed) devicesOf(pod *corev1.Pod) map[string]resource.Quantity {
	if needs, err := o.cluster.Needs(placement.NewPod(pod)); err == nil {
		return needs.Likely.Devices
	}
	return nil
}

// deferIfOverResourceQuota holds back a job that is about to start although its last dry run met a
// full ResourceQuota. The quota's status may lag, or count what is not modelled.
func (p *planner) deferIfOverResourceQuota(o *outcome) *outcome {
	i := slices.IndexFunc(p.shapes, func(s *shape) bool { return s.overQuota != nil })
	if o.action != admit || i < 0 || p.job.isAdmitted() {
		return o
	}
	refused := p.shapes[i].overQuota
	held := &outcome{action: deferred, reason: v1alpha1.ReasonQuotaExceeded, message: says("the API server refuses the job's pod: " + refused.message)}
	held.needsDryRun = p.clock.hasPassed(refused.retryAt)
	if refused.count <= patientDryRuns {
		held.holds = true
		held.assignments = o.assignments
		held.forecast = o.forecast
	} else {
		held.action = noFit
		held.forClass = true
	}
	return held
}
