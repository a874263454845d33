package placement

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// volumeState is what simulated pods have done to volumes. It is immutable.
type volumeState struct {
	// claims are the named claims that they use, with where each can be used from now on. Nil is anywhere.
	claims map[types.NamespacedName]*nodeaffinity.LazyErrorNodeSelector
	// taken are the available volumes that they have been given.
	taken sets.Set[string]
	// gone are the owners whose real pods the view lacks.
	gone sets.Set[types.UID]
}

// volumeBinding is how a pod gets one of its volumes on a node.
type volumeBinding struct {
	key types.NamespacedName
	// volume is set if the claim takes an available one.
	volume string
	nodes  *nodeaffinity.LazyErrorNodeSelector
}

// checkVolumes applies the filters on volumes that no other pod can change.
func (r *resolvedPod) checkVolumes(node *corev1.Node) fitError {
	for _, volume := range r.volumes {
		if !selected(volume.nodes, node) {
			return fitError{cause: volumeElsewhere, subject: volume.name}
		}
	}
	return fitError{}
}

// planVolumes returns how the pod would get its contested volumes on the node, or why it cannot.
func (r *resolvedPod) planVolumes(node *corev1.Node, state volumeState) ([]volumeBinding, fitError) {
	var bindings []volumeBinding
	for _, volume := range r.contested {
		nodes, inUse := state.claims[volume.key]
		switch {
		case volume.onePod && (inUse || r.cluster.storage.isMounted(volume.key, state.gone)):
			return nil, fitError{cause: volumeInUse, subject: volume.name}
		case inUse && !selected(nodes, node):
			return nil, fitError{cause: volumeElsewhere, subject: volume.name}
		case inUse:
			continue
		}
		binding := volumeBinding{key: volume.key}
		isTaken := func(name string) bool {
			r.cluster.allocator.steps++
			return state.taken.Has(name) || slices.ContainsFunc(bindings, func(b volumeBinding) bool { return b.volume == name })
		}
		if claim := volume.unbound; claim != nil {
			switch available := claim.smallestOn(node, isTaken); {
			case available != nil:
				binding.volume = available.name
				binding.nodes = available.nodes
			case !claim.provisioned || !selected(claim.allowed, node):
				return nil, fitError{cause: noVolume, subject: volume.name}
			case claim.oneNode:
				// How far the new volume will reach is unknown, and it may be mounted on one node only.
				binding.nodes = compileNodeSelector(onlyNode(node.Name))
			default:
				binding.nodes = claim.allowed
			}
		}
		bindings = append(bindings, binding)
	}
	return bindings, fitError{}
}

// smallestOn returns the smallest available volume that the node can reach, or nil.
func (claim *unboundClaim) smallestOn(node *corev1.Node, isTaken func(name string) bool) *availableVolume {
	var smallest *availableVolume
	for _, host := range []string{node.Labels[corev1.LabelHostname], ""} {
		volumes := claim.available[host]
		i := slices.IndexFunc(volumes, func(v *availableVolume) bool { return !isTaken(v.name) && selected(v.nodes, node) })
		if i >= 0 && (smallest == nil || compareAvailable(volumes[i], smallest) < 0) {
			smallest = volumes[i]
		}
	}
	return smallest
}

// takeVolumes returns the state once the pod has its volumes on the node. It is unchanged if the pod cannot have them.
func (r *resolvedPod) takeVolumes(node *corev1.Node, state volumeState) volumeState {
	bindings, _ := r.planVolumes(node, state)
	if len(bindings) == 0 {
		return state
	}
	r.cluster.allocator.steps += (len(state.claims) + len(state.taken)) / 32
	next := volumeState{claims: map[types.NamespacedName]*nodeaffinity.LazyErrorNodeSelector{}, taken: state.taken.Clone(), gone: state.gone}
	maps.Copy(next.claims, state.claims)
	for _, binding := range bindings {
		if binding.key != (types.NamespacedName{}) {
			next.claims[binding.key] = binding.nodes
		}
		if binding.volume != "" {
			next.taken.Insert(binding.volume)
		}
	}
	return next
}

// bindsSharedVolume reports whether the pod would be the first to use an unbound claim that other pods may name.
func (r *resolvedPod) bindsSharedVolume(state volumeState) bool {
	return slices.ContainsFunc(r.contested, func(volume *podVolume) bool {
		_, inUse := state.claims[volume.key]
		return volume.unbound != nil && volume.key != types.NamespacedName{} && !inUse
	})
}
