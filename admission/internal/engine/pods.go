package engine

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/podstate"
)

// trackedPod is a pod that waits at the gate, or that gpugate released.
type trackedPod struct {
	*corev1.Pod
	podSet string
	// stamp is set from the decision to release the pod, before the pod shows it.
	stamp *v1alpha1.Stamp
	// pinned is true once the release is known to have been written.
	pinned bool
	// usage is what a settled pod really has, or nil until this version of it is priced.
	usage *v1alpha1.Usage
	// expected is what is kept for a pod that has outlived its admission, and has not settled.
	expected *placement.Pod
	podHistory
}

// podHistory is what one version of a pod passes on to the next.
type podHistory struct {
	// settled is true while the cluster's table counts the pod and its claims as load.
	settled bool
	// nodeLabels are the last that its node had.
	nodeLabels map[string]string
	// refused is true once the job has been told that the pod is too large for its assignment.
	refused bool
	// replans counts the assignments that did not hold for the pod. shape is set if that
	// was because the pod differs from its dry run.
	replans int
	shape   *shape
}

func (p *trackedPod) hasEnded() bool { return podstate.HasEnded(p.Pod) }

// hasFailed counts a deletion as the Job controller does.
func (p *trackedPod) hasFailed() bool {
	return p.Status.Phase == corev1.PodFailed || p.DeletionTimestamp != nil && !p.hasEnded()
}

// wasRefused reports whether the kubelet failed the pod for the node's sake, as with OutOfcpu or Evicted.
func (p *trackedPod) wasRefused() bool {
	return p.Status.Phase == corev1.PodFailed && p.Status.Reason != "" && p.Status.Reason != "DeadlineExceeded"
}

func (p *trackedPod) isBound() bool { return p.Spec.NodeName != "" }

// hasClaims reports whether Kubernetes has made the pod's claims from their templates. No
// pod is scheduled sooner, and a release at that moment makes the API server do both writes twice.
func (p *trackedPod) hasClaims() bool {
	for i := range p.Spec.ResourceClaims {
		if _, _, err := resourceclaim.Name(p.Pod, &p.Spec.ResourceClaims[i]); err != nil {
			return false
		}
	}
	return true
}

func (p *trackedPod) awaitsRelease() bool {
	return p.stamp == nil && p.DeletionTimestamp == nil && !p.hasEnded()
}

// podsInOrder lists the job's pods, oldest first.
func (job *jobState) podsInOrder() []*trackedPod {
	pods := slices.SortedFunc(maps.Values(job.pods), comparePods)
	return slices.DeleteFunc(pods, func(pod *trackedPod) bool { return pod.Namespace != job.namespace })
}

func comparePods(a, b *trackedPod) int {
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
}

// findLivePods keeps a pod whose Node is gone, since the node may only be registering again.
// If it is not, Kubernetes deletes the pod within a minute.
func (job *jobState) findLivePods() {
	job.live = slices.DeleteFunc(job.podsInOrder(), func(pod *trackedPod) bool {
		return pod.stamp == nil || pod.hasEnded() || pod.DeletionTimestamp != nil && job.clock.hasPassed(pod.DeletionTimestamp.Time)
	})
}

// priceLivePods finds out what each pod really has: by its own claims, and its present size.
func (job *jobState) priceLivePods(observed *observed) {
	for _, pod := range job.live {
		if node := observed.nodes[pod.stamp.Node]; node != nil {
			pod.nodeLabels = node.Labels
		}
		if pod.usage != nil {
			continue
		}
		// A pod's claims may be seen to go before it is seen to end, and its assignment must then hold the devices.
		usage, settled := observed.cluster.Settled(pod.Pod)
		pod.settled = settled
		if settled {
			pod.usage = &usage
		}
	}
}

// overduePods lists the pods that are still on their node past their deletion deadline.
func (job *jobState) overduePods() (overdue []*trackedPod) {
	for _, pod := range job.pods {
		if pod.isBound() && !pod.hasEnded() && pod.DeletionTimestamp != nil && !job.clock.now.Before(pod.DeletionTimestamp.Time) {
			overdue = append(overdue, pod)
		}
	}
	slices.SortFunc(overdue, comparePods)
	return overdue
}
