package accounting

import (
	"cmp"
	"maps"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/gpureport"
)

// maxGPUs is beyond any node, and keeps sums from overflowing.
const maxGPUs = 4096

var (
	gpuName     = regexp.MustCompile(`(^|/)(gpu($|\.)|mig[.-])`)
	gpuSelector = regexp.MustCompile(`["']gpu\.`)
)

// IsGPU matches the resources, DeviceClasses and drivers of GPUs and of parts of one, such as
// amd.com/gpu, nvidia.com/mig-1g.10gb and gpu.nvidia.com. It does not match nvidia.com/gpumem.
func IsGPU(name string) bool { return gpuName.MatchString(name) }

// Classes are the DeviceClasses that serve GPUs, besides those whose names say so.
type Classes map[string]bool

// Set notes whether a class serves a GPU resource or selects a GPU driver. A class that is
// deleted stays, since its devices stay allocated.
func (c Classes) Set(class *resourcev1.DeviceClass) {
	c[class.Name] = IsGPU(ptr.Deref(class.Spec.ExtendedResourceName, "")) ||
		slices.ContainsFunc(class.Spec.Selectors, func(s resourcev1.DeviceSelector) bool {
			return s.CEL != nil && gpuSelector.MatchString(s.CEL.Expression)
		})
}

// AddPods adds what some pods use to holdings. like gives the state, tenant and node.
func (c Classes) AddPods(holdings []Holding, like Holding, usage v1alpha1.Usage, pods int32) []Holding {
	like.MilliGPUs = int64(pods) * (inResources(usage.Resources) + c.inDevices(usage.Devices))
	if like.MilliGPUs > 0 {
		holdings = append(holdings, like)
	}
	for _, claim := range usage.Claims {
		like.Claim = claim.Name
		like.MilliGPUs = c.inDevices(claim.Devices)
		if like.MilliGPUs > 0 && !slices.ContainsFunc(holdings, func(h Holding) bool { return h.Claim == claim.Name }) {
			holdings = append(holdings, like)
		}
	}
	return holdings
}

func (c Classes) inDevices(devices map[string]resource.Quantity) (milliGPUs int64) {
	for class, count := range devices {
		if c[class] || IsGPU(class) {
			milliGPUs += thousandths(count)
		}
	}
	return milliGPUs
}

func inResources(resources corev1.ResourceList) (milliGPUs int64) {
	for name, quantity := range resources {
		if IsGPU(string(name)) {
			milliGPUs += thousandths(quantity)
		}
	}
	return milliGPUs
}

func thousandths(quantity resource.Quantity) int64 {
	if quantity.CmpInt64(maxGPUs) > 0 {
		return maxGPUs * 1000
	}
	return max(0, quantity.MilliValue())
}

// OfNode counts a node's GPUs, and those of them that are out of service. As for the
// scheduler, a device plugin goes before DRA.
func OfNode(node *corev1.Node, published []*resourcev1.ResourceSlice) (milliGPUs, failed int64) {
	healthy := inResources(node.Status.Allocatable)
	if all := max(healthy, inResources(node.Status.Capacity)); all > 0 {
		return all, all - healthy
	}
	gpus := sets.New[string]()
	for _, slice := range published {
		if !IsGPU(slice.Spec.Driver) {
			continue
		}
		for i := range slice.Spec.Devices {
			// The devices that draw on one set of counters are ways to cut up one GPU.
			if device := &slice.Spec.Devices[i]; len(device.ConsumesCounters) > 0 {
				gpus.Insert(device.ConsumesCounters[0].CounterSet)
			} else {
				gpus.Insert(cmp.Or(gpureport.Attribute(device, "uuid"), slice.Spec.Pool.Name+"/"+device.Name))
			}
		}
	}
	return int64(len(gpus)) * 1000, int64(min(len(gpureport.Fenced(node)), len(gpus))) * 1000
}

// OfShape counts the GPUs that a pool's node should have. The shape may be nil.
func OfShape(shape *v1alpha1.NodeShape) (milliGPUs int64) {
	if shape == nil {
		return 0
	}
	if milliGPUs = inResources(shape.Allocatable); milliGPUs > 0 {
		return milliGPUs
	}
	counterSets := sets.New[string]()
	for _, group := range shape.Devices {
		switch {
		case !IsGPU(group.Driver):
		case len(group.ConsumesCounters) > 0:
			counterSets.Insert(slices.Collect(maps.Keys(group.ConsumesCounters))...)
		default:
			milliGPUs += int64(group.Count) * 1000
		}
	}
	return milliGPUs + int64(len(counterSets))*1000
}

// Product returns the model of a node's GPUs, or "" if it does not say.
func Product(node *corev1.Node, published []*resourcev1.ResourceSlice) string {
	for _, slice := range published {
		if IsGPU(slice.Spec.Driver) && len(slice.Spec.Devices) > 0 {
			if product := gpureport.Attribute(&slice.Spec.Devices[0], "productName"); product != "" {
				return product
			}
		}
	}
	return node.Labels["nvidia.com/gpu.product"]
}
