package engine

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Set records a new object or a new version of one. Jobs go to SetJob. The
// engine keeps the object and never modifies it.
func (e *Engine) Set(obj runtime.Object) { e.observe(obj, true) }

// Delete records that an object is gone.
func (e *Engine) Delete(obj runtime.Object) { e.observe(obj, false) }

// observe records an object, and marks whatever it concerns.
func (e *Engine) observe(obj runtime.Object, exists bool) {
	s := e.state
	switch obj := obj.(type) {
	case *corev1.Pod:
		e.observePod(obj, exists)
		return
	case *v1alpha1.Ticket:
		if exists {
			e.adoptTicket(obj)
		}
		return
	case *v1alpha1.Queue, *v1alpha1.GPUPool:
		e.statusSeen = true
	case *resourcev1.ResourceClaim:
		// The pods that use the claim may have settled with it.
		for _, consumer := range obj.Status.ReservedFor {
			s.jobs.resync(s.jobs.byPod[consumer.UID])
			e.kueue.workloads.resyncOwnerOf(consumer.UID)
		}
	}

	change := s.observed.update(obj, exists)
	s.trigger.wakeIf(change.placement)
	s.pools.stale = s.pools.stale || change.pools
	e.treeStale = e.treeStale || change.tree
	for job := range s.jobs.byNode[change.node] {
		s.jobs.resync(job)
	}
	if change.concerns != nil {
		s.jobs.resyncWhere(change.concerns)
	}
}

// SetJob records a job that asks for a queue, or a new version of one.
func (e *Engine) SetJob(object *jobs.Job) {
	job := e.state.jobs.ensure(object.Ref.UID, object.Namespace)
	if job.object == nil {
		e.arrivals = append(e.arrivals, job)
		job.deletedIn = 0
	}
	job.object = object
	job.namespace = object.Namespace
}

// DeleteJob records that a job is gone or no longer asks for a queue.
func (e *Engine) DeleteJob(uid types.UID) {
	if job := e.state.jobs.byUID[uid]; job != nil {
		job.object = nil
		e.state.jobs.resync(job)
	}
}

// adoptTicket takes over a Ticket that an earlier engine wrote.
func (e *Engine) adoptTicket(stored *v1alpha1.Ticket) {
	s := e.state
	if job := s.jobs.byUID[stored.Spec.JobRef.UID]; job != nil && job.ticket != nil {
		return
	}
	job := s.jobs.ensure(stored.Spec.JobRef.UID, stored.Namespace)
	job.ticket = s.tickets.Adopt(stored)
	if admitted := job.ticket.Status().Admission; admitted != nil {
		job.admission = &admission{path: append([]string{stored.Spec.Queue}, admitted.Parents...)}
		// A worker's nodes are not this cluster's.
		if admitted.Cluster == "" {
			job.admission.assignments = pinning.StoredAssignments(admitted.PodSets)
		}
	}
	s.pools.rememberFailures(stored.Status.ScaleUp)
}

func (e *Engine) observePod(pod *corev1.Pod, exists bool) {
	s := e.state
	tracked := &trackedPod{Pod: pod, stamp: pinning.StampOf(pod)}
	owner, podSet := jobs.OwnerOf(pod)
	if tracked.stamp != nil {
		// An orphan delete strips a pod's owner, but not its stamp.
		owner, podSet = tracked.stamp.Job, tracked.stamp.PodSet
		tracked.pinned = true
	}
	tracked.podSet = podSet
	if job := s.jobs.byUID[owner]; job != nil && job.object != nil && job.namespace != pod.Namespace {
		owner = ""
	}
	isOurs := tracked.stamp != nil || pinning.IsGated(pod)
	owner = cmp.Or(e.kueue.workloads.observePod(pod, exists && !isOurs), owner)
	if exists {
		s.trigger.wakeIf(s.observed.cluster.SetPod(pod, owner))
	} else {
		s.trigger.wakeIf(s.observed.cluster.Delete(pod))
	}

	if job, before := s.jobs.removePod(pod.UID); before != nil {
		tracked.settled = before.settled
		tracked.refused = before.refused
		if tracked.stamp == nil && before.stamp != nil {
			// The watch has not caught up with our write, or someone removed the stamp.
			owner, isOurs = job.uid, true
			tracked.podSet = before.podSet
			tracked.stamp = before.stamp
			tracked.pinned = before.pinned
		}
	}
	if exists && isOurs && owner != "" {
		s.jobs.addPod(owner, tracked)
	}
}

// Written records that the Ticket of an Intent is stored.
func (e *Engine) Written(uid types.UID, revision uint64) {
	job := e.state.jobs.byUID[uid]
	if job == nil || job.ticket == nil || job.ticket.IsStored(revision) {
		return
	}
	job.ticket.SetStored(revision)
	if job.awaitsWrite() {
		e.state.jobs.resync(job)
	}
}

// Pinned records that a pod's release was written.
func (e *Engine) Pinned(pod types.UID) {
	if job := e.state.jobs.byPod[pod]; job != nil && job.pods[pod].stamp != nil {
		job.pods[pod].pinned = true
	}
}

// SetRealPod takes the answer to a DryRun: a pod, or why it was refused.
func (e *Engine) SetRealPod(key string, pod *corev1.Pod, refusal error, now time.Time) {
	waiters, changed := e.state.shapes.answer(key, pod, refusal, now)
	for _, job := range waiters {
		if job.isAdmitted() {
			e.state.jobs.resync(job)
		}
	}
	e.state.trigger.wakeIf(changed)
}

// SetAnswer records what the autoscaler has said about a signal.
func (e *Engine) SetAnswer(key string, answer scaleup.Answer) {
	if pools := e.state.pools; pools.signals[key] != nil || !e.warm {
		pools.answers[key] = answer.After(pools.answers[key])
		e.state.trigger.wakeIf(answer.Final || !answer.RefusedSince.IsZero())
	}
}

// SetCanRequest records whether the cluster serves ProvisioningRequests.
func (e *Engine) SetCanRequest(served bool) {
	e.state.pools.canRequest = served
	e.state.trigger.wakeAll()
}
