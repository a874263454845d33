// Package gpuoperator reads the node labels through which NVIDIA's GPU Operator
// and its MIG manager say what they do.
package gpuoperator

import (
	"regexp"
	"strings"
)

// The labels.
const (
	LabelMIGConfig = "nvidia.com/mig.config"
	LabelMIGState  = "nvidia.com/mig.config.state"
	LabelWorkload  = "nvidia.com/gpu.workload.config"

	// deployPrefix starts one label for each of the operator's components.
	deployPrefix = "nvidia.com/gpu.deploy."
)

// PausedBy returns the label, as KEY=VALUE, that asks NVML's clients to stay
// away while the driver or the MIG layout is changed. It is empty if none does.
func PausedBy(labels map[string]string) string {
	first := ""
	for key, value := range labels {
		pauses := strings.HasPrefix(key, deployPrefix) && strings.Contains(value, "paused-for-") ||
			key == LabelMIGState && (value == "pending" || value == "rebooting")
		if pauses && (first == "" || key < first) {
			first = key
		}
	}
	if first == "" {
		return ""
	}
	return first + "=" + labels[first]
}

// ServesVMs reports whether the node's GPUs are kept for virtual machines.
func ServesVMs(labels map[string]string) bool {
	return labels[LabelWorkload] == "vm-passthrough" || labels[LabelWorkload] == "vm-vgpu"
}

var (
	everyGPULayout   = regexp.MustCompile(`^all-(balanced|\d+g\.)`)
	oneProfileLayout = regexp.MustCompile(`^all-(\d+g\.\d+gb)$`)
)

// PartitionsEveryGPU reports whether a MIG layout is a stock one, such as
// all-1g.10gb, which gives instances to every GPU that supports them.
func PartitionsEveryGPU(layout string) bool { return everyGPULayout.MatchString(layout) }

// OnlyProfile returns the profile of all instances in a stock layout that has just one, or "".
func OnlyProfile(layout string) string {
	if match := oneProfileLayout.FindStringSubmatch(layout); match != nil {
		return match[1]
	}
	return ""
}
