// Package gpucount tells GPUs from other resources and devices, and counts them. A part
// of a GPU that has a name of its own, such as a MIG slice, counts as one.
package gpucount

import (
	"regexp"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

var gpuName = regexp.MustCompile(`(^|/)(gpu($|\.)|mig[.-])`)

// IsGPU reports whether a resource, DeviceClass or DRA driver is named as those of GPUs are, such
// as amd.com/gpu, nvidia.com/mig-1g.10gb and gpu.nvidia.com. nvidia.com/gpumem is not.
func IsGPU(name string) bool { return gpuName.MatchString(name) }

// In counts the GPUs among amounts by resource or by DeviceClass.
func In[Name ~string](amounts map[Name]resource.Quantity) (gpus float64) {
	for name, amount := range amounts {
		if IsGPU(string(name)) {
			gpus += amount.AsApproximateFloat64()
		}
	}
	return gpus
}

// ByNode counts the GPUs of a Ticket's pods. A claim that pods share counts on the first node that has it.
func ByNode(podSets []v1alpha1.PodSetAdmission) map[string]float64 {
	gpus, claims := map[string]float64{}, sets.New[string]()
	for _, set := range podSets {
		for _, node := range set.Nodes {
			usage := &set.PerPod
			if node.PerPod != nil {
				usage = node.PerPod
			}
			gpus[node.Name] += float64(node.Pods) * (In(usage.Resources) + In(usage.Devices))
			for _, claim := range usage.Claims {
				if !claims.Has(claim.Name) {
					claims.Insert(claim.Name)
					gpus[node.Name] += In(claim.Devices)
				}
			}
		}
	}
	return gpus
}

// Total counts the GPUs of a Ticket's pods.
func Total(podSets []v1alpha1.PodSetAdmission) (gpus float64) {
	for _, onNode := range ByNode(podSets) {
		gpus += onNode
	}
	return gpus
}
