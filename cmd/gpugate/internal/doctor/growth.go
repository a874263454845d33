package doctor

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/autoscalers"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// growthFindings compares each GPUPool with what its autoscaler shows.
func (c *Cluster) growthFindings() []Finding {
	var findings []Finding
	for _, pool := range c.gpuPools() {
		nodes := c.nodesWhere(func(node *corev1.Node, _ nodestate.State) bool { return inPool(pool, node) })
		var found []Finding
		switch set, seen := pool.Spec.Autoscaler, c.autoscalers.Detect(pool.Spec.NodeSelector, nodes); {
		case set != "" && seen != "" && set != seen:
			found = []Finding{{
				Problem: fmt.Sprintf("has spec.autoscaler: %s, but %s grows its nodes. Its placeholders can buy too few nodes, or none.", set, seen),
				Fix:     fmt.Sprintf(`Remove the field: kubectl patch gpupool %s --type=merge --patch='{"spec":{"autoscaler":null}}'.`, pool.Name),
			}}
		case set == v1alpha1.Karpenter || seen == v1alpha1.Karpenter:
			found = c.nodePoolFindings(pool)
		default:
			found = c.nodeGroupFindings(pool, len(nodes))
		}
		for _, finding := range found {
			finding.Problem = "GPUPool " + pool.Name + " " + finding.Problem
			findings = append(findings, finding)
		}
	}
	return findings
}

func (c *Cluster) nodePoolFindings(pool *v1alpha1.GPUPool) []Finding {
	const label = corev1.LabelInstanceTypeStable
	nodePools := c.autoscalers.NodePoolsFor(pool.Spec.NodeSelector)
	if len(nodePools) == 0 {
		return []Finding{{
			Problem: fmt.Sprintf("selects %s, which none of Karpenter's NodePools can give a node. It cannot grow.", labels.Set(pool.Spec.NodeSelector)),
			Fix:     "Select on " + autoscalers.LabelNodePool + ", or on the labels of a NodePool's template.",
		}}
	}
	types := sets.New[string]()
	for _, nodePool := range nodePools {
		types.Insert(nodePool.Values(label)...)
	}
	if types.Len() == 1 || pool.Spec.NodeSelector[label] != "" || pool.Spec.Node != nil && pool.Spec.Node.Labels[label] != "" {
		return nil
	}
	return []Finding{{
		Problem: fmt.Sprintf("does not say which of the instance types of NodePool %s it is. It can buy nodes of the wrong size, or none.", nodePools[0].Name),
		Fix:     "Add " + label + " to spec.nodeSelector, and make one GPUPool for each type.",
	}}
}

func (c *Cluster) nodeGroupFindings(pool *v1alpha1.GPUPool, nodes int) []Finding {
	groups := c.autoscalers.NodeGroups.Of(pool, c.gpuPools())
	most, _ := groups.Sizes()
	// With more nodes than that, the pool has a group of another name too.
	if len(groups) == 0 || pool.Spec.MaxNodes == nil || int(*pool.Spec.MaxNodes) <= most || nodes > most {
		return nil
	}
	return []Finding{{
		Problem: fmt.Sprintf("has a maxNodes of %d, but %s. A gang that is too large buys a part of its nodes, and waits.", *pool.Spec.MaxNodes, groups),
		Fix:     "Make the two agree, or remove maxNodes so that the autoscaler's is used.",
	}}
}

// providerGPULabels make Cluster Autoscaler wait for a node's GPUs to be allocatable. Each has its way out.
var providerGPULabels = map[string]string{
	"cloud.google.com/gke-accelerator": "Give the node pool the label " + gkeDRALabel + "=true.",
	"kubernetes.azure.com/accelerator": "AKS sets that label itself: serve these GPUs with the device plugin, or use node auto-provisioning, which is Karpenter.",
	"k8s.amazonaws.com/accelerator":    "Take that label off the node group.",
	"cluster-api/accelerator":          "Take that label off the node group.",
}

const gkeDRALabel = "cloud.google.com/gke-nvidia-gpu-dra-driver"

// draOnlyFindings finds the nodes that Cluster Autoscaler will never count as ready.
func (c *Cluster) draOnlyFindings() []Finding {
	devices := c.devices()
	var findings []Finding
	for _, label := range slices.Sorted(maps.Keys(providerGPULabels)) {
		nodes := c.nodesWhere(func(node *corev1.Node, _ nodestate.State) bool {
			return node.Labels[label] != "" && node.Labels[gkeDRALabel] != "true" && !autoscalers.IsKarpenters(node) &&
				len(devices[node.Name]["gpu.nvidia.com"]) > 0 && node.Status.Allocatable.Name("nvidia.com/gpu", "").IsZero()
		})
		if len(nodes) > 0 {
			findings = append(findings, Finding{
				Problem: fmt.Sprintf("These nodes have the label %s, and GPUs that only DRA serves: %s. The Cluster Autoscaler never counts them as ready, and stops growing their pool.",
					label, some(names(nodes))),
				Fix: providerGPULabels[label],
			})
		}
	}
	return findings
}

// beforeStartupTimeFlag matches the images of Cluster Autoscaler 1.30 to 1.34.
var beforeStartupTimeFlag = regexp.MustCompile(`cluster-autoscaler[^/:]*:v?1\.3[0-4]\.`)

// flagFindings finds the settings with which an autoscaler does not start, or miscounts.
func (c *Cluster) flagFindings() []Finding {
	var findings []Finding
	for _, deployment := range c.deployments.Items {
		name := "Deployment " + deployment.Namespace + "/" + deployment.Name
		for _, container := range deployment.Spec.Template.Spec.Containers {
			words := commandLine(container)
			if beforeStartupTimeFlag.MatchString(container.Image) && len(flagValues(words, "max-node-startup-time")) > 0 {
				findings = append(findings, Finding{
					Problem: fmt.Sprintf("The Cluster Autoscaler (%s) is given --max-node-startup-time, which is new in 1.35. It does not start.", name),
					Fix:     "Remove the flag.",
				})
			}
			ignores := slices.Contains(flagValues(words, "preference-policy"), "Ignore") ||
				slices.Contains(container.Env, corev1.EnvVar{Name: "PREFERENCE_POLICY", Value: "Ignore"})
			if ignores && strings.Contains(container.Image, "karpenter") {
				findings = append(findings, Finding{
					Problem: fmt.Sprintf("Karpenter (%s) ignores preferences. It counts on nodes that are broken, or busy with pods outside any queue, and buys too few.", name),
					Fix:     "Set its preference policy to Respect.",
				})
			}
		}
	}
	return findings
}
