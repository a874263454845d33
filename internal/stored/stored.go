// Package stored keeps one bad object from stopping those who read all of them.
//
// An earlier release's CRDs accepted values that Go cannot decode, or cannot compute
// with in any reasonable time. Such an object is salvaged: those values are left out,
// it is made harmless, and Fault tells what was wrong. What is stored stays as it is.
package stored

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/klog/v2"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

const (
	annotationFault = "gpugate.dev/unusable"
	// The engine keeps an entry for each device and each pod. The CRDs have the same limits.
	maxDevices     = 4096
	maxPodsPerNode = 65536
)

// Fault returns what was left out of a salvaged object, or "" for a sound one.
func Fault(object metav1.Object) string { return object.GetAnnotations()[annotationFault] }

// Faults names each salvaged object of the lists, with its fault.
func Faults(lists ...runtime.Object) []string {
	var faults []string
	for _, list := range lists {
		// Only what is no list gives an error.
		_ = meta.EachListItem(list, func(item runtime.Object) error {
			if object := item.(metav1.Object); Fault(object) != "" {
				faults = append(faults, fmt.Sprintf("%s %s: %s", KindOf(object), klog.KObj(object), Fault(object)))
			}
			return nil
		})
	}
	return faults
}

// KindOf returns the kind of a typed object, whose own field a decoder may have cleared.
func KindOf(object metav1.Object) string { return reflect.TypeOf(object).Elem().Name() }

// ClearFault is for an object that is about to replace the stored one.
func ClearFault(object metav1.Object) { delete(object.GetAnnotations(), annotationFault) }

// Decode fills an empty object from JSON, and salvages it if need be.
func Decode(data []byte, object metav1.Object) error {
	var faults []string
	if MayBeEndless(data) || utiljson.Unmarshal(data, object) != nil {
		var fields map[string]any
		if err := utiljson.Unmarshal(data, &fields); err != nil {
			return err
		}
		faults = Prune(fields, object)
		pruned, _ := json.Marshal(fields) // it came from JSON
		reflect.ValueOf(object).Elem().SetZero()
		if err := utiljson.Unmarshal(pruned, object); err != nil {
			return err
		}
	}
	switch object := object.(type) {
	case *v1alpha1.GPUPool:
		faults = salvageShape(faults, "spec.node", &object.Spec.Node)
		faults = salvageShape(faults, "status.node", &object.Status.Node)
	case *v1alpha1.Ticket:
		faults = append(faults, salvageAdmission(object.Status.Admission)...)
	}
	if len(faults) > 0 {
		contain(object, faults)
	}
	return nil
}

// contain keeps an object that has lost a limit from being taken for one with none.
func contain(object metav1.Object, faults []string) {
	message := fmt.Sprintf("%.1000s", strings.Join(faults, "; "))
	switch object := object.(type) {
	case *v1alpha1.Queue:
		message += "; until that is corrected, no job starts in this Queue or below it"
		if object.Spec.StopPolicy != v1alpha1.StopHoldAndDrain {
			object.Spec.StopPolicy = v1alpha1.StopHold
		}
	case *v1alpha1.GPUPool:
		message += "; until that is corrected, this pool does not grow"
		object.Spec.MaxNodes = new(int32(0))
	case *v1alpha1.ReadinessRule:
		message += "; until that is corrected, this rule changes no node"
	default:
		message += "; that is taken as not set"
	}
	annotations := object.GetAnnotations()
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[annotationFault] = message
	object.SetAnnotations(annotations)
}

func salvageAdmission(admission *v1alpha1.Admission) []string {
	if admission == nil {
		return nil
	}
	var faults []string
	for i, set := range admission.PodSets {
		for j, node := range set.Nodes {
			if node.Pods > maxPodsPerNode {
				faults = append(faults, fmt.Sprintf("status.admission.podSets[%d].nodes[%d].pods: %d is out of range", i, j, node.Pods))
				set.Nodes[j].Pods = 0
			}
		}
	}
	return faults
}

// salvageShape adds a shape's faults to those that are known. It drops a shape that has
// any, since the rest of it would describe another node.
func salvageShape(faults []string, path string, shape **v1alpha1.NodeShape) []string {
	if *shape == nil {
		return faults
	}
	var devices int64
	for i, group := range (*shape).Devices {
		devices += int64(group.Count)
		for _, name := range slices.Sorted(maps.Keys(group.Capacity)) {
			if !canRound(group.Capacity[name].RequestPolicy) {
				faults = append(faults, fmt.Sprintf("%s.devices[%d].capacity.%s.requestPolicy.validRange: a step must be above 0 and below 8Ei, and needs a min", path, i, name))
			}
		}
	}
	if devices > maxDevices {
		faults = append(faults, fmt.Sprintf("%s.devices: a node has at most %d devices, not %d", path, maxDevices, devices))
	}
	if slices.ContainsFunc(faults, func(fault string) bool { return strings.HasPrefix(fault, path+".") }) {
		*shape = nil
	}
	return faults
}

// canRound reports whether the allocator can divide by the policy's step, which it takes as an int64.
func canRound(policy *resourcev1.CapacityRequestPolicy) bool {
	if policy == nil || policy.ValidRange == nil || policy.ValidRange.Step == nil {
		return true
	}
	valid := policy.ValidRange
	return valid.Min != nil && valid.Step.Sign() > 0 && valid.Step.CmpInt64(math.MaxInt64) < 0
}
