package status

import (
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/internal/accounting"
)

// deviceCount is how many GPUs a node publishes through DRA, and how many pods of any
// kind have, whether through DRA or from a device plugin.
type deviceCount struct{ total, allocated float64 }

// deviceID names a device, or a counter set.
type deviceID struct{ driver, pool, name string }

// countDevices counts by node. The partitions of one GPU overlap, so only those that
// are allocated count, and a GPU that has none of those counts as one.
func (o *objects) countDevices() map[string]deviceCount {
	allocated := o.allocatedDevices()
	counts := map[string]deviceCount{}
	nodeOfWhole, partitioned := map[deviceID]string{}, sets.New[deviceID]()
	for i := range o.slices.Items {
		spec := &o.slices.Items[i].Spec
		if spec.NodeName == nil || !accounting.IsGPU(spec.Driver) {
			continue
		}
		count := counts[*spec.NodeName]
		for j := range spec.Devices {
			device := &spec.Devices[j]
			isAllocated := allocated.Has(deviceID{spec.Driver, spec.Pool.Name, device.Name})
			if isAllocated {
				count.allocated++
			}
			if isAllocated || len(device.ConsumesCounters) == 0 {
				count.total++
			}
			for _, consumed := range device.ConsumesCounters {
				whole := deviceID{spec.Driver, spec.Pool.Name, consumed.CounterSet}
				nodeOfWhole[whole] = *spec.NodeName
				if isAllocated {
					partitioned.Insert(whole)
				}
			}
		}
		counts[*spec.NodeName] = count
	}
	for whole, node := range nodeOfWhole {
		if !partitioned.Has(whole) {
			counts[node] = deviceCount{counts[node].total + 1, counts[node].allocated}
		}
	}
	for i := range o.pods.Items {
		// A request that DRA serves has a claim, and is counted already.
		if pod := &o.pods.Items[i]; pod.Spec.NodeName != "" && pod.Status.ExtendedResourceClaimStatus == nil {
			count := counts[pod.Spec.NodeName]
			count.allocated += inGPUs(accounting.OfRequests(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})))
			counts[pod.Spec.NodeName] = count
		}
	}
	return counts
}

func (o *objects) allocatedDevices() sets.Set[deviceID] {
	allocated := sets.New[deviceID]()
	for i := range o.claims.Items {
		if allocation := o.claims.Items[i].Status.Allocation; allocation != nil {
			for _, result := range allocation.Devices.Results {
				if !ptr.Deref(result.AdminAccess, false) {
					allocated.Insert(deviceID{result.Driver, result.Pool, result.Device})
				}
			}
		}
	}
	return allocated
}

// trim drops the bulk of what is watched, which nothing here reads.
func trim(object any) (any, error) {
	switch object := object.(type) {
	case *corev1.Pod:
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: object.Namespace, Name: object.Name, ResourceVersion: object.ResourceVersion}}
		if requests := resourcehelper.PodRequests(object, resourcehelper.PodResourcesOptions{}); accounting.OfRequests(requests) > 0 {
			pod.Spec.NodeName = object.Spec.NodeName
			pod.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}}
			pod.Status.ExtendedResourceClaimStatus = object.Status.ExtendedResourceClaimStatus
		}
		return pod, nil
	case *corev1.Node:
		object.Status.Images = nil
	case *resourcev1.ResourceSlice:
		for i, device := range object.Spec.Devices {
			object.Spec.Devices[i] = resourcev1.Device{Name: device.Name, ConsumesCounters: device.ConsumesCounters}
		}
	}
	if object, ok := object.(metav1.Object); ok {
		object.SetManagedFields(nil)
	}
	return object, nil
}
