package gpureport

import (
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// FencedByRule returns the GPUs that each ReadinessRule has fenced on the node.
func FencedByRule(node *corev1.Node) map[string][]Failure {
	var byRule map[string][]Failure
	annotation := node.Annotations[v1alpha1.AnnotationFencedGPUs]
	if annotation == "" || json.Unmarshal([]byte(annotation), &byRule) != nil {
		return nil
	}
	return byRule
}

// Fenced returns the node's GPUs that are out of service. Unlike Failed it heeds
// maxUnhealthy, dryRun and ignore-health, and it lasts through recoverAfter.
func Fenced(node *corev1.Node) []Failure {
	byRule := FencedByRule(node)
	var fenced []Failure
	for _, rule := range slices.Sorted(maps.Keys(byRule)) {
		for _, failure := range byRule[rule] {
			if _, listed := Find(fenced, failure.GPU); !listed {
				fenced = append(fenced, failure)
			}
		}
	}
	return fenced
}
