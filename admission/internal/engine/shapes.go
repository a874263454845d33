package engine

import (
	"cmp"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/placement"
)

const (
	// dryRunValidity is how long a dry run is good enough to start, evict or buy on.
	dryRunValidity = time.Minute
	// dryRunPatience is how long a job keeps others waiting for its dry run. A namespace's
	// webhook may hang for much longer.
	dryRunPatience = time.Second
	// patientDryRuns is for how many dry runs a job keeps its nodes while a ResourceQuota's status catches up.
	patientDryRuns = 5
	// A refused dry run is retried with a back-off between these.
	firstDryRunRetry, lastDryRunRetry = time.Second, 2 * time.Minute
)

// shape is the pod that templates turn into, as far as scheduling reads it. Templates
// that agree in that share one shape, and one dry run.
type shape struct {
	// pod is the bare template until a dry run has succeeded.
	pod    *placement.Pod
	isReal bool
	// answered is true once any dry run has returned, and answers counts those that could change an outcome.
	answered   bool
	answers    int
	freshUntil time.Time
	// overQuota is set if the last dry run met a full ResourceQuota. All else had accepted the pod by then.
	overQuota *podRefusal
	// askedAt is set while a dry run is under way.
	askedAt time.Time
	// waiters are synced again when it returns.
	waiters  []*jobState
	lastUsed time.Time
}

// podRefusal is the API server's answer to one template. It says nothing about others of its shape.
type podRefusal struct {
	message string
	count   int
	retryAt time.Time
}

// followedBy returns the next refusal in a row. The receiver is nil for the first.
func (r *podRefusal) followedBy(err error, now time.Time) *podRefusal {
	count := cmp.Or(r, &podRefusal{}).count + 1
	return &podRefusal{message: err.Error(), count: count, retryAt: now.Add(backoff(firstDryRunRetry, lastDryRunRetry, count))}
}

// shapeCache remembers dry runs, and asks for new ones.
type shapeCache struct {
	shapes map[string]*shape
	// refusals are by the key of the template, and asking by that of the request.
	refusals map[string]*podRefusal
	asking   map[string]askedShape
	dryRuns  []DryRun
}

// askedShape is a shape whose dry run is under way, and the template that stands for it.
type askedShape struct {
	*shape
	templateKey string
}

func newShapeCache() *shapeCache {
	return &shapeCache{shapes: map[string]*shape{}, refusals: map[string]*podRefusal{}, asking: map[string]askedShape{}}
}

func shapeKey(set *jobs.PodSet) string {
	key := cmp.Or(set.SchedulingKey, set.Key)
	if set.Real {
		// A pod that exists does not show that a like template would be accepted.
		return "pod/" + key
	}
	return key
}

func podOfTemplate(namespace string, template *corev1.PodTemplateSpec) *placement.Pod {
	return placement.NewPod(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Labels: template.Labels}, Spec: template.Spec})
}

func (c *shapeCache) get(namespace string, set *jobs.PodSet, now time.Time) *shape {
	key := shapeKey(set)
	s := c.shapes[key]
	if s == nil {
		s = &shape{pod: podOfTemplate(namespace, set.Template), isReal: set.Real, answered: set.Real}
		c.shapes[key] = s
	}
	s.lastUsed = now
	if set.Real {
		s.freshUntil = now.Add(dryRunValidity)
	}
	return s
}

// refusalOf returns the refusal of one of the job's templates, or nil.
func (c *shapeCache) refusalOf(job *jobs.Job) *podRefusal {
	for i := range job.PodSets {
		if refusal := c.refusals[job.PodSets[i].Key]; refusal != nil {
			return refusal
		}
	}
	return nil
}

// ask starts a dry run of the template, unless one of its shape is under way.
func (c *shapeCache) ask(namespace string, set *jobs.PodSet, now time.Time) *shape {
	s := c.get(namespace, set, now)
	if s.askedAt.IsZero() {
		s.askedAt = now
		// One template has several shapes where its controller labels the pod sets differently.
		request := set.Key
		if _, taken := c.asking[request]; taken {
			request += "/" + shapeKey(set)
		}
		c.asking[request] = askedShape{s, set.Key}
		c.dryRuns = append(c.dryRuns, DryRun{Key: request, Namespace: namespace, Template: set.Template})
	}
	return s
}

// await is ask for a job that cannot be synced in full before the answer.
func (c *shapeCache) await(job *jobState, set *jobs.PodSet, now time.Time) {
	s := c.ask(job.namespace, set, now)
	if last := len(s.waiters) - 1; last < 0 || s.waiters[last] != job {
		s.waiters = append(s.waiters, job)
	}
}

func (c *shapeCache) isAwaited() bool {
	for _, s := range c.asking {
		if len(s.waiters) > 0 {
			return true
		}
	}
	return false
}

func (c *shapeCache) takeDryRuns() []DryRun {
	dryRuns := c.dryRuns
	c.dryRuns = nil
	return dryRuns
}

// answer records the result of a dry run, and returns the jobs that awaited it.
func (c *shapeCache) answer(request string, pod *corev1.Pod, err error, now time.Time) (waiters []*jobState) {
	s, key := c.asking[request].shape, c.asking[request].templateKey
	if s == nil {
		return nil
	}
	delete(c.asking, request)
	waiters = s.waiters
	s.waiters = nil
	s.askedAt = time.Time{}
	s.answered = true
	s.answers++
	isOverQuota := err != nil && strings.Contains(err.Error(), "exceeded quota")
	if err != nil && !isOverQuota {
		c.refusals[key] = c.refusals[key].followedBy(err, now)
		return waiters
	}
	delete(c.refusals, key)
	s.isReal = true
	s.freshUntil = now.Add(dryRunValidity)
	if isOverQuota {
		s.overQuota = s.overQuota.followedBy(err, now)
		return waiters
	}
	s.overQuota = nil
	// Keeping an equal pod keeps placement's caches warm.
	if current := placement.NewPod(pod); !schedulesAlike(s.pod.Object(), current.Object()) {
		s.pod = current
	}
	return waiters
}

// dropUnused must follow a cycle, which uses the shapes of all waiting jobs and retries their refusals.
func (c *shapeCache) dropUnused(now time.Time) {
	maps.DeleteFunc(c.shapes, func(_ string, s *shape) bool { return s.askedAt.IsZero() && now.Sub(s.lastUsed) > lastDryRunRetry })
	maps.DeleteFunc(c.refusals, func(key string, r *podRefusal) bool {
		return c.asking[key].shape == nil && now.Sub(r.retryAt) > lastDryRunRetry
	})
}

// schedulesAlike ignores mounts and the like, whose generated names differ between dry runs.
func schedulesAlike(a, b *corev1.Pod) bool {
	essence := func(pod *corev1.Pod) *corev1.Pod {
		stripped := pod.DeepCopy()
		placement.Strip(stripped)
		spec := &stripped.Spec
		spec.NodeSelector, spec.Tolerations, spec.TopologySpreadConstraints = pod.Spec.NodeSelector, pod.Spec.Tolerations, pod.Spec.TopologySpreadConstraints
		for _, volume := range pod.Spec.Volumes {
			if volume.Projected == nil {
				spec.Volumes = append(spec.Volumes, volume)
			}
		}
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: *spec}
	}
	return equality.Semantic.DeepEqual(essence(a), essence(b))
}
