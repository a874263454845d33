package simulate

import (
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// pod is a pod of the trace.
type pod struct {
	// object is replaced and never modified, since the engine keeps it.
	object *corev1.Pod
	gpus   int
	node   *node
	claim  *resourcev1.ResourceClaim
}

// scheduler keeps the trace's pods, and binds each to the node that the engine pins it to.
type scheduler struct {
	engine *engine.Engine
	nodes  *nodeTable
	pods   map[types.UID]*pod
}

func newScheduler(e *engine.Engine, nodes *nodeTable) *scheduler {
	return &scheduler{engine: e, nodes: nodes, pods: map[types.UID]*pod{}}
}

func (s *scheduler) create(object *corev1.Pod, gpus int) *pod {
	p := &pod{object: object, gpus: gpus}
	s.pods[object.UID] = p
	s.engine.Set(object)
	return p
}

// release carries out a pin, and reports whether that bound the pod. A pod whose
// node lacks its GPUs stays unbound, and so shows as a bind timeout.
func (s *scheduler) release(pin pinning.Pin) (bound bool) {
	p := s.pods[pin.Pod.UID]
	if p == nil || !pinning.IsGated(p.object) {
		return false
	}
	stamp, err := json.Marshal(pin.Stamp)
	utilruntime.Must(err)
	p.object = new(*p.object)
	p.object.Annotations = maps.Collect(maps.All(p.object.Annotations))
	p.object.Annotations[v1alpha1.AnnotationStamp] = string(stamp)
	p.object.Annotations[v1alpha1.AnnotationAdmission] = pin.Admission
	p.object.Spec.SchedulingGates = nil

	if n := s.nodes.byName[pin.Stamp.Node]; n != nil && n.freeGPUs >= p.gpus {
		s.bind(p, n)
	}
	s.engine.Pinned(p.object.UID)
	s.engine.Set(p.object)
	return p.node != nil
}

func (s *scheduler) bind(p *pod, n *node) {
	p.node = n
	p.object.Spec.NodeName = n.node.Name
	p.object.Status.Phase = corev1.PodRunning
	n.boundPods++
	n.freeGPUs -= p.gpus
	if len(n.devices) == 0 || p.gpus == 0 {
		return
	}
	p.claim = newClaim(p.object, s.nodes.gpus.class.Name, slices.Clone(n.freeDevices[:p.gpus]))
	n.freeDevices = slices.Delete(n.freeDevices, 0, p.gpus)
	p.object.Status.ExtendedResourceClaimStatus = &corev1.PodExtendedResourceClaimStatus{ResourceClaimName: p.claim.Name}
	s.engine.Set(p.claim)
}

// newClaim returns the claim that kube-scheduler makes for an extended resource that DRA serves.
func newClaim(pod *corev1.Pod, class string, devices []resourcev1.DeviceRequestAllocationResult) *resourcev1.ResourceClaim {
	claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{
		Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID + "-claim",
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(pod, corev1.SchemeGroupVersion.WithKind("Pod"))},
	}}
	claim.Spec.Devices.Requests = []resourcev1.DeviceRequest{{Name: gpuRequest, Exactly: &resourcev1.ExactDeviceRequest{
		DeviceClassName: class, AllocationMode: resourcev1.DeviceAllocationModeExactCount, Count: int64(len(devices)),
	}}}
	claim.Status.Allocation = &resourcev1.AllocationResult{Devices: resourcev1.DeviceAllocationResult{Results: devices}}
	claim.Status.ReservedFor = []resourcev1.ResourceClaimConsumerReference{{Resource: "pods", Name: pod.Name, UID: pod.UID}}
	return claim
}

func (s *scheduler) delete(p *pod) {
	delete(s.pods, p.object.UID)
	s.engine.Delete(p.object)
	if p.node != nil {
		p.node.boundPods--
		p.node.freeGPUs += p.gpus
	}
	if p.claim != nil {
		p.node.freeDevices = append(p.node.freeDevices, p.claim.Status.Allocation.Devices.Results...)
		s.engine.Delete(p.claim)
	}
}
