package explain

import (
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/gpugate/gpugate/admission/internal/objectfile"
)

var computeDomain = schema.GroupKind{Group: "resource.nvidia.com", Kind: "ComputeDomain"}

// channelTemplate returns the ResourceClaimTemplate that NVIDIA's DRA driver makes for
// a ComputeDomain, or nil if the domain names none.
func channelTemplate(domain objectfile.Object, namespace string) (*resourcev1.ResourceClaimTemplate, error) {
	obj, err := domain.Unstructured()
	if err != nil {
		return nil, err
	}
	name, _, _ := unstructured.NestedString(obj.Object, "spec", "channel", "resourceClaimTemplate", "name")
	if name == "" {
		return nil, nil
	}
	template := &resourcev1.ResourceClaimTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: obj.GetNamespace(), Name: name}}
	template.Spec.Spec.Devices.Requests = []resourcev1.DeviceRequest{{
		Name:    "channel",
		Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: "compute-domain-default-channel.nvidia.com", AllocationMode: resourcev1.DeviceAllocationModeExactCount, Count: 1},
	}}
	complete(template, "ResourceClaimTemplate", true, namespace)
	return template, nil
}
