package jobtrace

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/internal/accounting"
)

// gpuCounter counts the GPUs of pods. A part of a GPU counts as a whole one.
type gpuCounter struct {
	templates, claims map[types.NamespacedName]*resourcev1.ResourceClaimSpec
	// gpuClasses are those that serve a GPU resource, whatever their names.
	gpuClasses sets.Set[string]
}

func newGPUCounter(o *Objects) *gpuCounter {
	c := &gpuCounter{
		templates:  map[types.NamespacedName]*resourcev1.ResourceClaimSpec{},
		claims:     map[types.NamespacedName]*resourcev1.ResourceClaimSpec{},
		gpuClasses: sets.New[string](),
	}
	for _, template := range o.Templates.Items {
		c.templates[types.NamespacedName{Namespace: template.Namespace, Name: template.Name}] = &template.Spec.Spec
	}
	for _, claim := range o.Claims.Items {
		c.claims[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}] = &claim.Spec
	}
	for _, class := range o.DeviceClasses.Items {
		if accounting.IsGPU(ptr.Deref(class.Spec.ExtendedResourceName, "")) {
			c.gpuClasses.Insert(class.Name)
		}
	}
	return c
}

// count returns the GPUs of one of a job's pods.
func (c *gpuCounter) count(pod *corev1.Pod, pods int64) (int64, error) {
	var gpus int64
	for name, quantity := range resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}) {
		if accounting.IsGPU(string(name)) {
			gpus += quantity.Value()
		}
	}
	for _, claim := range pod.Spec.ResourceClaims {
		claimed, err := c.countPerPod(claim, pod.Namespace, pods)
		if err != nil {
			return 0, err
		}
		gpus += claimed
	}
	return gpus, nil
}

// countPerPod divides the GPUs of a named claim among the pods.
func (c *gpuCounter) countPerPod(claim corev1.PodResourceClaim, namespace string, pods int64) (int64, error) {
	if name := claim.ResourceClaimName; name != nil {
		gpus, err := c.countClaimed(c.claims[types.NamespacedName{Namespace: namespace, Name: *name}])
		if err != nil {
			return 0, fmt.Errorf("its ResourceClaim %s %w", *name, err)
		}
		return divideRoundingUp(gpus, pods), nil
	}
	name := ptr.Deref(claim.ResourceClaimTemplateName, "")
	gpus, err := c.countClaimed(c.templates[types.NamespacedName{Namespace: namespace, Name: name}])
	if err != nil {
		return 0, fmt.Errorf("its ResourceClaimTemplate %s %w", name, err)
	}
	return gpus, nil
}

// countClaimed takes the first of a request's alternatives.
func (c *gpuCounter) countClaimed(spec *resourcev1.ResourceClaimSpec) (int64, error) {
	if spec == nil {
		return 0, errors.New("is gone")
	}
	var gpus int64
	for _, request := range spec.Devices.Requests {
		exact := request.Exactly
		if len(request.FirstAvailable) > 0 {
			first := request.FirstAvailable[0]
			exact = &resourcev1.ExactDeviceRequest{DeviceClassName: first.DeviceClassName, AllocationMode: first.AllocationMode, Count: first.Count}
		}
		switch {
		case exact == nil || ptr.Deref(exact.AdminAccess, false):
		case !accounting.IsGPU(exact.DeviceClassName) && !c.gpuClasses.Has(exact.DeviceClassName):
		case exact.AllocationMode == resourcev1.DeviceAllocationModeAll:
			return 0, errors.New("asks for all of a node's GPUs, and does not say how many those were")
		default:
			gpus += exact.Count
		}
	}
	return gpus, nil
}
