package accounting

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// ByNode counts the milli-GPUs of a Ticket's pods on each of its nodes. A claim that pods share counts once.
func (c Classes) ByNode(podSets []v1alpha1.PodSetAdmission) map[string]int64 {
	milliGPUs := map[string]int64{}
	var holdings []Holding
	for _, set := range podSets {
		for _, node := range set.Nodes {
			milliGPUs[node.Name] = 0
			holdings = c.AddPods(holdings, Holding{Node: node.Name}, *cmp.Or(node.PerPod, &set.PerPod), node.Pods)
		}
	}
	for _, holding := range holdings {
		milliGPUs[holding.Node] += holding.MilliGPUs
	}
	return milliGPUs
}

// Total is the sum of ByNode.
func (c Classes) Total(podSets []v1alpha1.PodSetAdmission) (milliGPUs int64) {
	for _, onNode := range c.ByNode(podSets) {
		milliGPUs += onNode
	}
	return milliGPUs
}

// OfRequests counts the milli-GPUs among a pod's requests.
func OfRequests(requests corev1.ResourceList) int64 { return inResources(requests) }
