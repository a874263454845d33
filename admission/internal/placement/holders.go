package placement

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// WithoutHolds returns a fork in which nothing is held.
func (v *View) WithoutHolds() *View {
	fork := v.Fork()
	for node := range fork.holds {
		fork.dirty.Insert(node)
	}
	clear(fork.holds)
	return fork
}

// HasHolds reports whether anything has been held in this view.
func (v *View) HasHolds() bool { return len(v.holds) > 0 }

// HoldersOf returns the owners that hold something on the assignments' nodes, in the order of those.
func (v *View) HoldersOf(assignments []Assignment) (owners []types.UID) {
	for _, assignment := range assignments {
		for _, hold := range v.holds[assignment.Node] {
			if !slices.Contains(owners, hold.owner) {
				owners = append(owners, hold.owner)
			}
		}
	}
	return owners
}
