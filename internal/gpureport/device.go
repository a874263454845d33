package gpureport

import (
	"cmp"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
)

// Driver is NVIDIA's DRA driver for GPUs.
const Driver = "gpu.nvidia.com"

// Attribute returns a string attribute that Driver has given a device, or "".
func Attribute(device *resourcev1.Device, name resourcev1.QualifiedName) string {
	// A name with no domain is in the driver's.
	if value := cmp.Or(device.Attributes[name].StringValue, device.Attributes[Driver+"/"+name].StringValue); value != nil {
		return *value
	}
	return ""
}

// Behind returns the GPU that a device of Driver is, or is a MIG partition of. A
// device's name does not tell: it has the minor number, which can change at a reboot.
func Behind(device *resourcev1.Device) GPU {
	return GPU{
		UUID: cmp.Or(Attribute(device, "parentUUID"), Attribute(device, "uuid")),
		PCI:  Attribute(device, "resource.kubernetes.io/pciBusID"),
	}
}

// FailureOf returns the failure, among those of the device's own node, of the GPU behind the device.
func FailureOf(device *resourcev1.Device, failed []Failure) (Failure, bool) {
	return Find(failed, Behind(device))
}

// Find returns the failure of a GPU.
func Find(failed []Failure, gpu GPU) (Failure, bool) {
	if i := slices.IndexFunc(failed, func(f Failure) bool { return f.Is(gpu) }); i >= 0 {
		return failed[i], true
	}
	return Failure{}, false
}
