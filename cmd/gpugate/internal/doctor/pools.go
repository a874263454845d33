package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/gpureport"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// bootedLabels begin the labels that daemons add to a node, and that an
// autoscaler's template therefore lacks.
var bootedLabels = []string{"feature.node.kubernetes.io/", "nvidia.com/gpu.product", "nvidia.com/gpu.count", "nvidia.com/gpu.memory", "nvidia.com/cuda.", "nvidia.com/mig.config.state"}

func inPool(pool *v1alpha1.GPUPool, node *corev1.Node) bool {
	return labels.SelectorFromValidatedSet(pool.Spec.NodeSelector).Matches(labels.Set(node.Labels))
}

func checkPools(c *Cluster, _ time.Time) []Finding {
	devices := c.devices()
	poolless := names(c.nodesWhere(func(node *corev1.Node, _ nodestate.State) bool {
		return hasGPUs(node, devices[node.Name]) && !slices.ContainsFunc(c.pools.Items, func(pool v1alpha1.GPUPool) bool { return inPool(&pool, node) })
	}))
	var findings []Finding
	for i := range c.pools.Items {
		pool := &c.pools.Items[i]
		found := slices.Concat(c.selectorFindings(pool, poolless), c.overlapFindings(pool, c.pools.Items[i+1:]), c.shapeFindings(pool, devices))
		for _, finding := range found {
			finding.Problem = "GPUPool " + pool.Name + " " + finding.Problem
			findings = append(findings, finding)
		}
	}
	return findings
}

func (c *Cluster) selectorFindings(pool *v1alpha1.GPUPool, poolless []string) []Finding {
	var findings []Finding
	for _, key := range slices.Sorted(maps.Keys(pool.Spec.NodeSelector)) {
		if slices.ContainsFunc(bootedLabels, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
			findings = append(findings, Finding{
				Problem: fmt.Sprintf("selects on %s, which a node gets only after it has booted. The autoscaler will not grow the pool from zero.", key),
				Fix:     "Select on a label of the node pool's template, and move this one to spec.node.labels.",
			})
		}
	}
	// A learned shape shows that the selector has matched before.
	if pool.Status.Node != nil || slices.ContainsFunc(c.nodes.Items, func(node corev1.Node) bool { return inPool(pool, &node) }) {
		return findings
	}
	selector := labels.Set(pool.Spec.NodeSelector).String()
	switch {
	case len(poolless) > 0:
		findings = append(findings, Finding{
			Problem: fmt.Sprintf("selects %s, which no node has, while these GPU nodes are in no pool: %s.", selector, some(poolless)),
			Fix:     "If they are its nodes, correct spec.nodeSelector. If it is another pool, now at zero, give them a GPUPool of their own.",
		})
	case pool.Spec.Node == nil && len(c.autoscalers.NodePoolsFor(pool.Spec.NodeSelector)) == 0:
		findings = append(findings, Finding{
			Problem: fmt.Sprintf("selects %s, which no node has, and its shape is not known. It cannot grow from zero.", selector),
			Fix:     "Declare spec.node, or start one node so that the shape is learned.",
		})
	}
	return findings
}

func (c *Cluster) overlapFindings(pool *v1alpha1.GPUPool, others []v1alpha1.GPUPool) []Finding {
	var findings []Finding
	for _, other := range others {
		shared := c.nodesWhere(func(node *corev1.Node, _ nodestate.State) bool { return inPool(pool, node) && inPool(&other, node) })
		if len(shared) > 0 {
			findings = append(findings, Finding{
				Problem: fmt.Sprintf("and GPUPool %s both select %s, so their sizes are miscounted.", other.Name, some(names(shared))),
				Fix:     "Give each pool a selector that only its own nodes match.",
			})
		}
	}
	return findings
}

func (c *Cluster) shapeFindings(pool *v1alpha1.GPUPool, devices map[string]map[string][]resourcev1.Device) []Finding {
	if known := meta.FindStatusCondition(pool.Status.Conditions, v1alpha1.ConditionShapeKnown); known != nil && known.Reason == v1alpha1.ReasonMixedShapes {
		return []Finding{{Problem: "has nodes of several shapes: " + known.Message, Fix: "Make one GPUPool for each instance type."}}
	}
	if pool.Spec.Node == nil {
		return nil
	}
	var unlike, first []string
	for _, node := range c.nodesWhere(func(node *corev1.Node, state nodestate.State) bool {
		return state == nodestate.Usable && inPool(pool, node) && len(gpureport.Fenced(node)) == 0
	}) {
		shape := pool.Spec.Node
		if found := slices.Concat(nodeDifferences(shape, node), deviceDifferences(shape, devices[node.Name])); len(found) > 0 {
			unlike = append(unlike, node.Name)
			if first == nil {
				first = found
			}
		}
	}
	if len(unlike) == 0 {
		return nil
	}
	return []Finding{{
		Problem: fmt.Sprintf("declares a shape that these nodes do not have: %s. On %s, %s. Jobs will buy the wrong number of nodes, or nodes that they cannot use.",
			some(unlike), unlike[0], strings.Join(first, "; ")),
		Fix: "Correct spec.node, or remove it so that the shape is learned. If the nodes are of another pool, narrow spec.nodeSelector.",
	}}
}

func nodeDifferences(shape *v1alpha1.NodeShape, node *corev1.Node) []string {
	var found []string
	for _, key := range slices.Sorted(maps.Keys(shape.Labels)) {
		if node.Labels[key] != shape.Labels[key] {
			found = append(found, fmt.Sprintf("label %s is %s, not %s", key, cmp.Or(node.Labels[key], "missing"), shape.Labels[key]))
		}
	}
	for _, taint := range node.Spec.Taints {
		// Kubernetes' own taints, such as a cordon, come and go.
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !strings.Contains(taint.Key, "kubernetes.io/") && !hasTaint(shape.Taints, taint) {
			found = append(found, fmt.Sprintf("taint %s is not declared", taint.ToString()))
		}
	}
	for _, taint := range shape.Taints {
		if !hasTaint(node.Spec.Taints, taint) {
			found = append(found, fmt.Sprintf("taint %s is missing", taint.ToString()))
		}
	}
	resources := corev1.ResourceList{}
	for name := range node.Status.Allocatable {
		if strings.HasPrefix(string(name), "nvidia.com/") {
			resources[name] = resource.Quantity{}
		}
	}
	maps.Copy(resources, shape.Allocatable)
	for _, name := range slices.Sorted(maps.Keys(resources)) {
		actual, declared := node.Status.Allocatable[name], resources[name]
		if extended := strings.Contains(string(name), "/"); extended && !actual.Equal(declared) || !about(actual, declared) {
			found = append(found, fmt.Sprintf("allocatable %s is %s, not %s", name, &actual, &declared))
		}
	}
	return found
}

func hasTaint(taints []corev1.Taint, taint corev1.Taint) bool {
	return slices.ContainsFunc(taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) && t.Value == taint.Value })
}

// about allows for rounding a declared amount: down by a tenth, or up by very little.
func about(actual, declared resource.Quantity) bool {
	have, said := actual.AsApproximateFloat64(), declared.AsApproximateFloat64()
	return have*0.9 <= said && said <= have*1.02
}

func deviceDifferences(shape *v1alpha1.NodeShape, devices map[string][]resourcev1.Device) []string {
	var found []string
	declared := map[string]int{"gpu.nvidia.com": 0}
	for _, group := range shape.Devices {
		declared[group.Driver] += int(group.Count)
	}
	for _, driver := range slices.Sorted(maps.Keys(declared)) {
		if len(devices[driver]) != declared[driver] {
			found = append(found, fmt.Sprintf("%s publishes %d devices, not %d", driver, len(devices[driver]), declared[driver]))
		}
	}
	if len(found) > 0 {
		return found
	}
	for _, group := range shape.Devices {
		alike, unlike := 0, ""
		for _, device := range devices[group.Driver] {
			if difference := deviceDifference(group, device); difference == "" {
				alike++
			} else {
				unlike = difference
			}
		}
		if alike < int(group.Count) {
			found = append(found, unlike)
		}
	}
	return found
}

func deviceDifference(group v1alpha1.DeviceGroup, device resourcev1.Device) string {
	for _, name := range slices.Sorted(maps.Keys(group.Attributes)) {
		want, got := group.Attributes[name], qualified(device.Attributes, group.Driver, name)
		declared, actual := attributeText(want), attributeText(v1alpha1.DeviceAttribute{Int: got.IntValue, Bool: got.BoolValue, String: got.StringValue, Version: got.VersionValue})
		if actual != declared {
			return fmt.Sprintf("attribute %s of device %s is %s, not %s", name, device.Name, actual, declared)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(group.Capacity)) {
		if declared, actual := group.Capacity[name].Value, qualified(device.Capacity, group.Driver, name).Value; !about(actual, declared) {
			return fmt.Sprintf("capacity %s of device %s is %s, not %s", name, device.Name, &actual, &declared)
		}
	}
	return ""
}

// qualified looks up a name, which means the same with and without the driver's domain.
func qualified[T any](values map[resourcev1.QualifiedName]T, driver string, name resourcev1.QualifiedName) T {
	short := resourcev1.QualifiedName(strings.TrimPrefix(string(name), driver+"/"))
	if value, ok := values[short]; ok {
		return value
	}
	return values[resourcev1.QualifiedName(driver)+"/"+short]
}

func attributeText(attribute v1alpha1.DeviceAttribute) string {
	switch {
	case attribute.Int != nil:
		return fmt.Sprint(*attribute.Int)
	case attribute.Bool != nil:
		return fmt.Sprint(*attribute.Bool)
	case attribute.String != nil:
		return fmt.Sprintf("%q", *attribute.String)
	default:
		return ptr.Deref(attribute.Version, "missing")
	}
}
