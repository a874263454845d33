package placement

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/lean"
)

// Strip drops, in place, what placement never reads from an object that
// Cluster.Set or SetPod takes. Of a pod it keeps all labels, the annotations
// that KeepsAnnotation names, owner references,
// scheduling gates, affinity, priority, deadline, volumes from claims, phase and the conditions PodScheduled and
// DisruptionTarget. What is left of a pod is enough to count it as load. Only one
// that has gpugate's gate keeps enough to give to NewPod.
func Strip(obj runtime.Object) {
	switch obj := obj.(type) {
	case *corev1.Pod:
		stripPod(obj)
	case *corev1.Node:
		stripMeta(&obj.ObjectMeta)
		obj.Status = corev1.NodeStatus{Capacity: obj.Status.Capacity, Allocatable: obj.Status.Allocatable, Conditions: obj.Status.Conditions}
	case *corev1.Namespace:
		stripMeta(&obj.ObjectMeta)
	case *corev1.PersistentVolume:
		stripMeta(&obj.ObjectMeta)
		obj.Spec = strippedVolumeSpec(&obj.Spec)
		obj.Status = corev1.PersistentVolumeStatus{Phase: obj.Status.Phase}
	case *corev1.PersistentVolumeClaim:
		stripMeta(&obj.ObjectMeta)
		obj.Spec = strippedVolumeClaimSpec(&obj.Spec)
		obj.Status = corev1.PersistentVolumeClaimStatus{Phase: obj.Status.Phase}
	case *storagev1.StorageClass:
		stripMeta(&obj.ObjectMeta)
		obj.Parameters = nil
		obj.MountOptions = nil
	case *resourcev1.ResourceClaim:
		stripMeta(&obj.ObjectMeta)
		obj.Spec.Devices.Config = nil
		obj.Status.Devices = nil
		if obj.Status.Allocation != nil {
			obj.Status.Allocation.Devices.Config = nil
		}
	case *resourcev1.ResourceClaimTemplate:
		stripMeta(&obj.ObjectMeta)
		obj.Spec.ObjectMeta = metav1.ObjectMeta{}
		obj.Spec.Spec.Devices.Config = nil
	case *resourcev1.ResourceSlice:
		stripMeta(&obj.ObjectMeta)
	case *resourcev1.DeviceClass:
		stripMeta(&obj.ObjectMeta)
		obj.Spec.Config = nil
	case *resourcev1.DeviceTaintRule:
		stripMeta(&obj.ObjectMeta)
	}
}

// KeepsAnnotation reports whether Strip keeps an annotation. None that it keeps can hold a secret.
func KeepsAnnotation(key string) bool {
	switch key {
	case "kueue.x-k8s.io/workload", pinning.AnnotationSafeToEvict, pinning.AnnotationDoNotDisrupt,
		volumehelper.AnnSelectedNode, corev1.BetaStorageClassAnnotation, annotationDefaultClass, annotationBetaDefaultClass:
		return true
	}
	return strings.HasPrefix(key, v1alpha1.GroupVersion.Group+"/")
}

func strippedVolumeSpec(spec *corev1.PersistentVolumeSpec) corev1.PersistentVolumeSpec {
	stripped := corev1.PersistentVolumeSpec{
		NodeAffinity: spec.NodeAffinity, Capacity: spec.Capacity, AccessModes: spec.AccessModes, VolumeMode: spec.VolumeMode,
		StorageClassName: spec.StorageClassName, VolumeAttributesClassName: spec.VolumeAttributesClassName,
	}
	if claim := spec.ClaimRef; claim != nil {
		stripped.ClaimRef = &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
	}
	return stripped
}

func strippedVolumeClaimSpec(spec *corev1.PersistentVolumeClaimSpec) corev1.PersistentVolumeClaimSpec {
	return corev1.PersistentVolumeClaimSpec{
		VolumeName: spec.VolumeName, Resources: spec.Resources, AccessModes: spec.AccessModes, VolumeMode: spec.VolumeMode, Selector: spec.Selector,
		StorageClassName: spec.StorageClassName, VolumeAttributesClassName: spec.VolumeAttributesClassName,
	}
}

func stripMeta(meta *metav1.ObjectMeta) {
	meta.ManagedFields = nil
	meta.Labels = lean.Labels(meta.Labels)
	maps.DeleteFunc(meta.Annotations, func(key, _ string) bool { return !KeepsAnnotation(key) })
	if len(meta.Annotations) == 0 {
		meta.Annotations = nil
	}
}

func stripPod(pod *corev1.Pod) {
	stripMeta(&pod.ObjectMeta)
	spec, status := pod.Spec, &pod.Status
	isGated := pinning.IsGated(pod)
	pod.Spec = corev1.PodSpec{
		NodeName: spec.NodeName, HostNetwork: spec.HostNetwork, Affinity: spec.Affinity,
		SchedulingGates: spec.SchedulingGates, ResourceClaims: spec.ResourceClaims,
		Priority: spec.Priority, PriorityClassName: spec.PriorityClassName, ActiveDeadlineSeconds: spec.ActiveDeadlineSeconds,
		Resources: spec.Resources, Overhead: spec.Overhead, Volumes: claimedVolumes(spec.Volumes, isGated),
		Containers: stripContainers(spec.Containers, spec.HostNetwork), InitContainers: stripContainers(spec.InitContainers, spec.HostNetwork),
	}
	if isGated {
		pod.Spec.NodeSelector = spec.NodeSelector
		pod.Spec.Tolerations = spec.Tolerations
		pod.Spec.TopologySpreadConstraints = spec.TopologySpreadConstraints
	}
	var conditions []corev1.PodCondition
	for _, condition := range status.Conditions {
		// An infeasible resize changes what the pod counts as.
		if slices.Contains([]corev1.PodConditionType{corev1.PodScheduled, corev1.DisruptionTarget, corev1.PodResizePending}, condition.Type) {
			conditions = append(conditions, condition)
		}
	}
	pod.Status = corev1.PodStatus{
		Phase: status.Phase, Reason: status.Reason, Conditions: conditions, NominatedNodeName: status.NominatedNodeName,
		Resources: status.Resources, AllocatedResources: status.AllocatedResources,
		ResourceClaimStatuses: status.ResourceClaimStatuses, ExtendedResourceClaimStatus: status.ExtendedResourceClaimStatus,
		ContainerStatuses:     stripStatuses(status.ContainerStatuses, pod.Spec.Containers),
		InitContainerStatuses: stripStatuses(status.InitContainerStatuses, pod.Spec.InitContainers),
	}
}

func claimedVolumes(volumes []corev1.Volume, ephemeralToo bool) []corev1.Volume {
	var kept []corev1.Volume
	for i := range volumes {
		if volumes[i].PersistentVolumeClaim != nil || ephemeralToo && volumes[i].Ephemeral != nil {
			kept = append(kept, volumes[i])
		}
	}
	return kept
}

func stripContainers(containers []corev1.Container, hostNetwork bool) []corev1.Container {
	for i, c := range containers {
		containers[i] = corev1.Container{Name: c.Name, Resources: c.Resources, RestartPolicy: c.RestartPolicy}
		// Even the smallest list takes 600 bytes.
		if maps.Equal(c.Resources.Limits, c.Resources.Requests) && len(c.Resources.Limits) > 0 {
			containers[i].Resources.Limits = c.Resources.Requests
		}
		for _, port := range c.Ports {
			if hostNetwork || port.HostPort > 0 {
				containers[i].Ports = append(containers[i].Ports, port)
			}
		}
	}
	return containers
}

// stripStatuses keeps the statuses only while a resize makes one differ from the spec.
func stripStatuses(statuses []corev1.ContainerStatus, containers []corev1.Container) []corev1.ContainerStatus {
	var kept []corev1.ContainerStatus
	for _, status := range statuses {
		i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == status.Name })
		if i < 0 {
			continue
		}
		differs := func(list corev1.ResourceList) bool {
			return list != nil && !slices.Equal(amountsOf(list), amountsOf(containers[i].Resources.Requests))
		}
		if differs(status.AllocatedResources) || status.Resources != nil && differs(status.Resources.Requests) {
			kept = append(kept, corev1.ContainerStatus{Name: status.Name, Resources: status.Resources, AllocatedResources: status.AllocatedResources})
		}
	}
	return kept
}
