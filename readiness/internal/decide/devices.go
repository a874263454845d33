package decide

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/internal/gpuoperator"
	"github.com/gpugate/gpugate/internal/gpureport"
)

// IsGPUResource reports whether a device plugin's resource is a GPU or a part of
// one. The vendor alone does not tell: NVIDIA also advertises network adapters.
func IsGPUResource(name corev1.ResourceName) bool {
	_, kind, _ := strings.Cut(string(name), "/")
	return kind == "gpu" || strings.HasPrefix(kind, "gpu.") || strings.HasPrefix(kind, "mig-")
}

func hasAllocatableGPUs(n *corev1.Node) bool {
	for name, quantity := range n.Status.Allocatable {
		if IsGPUResource(name) && quantity.Sign() > 0 {
			return true
		}
	}
	return false
}

// device is what is read of a device in a ResourceSlice.
type device struct {
	Name string `json:"name"`
	gpureport.GPU
	// Profile is that of a MIG partition, and empty for a whole GPU.
	Profile string `json:"profile,omitempty"`
	// OnDemand is set for a partition that is made only when it is allocated.
	OnDemand bool `json:"onDemand,omitempty"`
}

// devicesKey is the annotation in which CompactSlice keeps the devices.
const devicesKey = "devices"

// CompactSlice returns all that Decide reads of a slice. The devices are kept as
// text, which is far smaller than maps of attributes, since few nodes' are ever read.
func CompactSlice(slice *resourcev1.ResourceSlice) *resourcev1.ResourceSlice {
	// An informer may hand over a slice that is compact already.
	if len(slice.Spec.Devices) == 0 && slice.UID == "" {
		return slice
	}
	compact := &resourcev1.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{Name: slice.Name, ResourceVersion: slice.ResourceVersion},
		Spec:       resourcev1.ResourceSliceSpec{Driver: slice.Spec.Driver, Pool: slice.Spec.Pool, NodeName: slice.Spec.NodeName},
	}
	var devices []device
	for i := range slice.Spec.Devices {
		d := &slice.Spec.Devices[i]
		profile := gpureport.Attribute(d, "profile")
		onDemand := profile != "" && gpureport.Attribute(d, "uuid") == ""
		devices = append(devices, device{Name: d.Name, GPU: gpureport.Behind(d), Profile: profile, OnDemand: onDemand})
	}
	if len(devices) > 0 && isGPUDriver(slice.Spec.Driver) {
		encoded, _ := json.Marshal(devices) // Strings always encode.
		compact.Annotations = map[string]string{devicesKey: string(encoded)}
	}
	return compact
}

func isGPUDriver(name string) bool { return strings.HasPrefix(name, "gpu.") }

type poolID struct{ node, driver, name string }

// pool is the newest generation of a node's pool of GPUs.
type pool struct {
	poolID
	generation, slices, wantSlices int64
	// encoded has the devices of each slice that has any.
	encoded []string
}

func (p *pool) devices() []device {
	var all []device
	for _, encoded := range p.encoded {
		var devices []device
		_ = json.Unmarshal([]byte(encoded), &devices) // CompactSlice wrote it.
		all = append(all, devices...)
	}
	return all
}

// completePools returns each node's pools of GPUs whose newest generation is complete and not empty.
func completePools(slices []resourcev1.ResourceSlice) map[string][]*pool {
	pools := make(map[poolID]*pool, len(slices))
	for i := range slices {
		spec := &slices[i].Spec
		if spec.NodeName == nil || !isGPUDriver(spec.Driver) {
			continue
		}
		id := poolID{*spec.NodeName, spec.Driver, spec.Pool.Name}
		p := pools[id]
		if p == nil || spec.Pool.Generation > p.generation {
			p = &pool{poolID: id, generation: spec.Pool.Generation, wantSlices: spec.Pool.ResourceSliceCount}
			pools[id] = p
		}
		if spec.Pool.Generation < p.generation {
			continue
		}
		p.slices++
		if encoded := slices[i].Annotations[devicesKey]; encoded != "" {
			p.encoded = append(p.encoded, encoded)
		}
	}
	byNode := make(map[string][]*pool, len(pools))
	for id, p := range pools {
		if len(p.encoded) > 0 && p.slices == p.wantSlices {
			byNode[id.node] = append(byNode[id.node], p)
		}
	}
	return byNode
}

// nvidiaDevices returns the devices that NVIDIA's DRA driver offers on a node.
func (p *pass) nvidiaDevices(node string) []device {
	var devices []device
	for _, pool := range p.pools[node] {
		if pool.driver == gpureport.Driver {
			devices = append(devices, pool.devices()...)
		}
	}
	return devices
}

// advertisingProblem says why a node does not yet offer its GPUs as they are, if that is so.
func (p *pass) advertisingProblem(n *corev1.Node) string {
	if len(p.pools[n.Name]) == 0 && !hasAllocatableGPUs(n) {
		return "no GPUs are advertised"
	}
	if mismatch := layoutMismatch(n, p.nvidiaDevices(n.Name)); mismatch != "" {
		return "the ResourceSlices do not show the MIG layout, which takes a restart of the DRA driver: " + mismatch
	}
	return ""
}

// layoutMismatch compares devices with the layout that the node's label asks for and its probe has found.
func layoutMismatch(n *corev1.Node, devices []device) string {
	if len(devices) == 0 || slices.ContainsFunc(devices, func(d device) bool { return d.OnDemand }) {
		return ""
	}
	partitions := slices.DeleteFunc(slices.Clone(devices), func(d device) bool { return d.Profile == "" })
	layout := n.Labels[gpuoperator.LabelMIGConfig]
	if len(partitions) == 0 && gpuoperator.PartitionsEveryGPU(layout) {
		return "they list only whole GPUs, and the layout is " + layout
	}
	only := gpuoperator.OnlyProfile(layout)
	for _, d := range partitions {
		if layout == "all-disabled" || only != "" && d.Profile != only {
			return fmt.Sprintf("they list partitions of %s, and the layout is %s", d.Profile, layout)
		}
	}
	for _, gpu := range gpureport.Of(n).Partitioned {
		listed := 0
		for _, d := range partitions {
			if d.Is(gpu.GPU) {
				listed++
			}
		}
		if listed != gpu.Instances {
			return fmt.Sprintf("they list %d partitions of %s, which has %d", listed, gpu.GPU, gpu.Instances)
		}
	}
	return ""
}
