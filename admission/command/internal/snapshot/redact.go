package snapshot

import (
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// redact drops, in place, whatever may hold a secret. Of anything with containers
// it lists what to keep, so that a field of a newer Kubernetes is dropped too.
func redact(object runtime.Object) {
	placement.Strip(object)
	if object, ok := object.(metav1.Object); ok {
		object.SetManagedFields(nil)
		// kubectl's last-applied-configuration repeats the whole object.
		maps.DeleteFunc(object.GetAnnotations(), func(key, _ string) bool { return !placement.KeepsAnnotation(key) })
	}
	switch object := object.(type) {
	case *corev1.Node:
		object.Spec = corev1.NodeSpec{Taints: object.Spec.Taints, Unschedulable: object.Spec.Unschedulable}
		object.Status.NodeInfo = corev1.NodeSystemInfo{}
	case *appsv1.DaemonSet:
		template := corev1.PodTemplateSpec{Spec: schedulingSpec(&object.Spec.Template.Spec)}
		template.Labels = object.Spec.Template.Labels
		object.Spec = appsv1.DaemonSetSpec{Selector: object.Spec.Selector, Template: template}
		object.Status = appsv1.DaemonSetStatus{}
	case *v1alpha1.Queue:
		object.Spec.ScaleUp.Parameters = nil
	}
}

func schedulingSpec(spec *corev1.PodSpec) corev1.PodSpec {
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i, c := range containers {
			containers[i] = corev1.Container{Name: c.Name, Resources: c.Resources, Ports: c.Ports, RestartPolicy: c.RestartPolicy}
		}
	}
	return corev1.PodSpec{
		InitContainers: spec.InitContainers, Containers: spec.Containers,
		Resources: spec.Resources, Overhead: spec.Overhead, ResourceClaims: spec.ResourceClaims, HostNetwork: spec.HostNetwork,
		NodeName: spec.NodeName, NodeSelector: spec.NodeSelector, Affinity: spec.Affinity, Tolerations: spec.Tolerations,
	}
}
