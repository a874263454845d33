package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/nodestate"
)

const (
	// A node on which suspectAfter jobs fail in a row is tried last, for failureMemory after the latest.
	suspectAfter  = 3
	failureMemory = 30 * time.Minute
	// preemptionPause follows the back-off of a job that evicted others and then did not bind.
	preemptionPause = 10 * time.Minute
	// maxReportedNodes bounds a Queue's status.
	maxReportedNodes = 64
)

// failures remembers where pods did not start or run, and so which nodes to try last.
type failures struct {
	byController map[types.UID]*controllerFailures
	byNode       map[string]*nodeFailures
	// suspects are the keys of byNode that have failed enough jobs.
	suspects sets.Set[string]
	// heldBack nodes fail a ReadinessRule, and are spared by its maxUnhealthy.
	heldBack sets.Set[string]
	// next is when the first record may expire, or zero.
	next time.Time
}

// controllerFailures is what the jobs of one controller, such as a ReplicaSet's pods, pass on to each other.
type controllerFailures struct {
	// evictions is the history of the job that last did not bind, until another does.
	evictions v1alpha1.Evictions
	// refusedBy are the nodes whose kubelets turned a pod away.
	refusedBy          sets.Set[string]
	noPreemptionBefore time.Time
	expires            time.Time
}

// nodeFailures are those since a pod last succeeded on the node.
type nodeFailures struct {
	controllers sets.Set[types.UID]
	// queue and message are of the latest.
	queue, message string
	expires        time.Time
}

func newFailures() *failures {
	return &failures{
		byController: map[types.UID]*controllerFailures{}, byNode: map[string]*nodeFailures{},
		suspects: sets.New[string](), heldBack: sets.New[string](),
	}
}

// controller is whoever makes the job's pods, and will make their successors.
func (job *jobState) controller() types.UID {
	if job.object == nil {
		return job.uid
	}
	return cmp.Or(job.object.Controller, job.uid)
}

// triesLast returns a test for the nodes that the job may use only when no others will do, or nil if there are none.
func (f *failures) triesLast(job *jobState) func(node string) bool {
	unbound := job.ticket.Evictions().AvoidNodes
	var refusedBy sets.Set[string]
	if record := f.byController[job.controller()]; record != nil {
		refusedBy = record.refusedBy
	}
	if len(unbound)+len(refusedBy)+len(f.suspects)+len(f.heldBack) == 0 {
		return nil
	}
	return func(node string) bool {
		return f.suspects.Has(node) || f.heldBack.Has(node) || refusedBy.Has(node) || slices.Contains(unbound, node)
	}
}

// noPreemptionBefore returns the zero time for a job that has evicted nobody in vain.
func (f *failures) noPreemptionBefore(job *jobState) time.Time {
	if record := f.byController[job.controller()]; record != nil {
		return record.noPreemptionBefore
	}
	return time.Time{}
}

func (f *failures) observeNode(node *corev1.Node, exists bool) {
	put(f.heldBack, node.Name, sets.Empty{}, exists && nodestate.IsHeldBack(node))
}

func (f *failures) recordFor(job *jobState, expires time.Time) *controllerFailures {
	record := f.byController[job.controller()]
	if record == nil {
		record = &controllerFailures{refusedBy: sets.New[string]()}
		f.byController[job.controller()] = record
	}
	record.expires = latest(record.expires, expires)
	f.next = earliest(f.next, expires)
	return record
}

// noteBindTimeout is for a job that was just evicted because its pods did not bind to the nodes.
func (f *failures) noteBindTimeout(job *jobState, nodes []string, now time.Time) {
	evictions := job.ticket.Evictions()
	record := f.recordFor(job, evictions.NotBefore.Add(failureMemory))
	record.evictions = *evictions.DeepCopy()
	if job.admission.preempted && len(nodes) > 0 {
		record.noPreemptionBefore = evictions.NotBefore.Add(preemptionPause)
	}
	for _, node := range nodes {
		f.noteOnNode(job, node, "did not bind", now)
	}
}

// noteScheduled ends a run of bind timeouts.
func (f *failures) noteScheduled(job *jobState) {
	if record := f.byController[job.controller()]; record != nil {
		record.evictions = v1alpha1.Evictions{}
		record.noPreemptionBefore = time.Time{}
	}
}

// passOn makes a waiting job back off as the last one of its controller did.
func (f *failures) passOn(job *jobState) {
	if record := f.byController[job.controller()]; record != nil && record.evictions.BindTimeouts > job.ticket.Evictions().BindTimeouts {
		job.ticket.InheritBackoff(record.evictions)
	}
}

// notePodEnded learns from a bound pod that ended by itself.
func (f *failures) notePodEnded(job *jobState, pod *trackedPod, now time.Time) {
	node := pod.Spec.NodeName
	switch {
	case pod.Status.Phase == corev1.PodSucceeded:
		delete(f.byNode, node)
		f.suspects.Delete(node)
	case pod.wasRefused():
		f.recordFor(job, now.Add(failureMemory)).refusedBy.Insert(node)
		f.noteOnNode(job, node, fmt.Sprintf("was refused by the kubelet (%.100s)", pod.Status.Reason), now)
	default:
		f.noteOnNode(job, node, "failed", now)
	}
}

func (f *failures) noteOnNode(job *jobState, node, what string, now time.Time) {
	record := f.byNode[node]
	if record == nil {
		record = &nodeFailures{controllers: sets.New[types.UID]()}
		f.byNode[node] = record
	}
	if !f.suspects.Has(node) {
		record.controllers.Insert(job.controller())
	}
	if len(record.controllers) >= suspectAfter {
		f.suspects.Insert(node)
	}
	record.queue = job.ticket.Queue()
	// The message goes on the Queue, whose readers may have no rights in the job's namespace.
	record.message = fmt.Sprintf("%d or more jobs in a row failed here; a pod of the last %s", suspectAfter, what)
	record.expires = now.Add(failureMemory).Truncate(time.Second)
	f.next = earliest(f.next, record.expires)
}

// expire forgets old failures, and reports whether it looked at them.
func (f *failures) expire(now time.Time) bool {
	if f.next.IsZero() || now.Before(f.next) {
		return false
	}
	remaining := clock{now: now}
	maps.DeleteFunc(f.byController, func(_ types.UID, record *controllerFailures) bool { return remaining.hasPassed(record.expires) })
	maps.DeleteFunc(f.byNode, func(_ string, record *nodeFailures) bool { return remaining.hasPassed(record.expires) })
	maps.DeleteFunc(f.suspects, func(node string, _ sets.Empty) bool { return f.byNode[node] == nil })
	f.next = remaining.next
	return true
}

// nextReportChange returns when a node may stop being tried last, or zero.
func (f *failures) nextReportChange() time.Time {
	if len(f.suspects) == 0 {
		return time.Time{}
	}
	return f.next
}

// report lists the suspect nodes whose latest failure was of a job in the queue.
func (f *failures) report(queue string) (nodes []v1alpha1.AvoidedNode) {
	for _, name := range sets.List(f.suspects) {
		if record := f.byNode[name]; record.queue == queue && len(nodes) < maxReportedNodes {
			nodes = append(nodes, v1alpha1.AvoidedNode{Name: name, Message: record.message, Until: metav1.NewTime(record.expires)})
		}
	}
	return nodes
}

// adopt takes over what an earlier engine reported.
func (f *failures) adopt(queue *v1alpha1.Queue) {
	for _, node := range queue.Status.AvoidedNodes {
		f.byNode[node.Name] = &nodeFailures{controllers: sets.New[types.UID](), queue: queue.Name, message: node.Message, expires: node.Until.Time}
		f.suspects.Insert(node.Name)
		f.next = earliest(f.next, node.Until.Time)
	}
}

// learnFromEndedPods records the pods that have ended since the last sync. Where a failure
// may be the node's fault, the pod's replacement is planned anew.
func (s *state) learnFromEndedPods(job *jobState) {
	for _, pod := range job.ended {
		node := pod.Spec.NodeName
		wasSuspect := s.failures.suspects.Has(node)
		s.failures.notePodEnded(job, pod, s.now)
		s.out.Changed = s.out.Changed || wasSuspect || s.failures.suspects.Has(node)
		if triesLast := s.failures.triesLast(job); job.isAdmitted() && pod.hasFailed() && triesLast != nil && triesLast(node) {
			job.admission.failedOn = append(job.admission.failedOn, node)
		}
	}
	job.ended = nil
}
