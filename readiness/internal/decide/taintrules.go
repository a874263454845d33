package decide

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/gpureport"
)

// Fence is a DeviceTaintRule on one device of gpureport.Driver.
type Fence struct {
	Name string
	// Node owns the rule, so that it goes with the node even if no controller runs.
	Node         *corev1.Node
	Pool, Device string
	// Value is that of the taint.
	Value string
}

func newFence(n *corev1.Node, pool, device, reason string) Fence {
	sum := sha256.Sum256([]byte(string(n.UID) + "/" + pool))
	fence := Fence{Name: fmt.Sprintf("gpugate-%x-%s", sum[:8], device), Node: n, Pool: pool, Device: device}
	// The reason comes from the node, and a bad one must not cost the fence.
	if len(validation.IsValidLabelValue(reason)) == 0 {
		fence.Value = reason
	}
	return fence
}

// Spec returns what the rule should say.
func (f Fence) Spec() resourcev1.DeviceTaintRuleSpec {
	return resourcev1.DeviceTaintRuleSpec{
		DeviceSelector: &resourcev1.DeviceTaintSelector{Driver: new(gpureport.Driver), Pool: &f.Pool, Device: &f.Device},
		Taint:          resourcev1.DeviceTaint{Key: v1alpha1.DeviceTaintUnhealthy, Value: f.Value, Effect: resourcev1.DeviceTaintEffectNoSchedule},
	}
}

func (f Fence) isMetBy(rule *resourcev1.DeviceTaintRule) bool {
	spec := rule.Spec
	spec.Taint.TimeAdded = nil
	return equality.Semantic.DeepEqual(spec, f.Spec())
}

// syncTaintRules makes the DeviceTaintRules follow from each node's record of
// fenced GPUs and from its slices. The record is written first, as it is guarded
// by the node's resource version, and so keeps to maxUnhealthy like a taint.
func (p *pass) syncTaintRules() {
	if !p.ServesTaintRules {
		return
	}
	unwanted := map[string]*resourcev1.DeviceTaintRule{}
	for i := range p.TaintRules {
		unwanted[p.TaintRules[i].Name] = &p.TaintRules[i]
	}
	for i := range p.Nodes {
		n := &p.Nodes[i]
		fenced := gpureport.Fenced(n)
		if len(fenced) == 0 {
			continue
		}
		if len(p.nvidiaDevices(n.Name)) == 0 {
			// The slices will most likely come back with the same names, which must not be open for a moment.
			maps.DeleteFunc(unwanted, func(_ string, rule *resourcev1.DeviceTaintRule) bool { return isOwnedBy(rule, n) })
		}
		for _, fence := range p.fencesOn(n, fenced) {
			if rule := unwanted[fence.Name]; rule == nil || !fence.isMetBy(rule) {
				p.plan.Fences = append(p.plan.Fences, fence)
			}
			delete(unwanted, fence.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(unwanted)) {
		if unwanted[name].DeletionTimestamp == nil {
			p.plan.Unfences = append(p.plan.Unfences, unwanted[name])
		}
	}
}

// fencesOn returns a Fence for each device that is one of the GPUs or a part of one.
func (p *pass) fencesOn(n *corev1.Node, gpus []gpureport.Failure) []Fence {
	var fences []Fence
	for _, pool := range p.pools[n.Name] {
		for _, d := range pool.devices() {
			if failure, found := gpureport.Find(gpus, d.GPU); found && pool.driver == gpureport.Driver {
				fences = append(fences, newFence(n, pool.name, d.Name, failure.Reason))
			}
		}
	}
	return fences
}

func isOwnedBy(rule *resourcev1.DeviceTaintRule, n *corev1.Node) bool {
	return slices.ContainsFunc(rule.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == n.UID })
}
