package engine

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/ticket"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/gpureport"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// moveInterval is the least time between moving the jobs off one node and off the next,
// so that a faulty probe cannot empty the cluster.
const moveInterval = time.Minute

// hardwareFailure is a failed GPU, or else a failed node, under a job.
type hardwareFailure struct {
	failureKey
	reason, message string
	// outOfService is true once a fence or a taint keeps new pods off. Only that moves
	// a job, so maxUnhealthy, dryRun and ignore-health protect jobs too.
	outOfService bool
}

type failureKey struct {
	node string
	gpu  gpureport.GPU
}

// moveLimiter lets jobs be moved off one node in each moveInterval.
type moveLimiter struct {
	node string
	at   time.Time
}

// take reports whether it is the node's turn, which all of its jobs share. If not, the clock wakes for the next.
func (l *moveLimiter) take(node string, clock *clock) bool {
	if node == l.node && clock.now.Equal(l.at) {
		return true
	}
	if !clock.hasPassed(l.at.Add(moveInterval)) {
		return false
	}
	*l = moveLimiter{node: node, at: clock.now}
	return true
}

// syncHardware tells an admitted job of each failure under it once, and requeues it if its queue asks for that.
func (m *localMode) syncHardware(job *jobState) {
	failures := m.observed.failuresUnder(job)
	a := job.admission
	for _, failure := range failures {
		if a.reportedFailures == nil {
			a.reportedFailures = sets.New[failureKey]()
		}
		if !a.reportedFailures.Has(failure.failureKey) {
			a.reportedFailures.Insert(failure.failureKey)
			job.ticket.Record(Event{Reason: failure.reason, Message: failure.message})
		}
	}

	failures = slices.DeleteFunc(failures, func(f hardwareFailure) bool { return !f.outOfService })
	if queue := m.tree.Queue(job.ticket.Queue()); len(failures) == 0 || queue == nil || !queue.Spec.MoveOffUnhealthy {
		return
	}
	if m.trigger.cycles == 0 {
		// The last engine may have just had its turn.
		m.moves = moveLimiter{at: m.now}
	}
	for _, failure := range failures {
		if m.moves.take(failure.node, &job.clock) {
			message := failure.message + "; the job is requeued because its queue sets moveOffUnhealthy"
			job.evict(ticket.Eviction{Reason: v1alpha1.ReasonUnhealthy, Message: message})
			return
		}
	}
}

// mayHaveFailed is a quick test that every node with a hardwareFailure passes.
func (o *observed) mayHaveFailed(name string) bool {
	node, state := o.cluster.Node(name)
	return node != nil && (state == nodestate.Unhealthy || len(gpureport.Failed(node))+len(gpureport.Fenced(node)) > 0)
}

// failuresUnder lists what has failed under the pods that a job keeps running.
func (o *observed) failuresUnder(job *jobState) (failures []hardwareFailure) {
	for _, pod := range job.live {
		if pod.DeletionTimestamp != nil || !o.mayHaveFailed(pod.Spec.NodeName) {
			continue
		}
		node, state := o.cluster.Node(pod.Spec.NodeName)
		// A driver upgrade taints a node too, and has its own way with pods.
		isTainted := state == nodestate.Unhealthy && !gpureport.IsPaused(node) && !o.isRecovering(node)
		found := failedGPUs(pod.Pod, node, o.cluster.AllocatedTo(pod.Pod, gpureport.Driver))
		if isTainted && len(found) == 0 {
			found = append(found, failedNode(pod.Pod, node))
		}
		for _, failure := range found {
			failure.outOfService = failure.outOfService || isTainted
			failures = append(failures, failure)
		}
	}
	return failures
}

// isRecovering reports whether the probe has passed the node since it got its unhealthy
// taints, which stay for recoverAfter. A taint that came later, or by hand, has another cause.
func (o *observed) isRecovering(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == v1alpha1.ConditionGPUReady && c.Status == corev1.ConditionTrue && !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
			return o.classifier.IsUnhealthyTaint(t) && (t.TimeAdded == nil || c.LastTransitionTime.Before(t.TimeAdded))
		})
	})
}

// failedGPUs returns the node's failed GPUs that the pod has, or may have.
func failedGPUs(pod *corev1.Pod, node *corev1.Node, devices []placement.Allocated) (failures []hardwareFailure) {
	// The API does not say which GPUs a device plugin gave a pod, nor which GPU a withdrawn device was.
	isUnknown := usesDevicePlugin(pod) || slices.ContainsFunc(devices, func(d placement.Allocated) bool { return d.Device == nil })
	for _, failed := range slices.Concat(gpureport.Fenced(node), gpureport.Failed(node)) {
		if slices.ContainsFunc(failures, func(f hardwareFailure) bool { return f.gpu.Is(failed.GPU) }) {
			continue
		}
		failure := hardwareFailure{failureKey: failureKey{node.Name, failed.GPU}, reason: v1alpha1.ReasonGPUFailed}
		what := fmt.Sprintf("%s on node %s has failed (%s)", failed.GPU, node.Name, failed.Reason)
		switch i := slices.IndexFunc(devices, func(d placement.Allocated) bool { return d.Device != nil && failed.Is(gpureport.Behind(d.Device)) }); {
		case i >= 0:
			failure.outOfService = isFencedOff(devices[i])
			failure.message = fmt.Sprintf("%s, and pod %s has it as device %s", what, pod.Name, devices[i].Device.Name)
		case isUnknown:
			failure.message = fmt.Sprintf("%s, and pod %s may have it", what, pod.Name)
		default:
			continue
		}
		failures = append(failures, failure)
	}
	return failures
}

func usesDevicePlugin(pod *corev1.Pod) bool {
	return pod.Status.ExtendedResourceClaimStatus == nil && slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
		return slices.ContainsFunc(slices.Collect(maps.Keys(c.Resources.Limits)), func(name corev1.ResourceName) bool {
			return strings.HasPrefix(string(name), "nvidia.com/")
		})
	})
}

// isFencedOff reports whether the claim could not get the device again. The node's annotation
// does not tell: it is written before the DeviceTaintRule, and a claim may tolerate the taint.
func isFencedOff(allocated placement.Allocated) bool {
	return slices.ContainsFunc(allocated.Device.Taints, func(taint resourcev1.DeviceTaint) bool {
		tolerates := func(t resourcev1.DeviceToleration) bool { return resourceclaim.ToleratesTaint(t, taint) }
		return taint.Key == v1alpha1.DeviceTaintUnhealthy && !slices.ContainsFunc(allocated.Tolerations, tolerates)
	})
}

func failedNode(pod *corev1.Pod, node *corev1.Node) hardwareFailure {
	message := fmt.Sprintf("node %s, which runs pod %s, is tainted as unhealthy", node.Name, pod.Name)
	for _, condition := range node.Status.Conditions {
		if condition.Type == v1alpha1.ConditionGPUReady && condition.Status != corev1.ConditionTrue {
			message += fmt.Sprintf(" (%s: %.600s)", condition.Reason, condition.Message)
		}
	}
	return hardwareFailure{failureKey: failureKey{node: node.Name}, reason: v1alpha1.ReasonNodeFailed, message: message}
}
