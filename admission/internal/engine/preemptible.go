package engine

import (
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/internal/podstate"
)

// preemptiblePods are in no queue, and only hold room until a real pod wants it. They do not count
// as load, since kube-scheduler evicts them for a pod that is pinned to their node.
type preemptiblePods struct {
	observed *observed
	byNode   map[string]map[types.UID]*placement.Pod
	// highest is at least the highest of their priorities.
	highest int32
}

func newPreemptiblePods(o *observed) *preemptiblePods {
	return &preemptiblePods{observed: o, byNode: map[string]map[types.UID]*placement.Pod{}, highest: math.MinInt32}
}

// isPreemptible is false for a pod with a claim, whose devices kube-scheduler cannot take.
func isPreemptible(pod *corev1.Pod) bool {
	return ptr.Deref(pod.Spec.Priority, 0) < 0 && pod.Spec.NodeName != "" && len(pod.Spec.ResourceClaims) == 0 && pod.Status.ExtendedResourceClaimStatus == nil
}

// set reports whether the pod has freed its node.
func (p *preemptiblePods) set(pod *corev1.Pod, exists bool) (freed bool) {
	node := pod.Spec.NodeName
	runs := exists && !podstate.HasEnded(pod)
	pods := p.byNode[node]
	if pods == nil {
		pods = map[types.UID]*placement.Pod{}
	}
	freed = !runs && pods[pod.UID] != nil
	// What is left of a running pod does not say why it may be on its node.
	load := *pod
	load.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	put(pods, pod.UID, placement.NewPod(&load), runs)
	put(p.byNode, node, pods, len(pods) > 0)
	p.highest = max(p.highest, *pod.Spec.Priority)
	return freed
}

// asSeenBy adds to a view the pods that kube-scheduler would not evict for the job's.
func (p *preemptiblePods) asSeenBy(job *jobs.Job, view *placement.View) *placement.View {
	if len(p.byNode) == 0 {
		return view
	}
	var priority int32
	if p.observed.neverPreempts(job) {
		priority = math.MinInt32
	} else if class := p.observed.priorityClassOf(job); class != nil {
		priority = class.Value
	}
	if priority > p.highest {
		return view
	}
	var staying []placement.Assignment
	for _, node := range slices.Sorted(maps.Keys(p.byNode)) {
		for _, uid := range slices.Sorted(maps.Keys(p.byNode[node])) {
			if pod := p.byNode[node][uid]; *pod.Object().Spec.Priority >= priority {
				staying = append(staying, placement.Assignment{Pod: pod, Node: node})
			}
		}
	}
	view = view.Fork()
	view.Hold("", staying)
	return view
}
