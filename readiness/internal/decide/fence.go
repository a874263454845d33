package decide

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/gpureport"
)

var defaultMaxFencedGPUs = intstr.FromString("25%")

// confine returns the GPUs to fence on a failing node. If that would not do, it
// returns nil, and notes why for the rule's status.
func (p *pass) confine(v *verdict) []gpureport.Failure {
	if !p.ServesTaintRules || v.onlyProbe && gpureport.IsPaused(v.node.Node) {
		return nil
	}
	report := gpureport.Of(v.node.Node)
	if obstacle := p.obstacleToFencing(v, report); obstacle != nil {
		v.rule.fallbacks[v.node.Name] = *obstacle
		return nil
	}
	return report.Failed
}

func (p *pass) obstacleToFencing(v *verdict, report gpureport.Report) *problem {
	n, failed := v.node, len(report.Failed)
	// The CRD refuses what would not parse; the limit would then be zero.
	limit, _ := intstr.GetScaledValueFromIntOrPercent(cmp.Or(v.rule.Spec.MaxFencedGPUs, &defaultMaxFencedGPUs), report.GPUs, true)
	switch {
	case !v.onlyProbe || failed == 0 || report.NodeFault != "":
		return &problem{v1alpha1.ReasonNodeFault, "the fault is not confined to single GPUs"}
	case failed > limit || failed >= report.GPUs:
		return &problem{v1alpha1.ReasonTooManyGPUs, fmt.Sprintf("%d of its %d GPUs have failed", failed, report.GPUs)}
	case hasAllocatableGPUs(n.Node):
		return &problem{v1alpha1.ReasonDevicePlugin, "a device plugin offers its GPUs"}
	case p.FenceErrors[n.Name] != nil:
		return &problem{v1alpha1.ReasonFenceRefused, p.FenceErrors[n.Name].Error()}
	}
	devices := p.nvidiaDevices(n.Name)
	for _, failure := range report.Failed {
		_, fenced := gpureport.Find(n.fenced[v.rule.Name], failure.GPU)
		switch {
		case slices.ContainsFunc(devices, func(d device) bool { return d.Is(failure.GPU) }):
		case len(devices) == 0 && fenced:
			// A kubelet that restarts deletes its slices for a while.
		case len(devices) > 0 && countOtherGPUs(devices, report.Failed) <= report.GPUs-failed:
			// The driver no longer offers it.
		default:
			return &problem{v1alpha1.ReasonDeviceNotFound, fmt.Sprintf("its ResourceSlices do not identify %s", failure.GPU)}
		}
	}
	return nil
}

// countOtherGPUs counts the GPUs behind the devices, but for those that have failed.
func countOtherGPUs(devices []device, failed []gpureport.Failure) int {
	others := sets.New[string]()
	for _, d := range devices {
		if _, found := gpureport.Find(failed, d.GPU); !found {
			others.Insert(cmp.Or(d.UUID, d.PCI, d.Name))
		}
	}
	return others.Len()
}

// isFenced reports whether DeviceTaintRules already cover all that fails on the node.
func (p *pass) isFenced(v *verdict) bool {
	unrecorded := func(failure gpureport.Failure) bool {
		_, found := gpureport.Find(v.node.fenced[v.rule.Name], failure.GPU)
		return !found
	}
	return v.confinedTo != nil && !slices.ContainsFunc(v.confinedTo, unrecorded) &&
		!slices.ContainsFunc(p.plan.Fences, func(f Fence) bool { return f.Node.Name == v.node.Name })
}

// observeFences follows the recovery of the GPUs that are fenced, or lately were.
func (p *pass) observeFences(v *verdict) {
	fenced := v.node.fenced[v.rule.Name]
	if len(fenced)+len(v.history.fences) == 0 {
		return
	}
	// Under a fault of the whole node, a GPU that is not named has not passed either.
	report := gpureport.Of(v.node.Node)
	checked := v.met || v.onlyProbe && len(report.Failed) > 0 && report.NodeFault == ""
	next := map[gpureport.GPU]recovery{}
	for gpu, r := range v.history.fences {
		if _, still := gpureport.Find(fenced, gpu); still {
			continue
		}
		r.observe(p.Now, false, true)
		if p.Now.Sub(r.recoveredAt) < relapseWindow {
			next[gpu] = r
		}
	}
	for _, failure := range fenced {
		_, fails := gpureport.Find(report.Failed, failure.GPU)
		r := v.history.fences[failure.GPU]
		r.observe(p.Now, true, checked && !fails)
		next[failure.GPU] = r
	}
	v.history.fences = next
}

// fence keeps the fenced GPUs that have yet to recover, and adds those that have newly failed.
func (p *pass) fence(v *verdict) {
	r, n := v.rule, v.node
	if r.Spec.OnGPUFailure != v1alpha1.GPUFailureTaintDevice {
		return
	}
	for _, failure := range n.fenced[r.Name] {
		if !p.hasRecovered(r, v.history.fences[failure.GPU]) {
			n.fence(r, failure)
		}
	}
	for _, failure := range v.confinedTo {
		if _, kept := gpureport.Find(n.wantedFences[r.Name], failure.GPU); !kept {
			n.fence(r, failure)
			n.events = append(n.events, v.event(GPUFenced, "fenced %s: %s", failure.GPU, failure.Reason))
		}
	}
}

// whyNotFencing returns the reason and message of the condition CanFence.
func (p *pass) whyNotFencing(r *rule) problem {
	switch {
	case r.Spec.EnforcementMode != v1alpha1.EnforcementContinuous:
		return problem{v1alpha1.ReasonNotContinuous, "onGPUFailure needs enforcementMode: continuous"}
	case !p.ServesTaintRules:
		return problem{v1alpha1.ReasonRulesNotServed,
			"the cluster does not serve DeviceTaintRules in resource.k8s.io/v1, as Kubernetes does from 1.37, so a failed GPU taints its node"}
	case len(r.fallbacks) == 0:
		return problem{reason: v1alpha1.ReasonAsConfigured}
	}
	const mostNamed = 3
	names := slices.Sorted(maps.Keys(r.fallbacks))
	var causes []string
	for _, name := range names[:min(len(names), mostNamed)] {
		causes = append(causes, fmt.Sprintf("node %s: %s", name, r.fallbacks[name].message))
	}
	if more := len(names) - mostNamed; more > 0 {
		causes = append(causes, fmt.Sprintf("and %d more", more))
	}
	return problem{r.fallbacks[names[0]].reason, "falling back to the node's taint: " + strings.Join(causes, "; ")}
}
