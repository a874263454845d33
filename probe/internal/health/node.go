package health

import (
	"fmt"
	"slices"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/gpuoperator"
)

// Node is what the cluster says about the node.
type Node struct {
	Labels         map[string]string
	AdvertisesGPUs bool
}

// Paused returns the verdict on a node whose labels ask NVML's clients to stay
// away: an open client blocks the unloading of the driver, changes to MIG, and
// the handing of a GPU to a virtual machine.
func Paused(labels map[string]string) (Verdict, bool) {
	if gpuoperator.ServesVMs(labels) {
		return Undecided(v1alpha1.ReasonPassedThrough, fmt.Sprintf("the GPUs are not checked while the node has the label %s=%s",
			gpuoperator.LabelWorkload, labels[gpuoperator.LabelWorkload])), true
	}
	if label := gpuoperator.PausedBy(labels); label != "" {
		return Undecided(v1alpha1.ReasonPaused, "checks are paused while the node has the label "+label), true
	}
	return Verdict{}, false
}

// MIGLayout returns the name of the layout that the labels ask for, if any.
func MIGLayout(labels map[string]string) string { return labels[gpuoperator.LabelMIGConfig] }

func (j *judgement) checkMIGLayout() {
	const reason = "MIGNotConfigured"
	var layout, state string
	if j.Node != nil {
		layout, state = MIGLayout(j.Node.Labels), j.Node.Labels[gpuoperator.LabelMIGState]
	}
	if layout == "all-enabled" {
		return // It asks for MIG mode with no instances.
	}
	asked := fmt.Sprintf("%s=%s", gpuoperator.LabelMIGConfig, layout)
	sliced := slices.ContainsFunc(j.GPUs, func(g GPU) bool { return g.MIGInstances > 0 })
	before := len(j.findings)
	for _, g := range j.GPUs {
		switch {
		case g.MIGInstances > 0 || slices.ContainsFunc(g.Failures, func(f Failure) bool { return f.Check == CheckMIGInstances }):
		case g.MIGSupported && gpuoperator.PartitionsEveryGPU(layout):
			j.failGPU(CheckMIGInstances, reason, g.Identity, "has no MIG instances, though "+asked+" asks for them")
		case g.MIGEnabled:
			j.failGPU(CheckMIGInstances, reason, g.Identity, "is in MIG mode and has no instances")
		}
	}
	switch {
	case len(j.findings) > before || layout == "" || layout == "all-disabled" && !sliced:
	case state == "failed":
		j.fail(CheckMIGInstances, reason, "", "the MIG manager failed to apply "+asked)
	// Only the MIG manager knows whether a custom layout has any instances.
	case !sliced && state != "success":
		j.fail(CheckMIGInstances, reason, "", "no GPU has MIG instances, and the MIG manager has not applied "+asked)
	}
}
