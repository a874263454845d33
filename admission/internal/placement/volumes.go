package placement

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"
)

// podVolume is one of a pod's PersistentVolumeClaims, resolved.
type podVolume struct {
	// name is the claim's, or the ephemeral volume's.
	name string
	// key is zero if each pod gets a claim of its own.
	key types.NamespacedName
	// selector and nodes say where the claim can be used, whatever other pods do. Nil is anywhere.
	selector *corev1.NodeSelector
	nodes    *nodeaffinity.LazyErrorNodeSelector
	// onePod is true for a named claim with ReadWriteOncePod.
	onePod bool
	// unbound is set if the claim's volume depends on the node of its first pod.
	unbound *unboundClaim
}

// unboundClaim is the ways in which a claim can get a volume.
type unboundClaim struct {
	size int64
	// available are the volumes that match, smallest first, by the host that they are on, or else by "".
	available map[string][]*availableVolume
	// provisioned is true if the class makes volumes, which it does for the nodes that are allowed.
	provisioned bool
	allowed     *nodeaffinity.LazyErrorNodeSelector
	// oneNode is true if no access mode lets several nodes mount the volume.
	oneNode bool
}

type availableVolume struct {
	name  string
	size  int64
	nodes *nodeaffinity.LazyErrorNodeSelector
}

func compareAvailable(a, b *availableVolume) int {
	return cmp.Or(cmp.Compare(a.size, b.size), cmp.Compare(a.name, b.name))
}

func (s *storage) resolveVolumes(resolved *resolvedPod) error {
	pod := resolved.pod.object
	var errs []error
	for i := range pod.Spec.Volumes {
		claim, exists := s.claimOf(pod, &pod.Spec.Volumes[i])
		if claim == nil || exists && slices.ContainsFunc(resolved.volumes, func(v *podVolume) bool { return v.key == keyOf(claim) }) {
			continue
		}
		volume := &podVolume{name: claim.Name}
		what := "ephemeral volume"
		if exists {
			what = "PersistentVolumeClaim"
			volume.key = keyOf(claim)
			volume.onePod = slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod)
		} else if pod.Spec.Volumes[i].Ephemeral == nil {
			errs = append(errs, fmt.Errorf("PersistentVolumeClaim %q does not exist in namespace %q", claim.Name, pod.Namespace))
			continue
		}
		if err := s.resolveVolume(volume, claim); err != nil {
			errs = append(errs, fmt.Errorf("%s %q %w", what, claim.Name, err))
			continue
		}
		if volume.selector != nil {
			volume.nodes = compileNodeSelector(volume.selector)
			resolved.needs.NodeSelectors = append(resolved.needs.NodeSelectors, volume.selector)
		}
		resolved.volumes = append(resolved.volumes, volume)
		if volume.onePod || volume.unbound != nil {
			resolved.contested = append(resolved.contested, volume)
		}
	}
	// As in kube-scheduler, the smallest claim chooses first.
	size := func(v *podVolume) int64 { return ptr.Deref(v.unbound, unboundClaim{}).size }
	slices.SortStableFunc(resolved.contested, func(a, b *podVolume) int { return cmp.Compare(size(a), size(b)) })
	return errors.Join(errs...)
}

// resolveVolume fills in where the claim can be used. Its error continues a sentence about the claim.
func (s *storage) resolveVolume(volume *podVolume, claim *corev1.PersistentVolumeClaim) error {
	switch bound := s.volumes[claim.Spec.VolumeName]; {
	case claim.DeletionTimestamp != nil:
		return errors.New("is being deleted")
	case claim.Spec.VolumeName != "" && bound == nil:
		return fmt.Errorf("is bound to PersistentVolume %q, which does not exist", claim.Spec.VolumeName)
	case claim.Status.Phase == corev1.ClaimLost:
		return errors.New("has lost its volume")
	case bound != nil:
		volume.selector = requiredNodes(bound)
		return nil
	case len(claim.Spec.AccessModes) == 0:
		// No real claim lacks them, but one in an older snapshot has nothing to be judged by.
		return nil
	case !inRange(claim.Spec.Resources.Requests.Storage()):
		return errors.New("asks for a size that is out of range")
	}
	return s.resolveUnbound(volume, s.withDefaultClass(claim))
}

func (s *storage) resolveUnbound(volume *podVolume, claim *corev1.PersistentVolumeClaim) error {
	className := volumehelper.GetPersistentVolumeClaimClass(claim)
	class := s.classes[className]
	available, reserved, err := s.availableFor(claim)
	isNamed := volume.key != types.NamespacedName{}
	switch {
	case err != nil:
		return fmt.Errorf("has a bad selector: %w", err)
	case class == nil && className != "" && len(available) == 0 && reserved == nil:
		return fmt.Errorf("needs StorageClass %q, which does not exist", className)
	case isNamed && (class == nil || ptr.Deref(class.VolumeBindingMode, "") != storagev1.VolumeBindingWaitForFirstConsumer):
		return errors.New("is not bound yet, and must be before a pod can be scheduled")
	case reserved != nil:
		volume.selector = requiredNodes(reserved)
		return nil
	}
	unbound := &unboundClaim{
		size: claim.Spec.Resources.Requests.Storage().Value(), available: available,
		oneNode: !slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany) && !slices.Contains(claim.Spec.AccessModes, corev1.ReadOnlyMany),
	}
	var allowed *corev1.NodeSelector
	if class != nil && class.Provisioner != "" && class.Provisioner != volumehelper.NotSupportedProvisioner {
		allowed = allowedNodes(class)
		unbound.provisioned = true
		unbound.allowed = compileNodeSelector(allowed)
	}
	switch node := claim.Annotations[volumehelper.AnnSelectedNode]; {
	case node != "" && unbound.oneNode:
		volume.selector = onlyNode(node)
	case node != "":
		volume.selector = allowed
	case len(available) > 0 || !unbound.provisioned:
		volume.unbound = unbound
	case isNamed && unbound.oneNode:
		volume.selector = allowed
		volume.unbound = unbound
	default:
		volume.selector = allowed
	}
	return nil
}

// availableFor returns the volumes that could be bound to the claim, and the one that is reserved for it, if any.
func (s *storage) availableFor(claim *corev1.PersistentVolumeClaim) (available map[string][]*availableVolume, reserved *corev1.PersistentVolume, err error) {
	if _, err := metav1.LabelSelectorAsSelector(claim.Spec.Selector); err != nil {
		return nil, nil, err
	}
	*s.steps += len(s.volumes) / 4
	available = map[string][]*availableVolume{}
	for _, volume := range s.volumes {
		size := volume.Spec.Capacity.Storage()
		if !inRange(size) || !volumehelper.CheckAccessModes(claim, volume) {
			continue
		}
		// With no node, this checks all but the access modes and the node affinity.
		switch match, _ := volumehelper.FindMatchingVolume(claim, []*corev1.PersistentVolume{volume}, nil, nil, false, true); {
		case match == nil:
		case volume.Spec.ClaimRef == nil:
			entry := &availableVolume{name: volume.Name, size: size.Value(), nodes: compileNodeSelector(requiredNodes(volume))}
			host := hostOf(requiredNodes(volume))
			available[host] = append(available[host], entry)
		case reserved == nil || volume.Name < reserved.Name:
			reserved = volume
		}
	}
	for _, volumes := range available {
		slices.SortFunc(volumes, compareAvailable)
	}
	return available, reserved, nil
}

func requiredNodes(volume *corev1.PersistentVolume) *corev1.NodeSelector {
	if volume.Spec.NodeAffinity == nil {
		return nil
	}
	return volume.Spec.NodeAffinity.Required
}

// hostOf returns the only hostname that the selector can match, as that of a local volume does, or "".
func hostOf(selector *corev1.NodeSelector) string {
	if selector == nil || len(selector.NodeSelectorTerms) != 1 {
		return ""
	}
	for _, requirement := range selector.NodeSelectorTerms[0].MatchExpressions {
		if requirement.Key == corev1.LabelHostname && requirement.Operator == corev1.NodeSelectorOpIn && len(requirement.Values) == 1 {
			return requirement.Values[0]
		}
	}
	return ""
}

// allowedNodes puts the class's allowedTopologies as a node selector, which is nil if it has none.
func allowedNodes(class *storagev1.StorageClass) *corev1.NodeSelector {
	if len(class.AllowedTopologies) == 0 {
		return nil
	}
	selector := &corev1.NodeSelector{}
	for _, topology := range class.AllowedTopologies {
		var term corev1.NodeSelectorTerm
		for _, label := range topology.MatchLabelExpressions {
			term.MatchExpressions = append(term.MatchExpressions,
				corev1.NodeSelectorRequirement{Key: label.Key, Operator: corev1.NodeSelectorOpIn, Values: label.Values})
		}
		selector.NodeSelectorTerms = append(selector.NodeSelectorTerms, term)
	}
	return selector
}

func onlyNode(name string) *corev1.NodeSelector {
	return &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{
		{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{name}},
	}}}}
}
