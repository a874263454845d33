package engine

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// pendingPins lists the releases that are yet to be written.
func (s *state) pendingPins(job *jobState) []pinning.Pin {
	var pins []pinning.Pin
	for _, pod := range job.podsInOrder() {
		if pod.stamp == nil || pod.pinned {
			continue
		}
		pin := pinning.Pin{Pod: pod.Pod, Stamp: pod.stamp, Admission: job.ticket.Status().Admission.ID}
		if job.object.Replica {
			pin.Nominate = true
			pin.Required = s.requiredOfReplica(job, pod.nodeLabels)
		} else if !job.object.Endless {
			pin.Annotations = pinning.AgainstConsolidation(pod.Annotations, job.object.Annotations)
		}
		pins = append(pins, pin)
	}
	return pins
}

// requiredOfReplica returns what any node must share with the planned one for the replica
// to stay in its pool and its domain, and to be charged to the same quotas.
func (s *state) requiredOfReplica(job *jobState, planned map[string]string) []corev1.NodeSelectorRequirement {
	keys := sets.New[string]()
	if terms, _ := termsOf(job.object); terms.requireSame != "" {
		keys.Insert(terms.requireSame)
	}
	path := s.tree.Resolve(job.admission.path)
	for _, queue := range path {
		for _, quota := range queue.Spec.Quotas {
			keys = keys.Union(sets.KeySet(quota.NodeSelector))
		}
	}
	for _, pool := range s.pools.pools {
		if scaleup.Selects(pool.Spec, planned) {
			keys = keys.Union(sets.KeySet(pool.Spec.NodeSelector))
		}
	}

	var required []corev1.NodeSelectorRequirement
	for _, key := range sets.List(keys) {
		requirement := corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpDoesNotExist}
		if value, ok := planned[key]; ok {
			requirement.Operator = corev1.NodeSelectorOpIn
			requirement.Values = []string{value}
		}
		required = append(required, requirement)
	}
	return required
}

// followReplica moves the assignment of a replica that the scheduler bound to another node than was nominated.
func (job *jobState) followReplica() {
	assignments := job.admission.assignments
	if job.object.Replica && len(assignments) == 1 && len(job.live) == 1 && assignments[0].Node != job.live[0].stamp.Node {
		moved := assignments[0]
		moved.Node = job.live[0].stamp.Node
		job.setAssignments([]pinning.StoredAssignment{moved})
	}
}

// serviceEventInterval is the least time between like events on a service, which may have many pods.
const serviceEventInterval = time.Minute

// serviceReasons are those that whoever watches a service, and not its pods, should hear of.
var serviceReasons = sets.New(
	v1alpha1.ReasonQuotaExceeded, v1alpha1.ReasonNoFit, v1alpha1.ReasonScaleUpFailed, v1alpha1.ReasonQueueNotFound,
	v1alpha1.ReasonNotAllowed, v1alpha1.ReasonPreempted, v1alpha1.ReasonBindTimeout,
)

// serviceEvents remembers when each service was last told of each reason.
type serviceEvents map[serviceEventKey]time.Time

type serviceEventKey struct {
	namespace        string
	service          jobs.Service
	revision, reason string
}

// withServiceEvents returns a job's events, and copies of some for its service.
func (e *Engine) withServiceEvents(job *jobState, events []Event) []Event {
	s := e.state
	if job.object == nil || job.object.Service.Name == "" {
		return events
	}
	for _, event := range events {
		key := serviceEventKey{job.namespace, job.object.Service, job.object.Revision, event.Reason}
		if !serviceReasons.Has(event.Reason) || s.now.Sub(e.told[key]) < serviceEventInterval {
			continue
		}
		maps.DeleteFunc(e.told, func(_ serviceEventKey, at time.Time) bool { return s.now.Sub(at) >= serviceEventInterval })
		e.told[key] = s.now

		told := Event{Type: corev1.EventTypeWarning, Reason: event.Reason, At: event.At, OnService: true}
		told.Message = fmt.Sprintf("%s %s: %.700s", job.object.Ref.Kind, job.object.Ref.Name, event.Message)
		if slices.Contains([]string{v1alpha1.ReasonQuotaExceeded, v1alpha1.ReasonNoFit}, event.Reason) && s.runsOtherRevision(job) {
			told.Message = "the rollout waits for " + told.Message + rolloutFixes[job.object.Service.Kind.Kind]
		}
		events = append(events, told)
	}
	return events
}

// rolloutFixes say how to make a kind stop an old pod before it needs a new one, as a StatefulSet always does.
var rolloutFixes = map[string]string{
	jobs.Deployment.Kind:      ". To stop an old pod first, set spec.strategy.rollingUpdate to maxSurge 0 and maxUnavailable 1; or raise the quota",
	jobs.LeaderWorkerSet.Kind: ". To stop an old group first, set spec.rolloutStrategy.rollingUpdateConfiguration to maxSurge 0 and maxUnavailable 1; or raise the quota",
}

func (s *state) runsOtherRevision(job *jobState) bool {
	for other := range s.jobs.admitted[job.ticket.Queue()] {
		if other.object != nil && other.namespace == job.namespace && other.object.Service == job.object.Service && other.object.Revision != job.object.Revision {
			return true
		}
	}
	return false
}
