package engine

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// refusalInterval is the least time between two events about a job's refused writes.
const refusalInterval = 5 * time.Minute

// Set records a new object or a new version of one. Jobs go to SetJob. The
// engine keeps the object and never modifies it.
func (e *Engine) Set(obj runtime.Object) { e.observe(obj, true) }

// Delete records that an object is gone.
func (e *Engine) Delete(obj runtime.Object) { e.observe(obj, false) }

// observe records an object, and marks whatever it concerns.
func (e *Engine) observe(obj runtime.Object, exists bool) {
	s := e.state
	e.metering.observe(obj, exists)
	switch obj := obj.(type) {
	case *corev1.Pod:
		e.observePod(obj, exists)
		return
	case *v1alpha1.Ticket:
		if exists {
			e.adoptTicket(obj)
		}
		return
	case *v1alpha1.Queue:
		s.histories.observe(obj, exists)
		if exists && !e.warm {
			s.failures.adopt(obj)
		}
		e.statusSeen = true
	case *v1alpha1.GPUPool:
		e.statusSeen = true
	case *corev1.Node:
		s.failures.observeNode(obj, exists)
	case *resourcev1.ResourceClaim:
		// The pods that use the claim may have settled with it, and those that did may have lost it.
		for _, consumer := range slices.Concat(obj.Status.ReservedFor, s.observed.cluster.ConsumersOf(obj)) {
			if job := s.jobs.byPod[consumer.UID]; job != nil {
				job.pods[consumer.UID].usage = nil
				s.jobs.resync(job)
			}
			e.kueue.workloads.resyncOwnerOf(consumer.UID)
		}
	}

	var change change
	s.trigger.wakeIf(s.changeCluster(func(*placement.Cluster) { change = s.observed.update(obj, exists) }))
	if _, isClaim := obj.(*resourcev1.ResourceClaim); change.placement && !isClaim {
		s.trigger.layout++
	}
	s.trigger.outdated = s.trigger.outdated || change.placement
	s.pools.stale = s.pools.stale || change.pools
	e.treeStale = e.treeStale || change.tree
	for job := range s.jobs.byNode[change.node] {
		s.jobs.resync(job)
	}
	if change.concerns != nil {
		s.jobs.resyncWhere(change.concerns)
		s.trigger.wakeAll()
	}
}

// SetJob records a job that asks for a queue, or a new version of one.
func (e *Engine) SetJob(object *jobs.Job) {
	job := e.state.jobs.ensure(object.Ref.UID, object.Namespace)
	if job.object == nil {
		e.arrivals = append(e.arrivals, job)
		job.deletedIn = 0
	}
	if job.object == nil || job.object.ResourceVersion != object.ResourceVersion {
		job.panicked = ""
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
		// A pod that was only nominated is charged where it runs.
		tracked.stamp.Node = cmp.Or(pod.Spec.NodeName, tracked.stamp.Node)
	}
	tracked.podSet = podSet
	if job := s.jobs.byUID[owner]; job != nil && job.object != nil && job.namespace != pod.Namespace {
		owner = ""
	}
	isOurs := tracked.stamp != nil || pinning.IsGated(pod)
	workload := e.kueue.workloads.observePod(pod, exists && !isOurs)
	owner = cmp.Or(workload, s.jobs.ownerOf(pod.UID, owner))
	if !isOurs && workload == "" && isPreemptible(pod) {
		s.trigger.wakeIf(s.observed.preemptible.set(pod, exists))
		e.updateLoad(pod, owner, false)
	} else {
		e.updateLoad(pod, owner, exists)
	}
	if s.observed.resourceQuotas.SetPod(pod, exists) {
		s.trigger.wakeForHost()
	}

	if job, before := s.jobs.removePod(pod.UID); before != nil {
		tracked.podHistory = before.podHistory
		if job.ticket != nil && !before.hasEnded() && tracked.hasEnded() && tracked.isBound() && pod.DeletionTimestamp == nil {
			job.ended = append(job.ended, tracked)
		}
		if job.isAdmitted() && !before.hasFailed() && (tracked.hasFailed() || !exists && !before.hasEnded()) {
			job.admission.podFailures++
		}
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

// updateLoad gives a pod to the table of nodes, and wakes the jobs that this may help.
func (e *Engine) updateLoad(pod *corev1.Pod, owner types.UID, exists bool) {
	s := e.state
	var changed bool
	freed := s.changeCluster(func(cluster *placement.Cluster) {
		if exists {
			changed = cluster.SetPod(pod, owner)
		} else {
			changed = cluster.Delete(pod)
		}
	})
	if job := s.jobs.byUID[owner]; changed && (job == nil || job.object == nil || job.object.Endless) {
		s.trigger.layout++
	}
	s.trigger.outdated = s.trigger.outdated || changed && usesDevices(pod)
	switch {
	case freed && usesDevices(pod):
		s.trigger.wakeAll()
	case freed:
		s.trigger.wakeForHost()
	case changed && s.hadHolders:
		// The pod may have taken what was kept for a job, which then needs other nodes.
		s.trigger.runCycle()
	}
}

func usesDevices(pod *corev1.Pod) bool {
	return len(pod.Spec.ResourceClaims) > 0 || slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
		return quota.HasAccelerator(v1alpha1.Usage{Resources: c.Resources.Requests}) || quota.HasAccelerator(v1alpha1.Usage{Resources: c.Resources.Limits})
	})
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

// WriteRefused records why the API server does not take a write of an Intent.
func (e *Engine) WriteRefused(uid types.UID, refusal error, now time.Time) {
	job := e.state.jobs.byUID[uid]
	if job == nil || job.ticket == nil {
		return
	}
	job.refusedWrite = refusal.Error()
	// An event renews the Intent, and so brings the next refusal.
	if now.Sub(job.refusedWriteAt) >= refusalInterval {
		job.refusedWriteAt = now
		e.state.tickets.Now = now
		job.ticket.Record(Event{Reason: v1alpha1.ReasonWriteRefused, Message: job.refusedWrite})
	}
}

// SetRealPod takes the answer to a DryRun: a pod, or why it was refused.
func (e *Engine) SetRealPod(key string, pod *corev1.Pod, refusal error, now time.Time) {
	for _, job := range e.state.shapes.answer(key, pod, refusal, now) {
		if job.isAdmitted() {
			e.state.jobs.resync(job)
		}
	}
	e.state.trigger.runCycle()
}

// SetAnswer records what the autoscaler has said about a signal.
func (e *Engine) SetAnswer(key string, answer scaleup.Answer) {
	if pools := e.state.pools; pools.signals[key] != nil || !e.warm {
		before := pools.answers[key]
		pools.answers[key] = answer.After(before)
		e.state.trigger.wakeIf(answer.Declines || before.Declines != pools.answers[key].Declines || pools.probe != nil)
		pools.probe = nil
		pools.heard = true
	}
}

// SetCanRequest records whether the cluster serves ProvisioningRequests.
func (e *Engine) SetCanRequest(served bool) {
	e.state.pools.canRequest = served
	e.state.trigger.wakeAll()
}
