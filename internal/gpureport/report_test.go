package gpureport

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

func TestFailedIsBelievedOnlyBesideAFalseCondition(t *testing.T) {
	const annotation = `{"gpus":8,"failed":[{"uuid":"GPU-a","pci":"0000:1a:00.0","reason":"GPULost"}]}`
	lost := []Failure{{GPU: GPU{UUID: "GPU-a", PCI: "0000:1a:00.0"}, Reason: "GPULost"}}
	if got := (Report{GPUs: 8, Failed: lost}).Encode(); got != annotation {
		t.Errorf("encoded as %s", got)
	}
	for _, test := range []struct {
		annotation string
		status     corev1.ConditionStatus
		want       []Failure
	}{
		{annotation, "False", lost},
		{annotation, "True", nil},
		{annotation, "Unknown", nil},
		{annotation[:40], "False", nil},
		{"", "False", nil},
	} {
		node := &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: v1alpha1.ConditionGPUReady, Status: test.status}}}}
		node.Annotations = map[string]string{v1alpha1.AnnotationGPUReport: test.annotation}
		if diff := cmp.Diff(test.want, Failed(node)); diff != "" {
			t.Errorf("%s beside %q (-want +got):\n%s", test.status, test.annotation, diff)
		}
	}
}

func TestFailureOfMatchesByUUIDOrAddress(t *testing.T) {
	const pci = "resource.kubernetes.io/pciBusID"
	failed := []Failure{{GPU: GPU{UUID: "GPU-a"}, Reason: "by UUID"}, {GPU: GPU{PCI: "0000:1b:00.0"}, Reason: "by address"}, {Reason: "no identity"}}
	for name, test := range map[string]struct {
		attributes []string
		want       string
	}{
		"a whole GPU":           {[]string{"uuid", "GPU-a"}, "by UUID"},
		"a qualified attribute": {[]string{Driver + "/uuid", "GPU-a"}, "by UUID"},
		"a static partition":    {[]string{"uuid", "MIG-1", "parentUUID", "GPU-a"}, "by UUID"},
		"a dynamic partition":   {[]string{"parentUUID", "GPU-a"}, "by UUID"},
		"an address":            {[]string{"uuid", "GPU-b", pci, "0000:1B:00.0"}, "by address"},
		"another GPU":           {[]string{"uuid", "GPU-c", pci, "0000:1c:00.0"}, ""},
		"no attributes":         {nil, ""},
	} {
		device := &resourcev1.Device{Name: "gpu-0", Attributes: map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{}}
		for pair := range slices.Chunk(test.attributes, 2) {
			device.Attributes[resourcev1.QualifiedName(pair[0])] = resourcev1.DeviceAttribute{StringValue: &pair[1]}
		}
		if got, found := FailureOf(device, failed); got.Reason != test.want || found != (test.want != "") {
			t.Errorf("%s: got %q, %t; want %q", name, got.Reason, found, test.want)
		}
	}
}
