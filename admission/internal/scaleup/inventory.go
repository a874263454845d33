package scaleup

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/gpureport"
	"github.com/gpugate/gpugate/internal/nodestate"
)

const (
	labelGPUPresent = "nvidia.com/gpu.present"
	// computeDomainDriver publishes a node's NVLink channels, whether or not its GPUs work.
	computeDomainDriver = "compute-domain.nvidia.com"
)

// inventory counts a node's accelerators by kind. Nodes with equal inventories
// have one shape: memory, say, differs a little between any two machines.
type inventory map[string]int64

func inventoryOf(allocatable corev1.ResourceList, published []*resourcev1.ResourceSlice) inventory {
	counts := inventory{}
	for name, quantity := range allocatable {
		if quota.IsAccelerator(name) && !quantity.IsZero() {
			counts[string(name)] = quantity.Value()
		}
	}
	for _, slice := range published {
		for _, device := range slice.Spec.Devices {
			kind := slice.Spec.Driver
			for _, name := range []resourcev1.QualifiedName{"productName", "profile"} {
				if value := device.Attributes[name].StringValue; value != nil {
					kind += " " + *value
				}
			}
			counts[kind]++
		}
	}
	return counts
}

func inventoryOfShape(shape *v1alpha1.NodeShape) inventory {
	return inventoryOf(shape.Allocatable, slicesOf("", shape))
}

func (i inventory) total() (total int64) {
	for _, count := range i {
		total += count
	}
	return total
}

// gpus leaves out the devices, such as network adapters, that go with them.
func (i inventory) gpus() (total int64) {
	for kind, count := range i {
		if strings.HasPrefix(kind, "nvidia.com/") || strings.Contains(kind, "gpu") {
			total += count
		}
	}
	return total
}

// lacksGPUs reports whether a node with these labels has no accelerators, or none of the GPUs that it should.
func (i inventory) lacksGPUs(labels map[string]string) bool {
	return len(i) == 0 || i.gpus() == 0 && (labels[labelGPUPresent] == "true" || i[computeDomainDriver] > 0)
}

// isPartOf reports whether whole has all of these devices, and more.
func (i inventory) isPartOf(whole inventory) bool {
	for kind, count := range i {
		if count > whole[kind] {
			return false
		}
	}
	return i.total() < whole.total()
}

func (i inventory) String() string {
	var parts []string
	for _, kind := range slices.Sorted(maps.Keys(i)) {
		parts = append(parts, fmt.Sprintf("%d %s", i[kind], kind))
	}
	return strings.Join(parts, " and ")
}

// IsFenced reports whether one of the node's GPUs is out of service.
func IsFenced(node *corev1.Node) bool { return len(gpureport.Fenced(node)) > 0 }

// IsWhole reports whether the node is ready, and shows no sign of a missing or failed GPU.
func (m Member) IsWhole() bool { return m.IsInService() && !m.inventory.lacksGPUs(m.Node.Labels) }

// IsInService is IsWhole, whatever devices the node offers.
func (m Member) IsInService() bool {
	return m.State == nodestate.Usable && !m.Node.Spec.Unschedulable && !nodestate.IsHeldBack(m.Node) && !IsFenced(m.Node)
}

// kindOfNode is the whole nodes that have one inventory.
type kindOfNode []*Member

// kindsOf sorts the whole members into kinds, the commonest and then the richest
// first, so that one damaged node does not define the pool.
func kindsOf(members []Member) []kindOfNode {
	kinds := map[string]kindOfNode{}
	for i := range members {
		if m := &members[i]; m.IsWhole() {
			kinds[m.kind] = append(kinds[m.kind], m)
		}
	}
	return slices.SortedFunc(maps.Values(kinds), func(a, b kindOfNode) int {
		return cmp.Or(cmp.Compare(len(b), len(a)), cmp.Compare(b[0].inventory.total(), a[0].inventory.total()), cmp.Compare(a[0].kind, b[0].kind))
	})
}

// hasLostDevices reports whether the kind is a single machine like the remembered ones, with only
// some of their devices. A second such node shows that the pool has changed.
func (k kindOfNode) hasLostDevices(remembered *v1alpha1.NodeShape) bool {
	node := k[0].Node
	return len(k) == 1 && remembered != nil && node.Status.Allocatable.Cpu().Value() == remembered.Allocatable.Cpu().Value() &&
		node.Labels[corev1.LabelInstanceTypeStable] == remembered.Labels[corev1.LabelInstanceTypeStable] &&
		k[0].inventory.isPartOf(inventoryOfShape(remembered))
}
