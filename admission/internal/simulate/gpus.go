package simulate

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// gpuRequest names the one request of a pod's claim.
const gpuRequest = "gpus"

// gpuFinder tells which of a node's GPUs the trace's pods can get. Pods ask for an
// extended resource, since only that is served by device plugins and by DRA alike.
type gpuFinder struct {
	resource   corev1.ResourceName
	class      *resourcev1.DeviceClass
	programs   *cel.Cache
	rules      []*resourcev1.DeviceTaintRule
	classifier nodestate.Classifier
	tolerated  sets.Set[string]
}

func newGPUFinder(objects []runtime.Object, options Options) *gpuFinder {
	return &gpuFinder{
		resource:   options.GPUResource,
		class:      gpuClass(allOf[*resourcev1.DeviceClass](objects), options),
		programs:   cel.NewCache(resourcev1.DeviceSelectorsMaxSize, cel.Features{EnableConsumableCapacity: true}),
		rules:      allOf[*resourcev1.DeviceTaintRule](objects),
		classifier: nodestate.NewClassifier(allOf[*v1alpha1.ReadinessRule](objects)),
		tolerated:  sets.New(options.Tolerate...).Insert(string(options.GPUResource)),
	}
}

// gpuClass returns the DeviceClass that serves the GPU resource. One that the
// files lack takes every device of the driver of its name.
func gpuClass(classes []*resourcev1.DeviceClass, options Options) *resourcev1.DeviceClass {
	class := &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: options.DeviceClass}}
	class.Spec.Selectors = []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: fmt.Sprintf("device.driver == %q", class.Name)}}}
	for _, given := range classes {
		if ptr.Deref(given.Spec.ExtendedResourceName, "") == string(options.GPUResource) {
			return given
		}
		if given.Name == options.DeviceClass {
			class = given
		}
	}
	class.Spec.ExtendedResourceName = new(string(options.GPUResource))
	return class
}

func (f *gpuFinder) tolerate(key string) { f.tolerated.Insert(key) }

func (f *gpuFinder) tolerations() []corev1.Toleration {
	var tolerations []corev1.Toleration
	for _, key := range sets.List(f.tolerated) {
		tolerations = append(tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists})
	}
	return tolerations
}

// inspect fills in the machine's GPUs. As for the scheduler, a device plugin goes before DRA.
func (f *gpuFinder) inspect(ctx context.Context, m *machine) {
	if advertised := m.node.Status.Allocatable[f.resource]; !advertised.IsZero() {
		m.gpus = int(advertised.Value())
		return
	}
	for _, slice := range m.slices {
		for i := range slice.Spec.Devices {
			device := &slice.Spec.Devices[i]
			if f.isOfClass(ctx, slice.Spec.Driver, device) && !f.isTainted(slice, device) {
				m.devices = append(m.devices, resourcev1.DeviceRequestAllocationResult{
					Request: gpuRequest, Driver: slice.Spec.Driver, Pool: slice.Spec.Pool.Name, Device: device.Name,
				})
			}
		}
	}
	m.gpus = len(m.devices)
}

// isOfClass takes a selector that fails as a no. The engine reports it on each job.
func (f *gpuFinder) isOfClass(ctx context.Context, driver string, device *resourcev1.Device) bool {
	input := cel.Device{Driver: driver, AllowMultipleAllocations: device.AllowMultipleAllocations, Attributes: device.Attributes, Capacity: device.Capacity}
	for _, selector := range f.class.Spec.Selectors {
		if selector.CEL == nil {
			continue
		}
		program := f.programs.GetOrCompile(selector.CEL.Expression)
		if program.Error != nil {
			return false
		}
		if matches, _, err := program.DeviceMatches(ctx, input); err != nil || !matches {
			return false
		}
	}
	return true
}

func (f *gpuFinder) isTainted(slice *resourcev1.ResourceSlice, device *resourcev1.Device) bool {
	taints := slices.Clone(device.Taints)
	selects := func(wanted *string, actual string) bool { return wanted == nil || *wanted == actual }
	for _, rule := range f.rules {
		s := rule.Spec.DeviceSelector
		if s != nil && selects(s.Driver, slice.Spec.Driver) && selects(s.Pool, slice.Spec.Pool.Name) && selects(s.Device, device.Name) {
			taints = append(taints, rule.Spec.Taint)
		}
	}
	return slices.ContainsFunc(taints, func(taint resourcev1.DeviceTaint) bool {
		return taint.Effect == resourcev1.DeviceTaintEffectNoSchedule || taint.Effect == resourcev1.DeviceTaintEffectNoExecute
	})
}

// takesPods reports whether the trace's pods may go onto the node.
func (f *gpuFinder) takesPods(node *corev1.Node) bool {
	repels := func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !f.tolerated.Has(taint.Key)
	}
	return f.classifier.Of(node) == nodestate.Usable && !node.Spec.Unschedulable && !slices.ContainsFunc(node.Spec.Taints, repels)
}
