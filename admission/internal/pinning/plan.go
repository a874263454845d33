// Package pinning makes a plan hold: it records the plan, matches a job's pods
// to it, and pins each pod to its node.
package pinning

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// StoredAssignment is one pod's place in a plan. It outlives the pod, for its replacement.
type StoredAssignment struct {
	PodSet, Node string
	Usage        v1alpha1.Usage
}

// StoredAssignments expands the form that a Ticket stores.
func StoredAssignments(podSets []v1alpha1.PodSetAdmission) []StoredAssignment {
	var seats []StoredAssignment
	for _, set := range podSets {
		for _, node := range set.Nodes {
			seat := StoredAssignment{PodSet: set.Name, Node: node.Name, Usage: set.PerPod}
			if node.PerPod != nil {
				seat.Usage = *node.PerPod
			}
			for range node.Pods {
				seats = append(seats, seat)
			}
		}
	}
	return seats
}

// PodSets is the reverse of StoredAssignments. It sorts by pod set and node.
func PodSets(seats []StoredAssignment) []v1alpha1.PodSetAdmission {
	seats = slices.Clone(seats)
	slices.SortStableFunc(seats, func(a, b StoredAssignment) int {
		return cmp.Or(cmp.Compare(a.PodSet, b.PodSet), cmp.Compare(a.Node, b.Node))
	})

	var podSets []v1alpha1.PodSetAdmission
	for i, seat := range seats {
		firstOfSet := i == 0 || seats[i-1].PodSet != seat.PodSet
		if firstOfSet {
			podSets = append(podSets, v1alpha1.PodSetAdmission{Name: seat.PodSet, PerPod: seat.Usage})
		}
		set := &podSets[len(podSets)-1]
		if !firstOfSet && seats[i-1].Node == seat.Node && SameUsage(seats[i-1].Usage, seat.Usage) {
			set.Nodes[len(set.Nodes)-1].Pods++
			continue
		}
		node := v1alpha1.NodeAssignment{Name: seat.Node, Pods: 1}
		if !firstOfSet && !SameUsage(set.PerPod, seat.Usage) {
			node.PerPod = &seat.Usage
		}
		set.Nodes = append(set.Nodes, node)
	}
	return podSets
}

// SameUsage compares by value, whatever the quantities' formats.
func SameUsage(a, b v1alpha1.Usage) bool { return equality.Semantic.DeepEqual(a, b) }
