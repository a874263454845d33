package placement

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	volumehelper "k8s.io/component-helpers/storage/volume"
)

const (
	annotationDefaultClass     = "storageclass.kubernetes.io/is-default-class"
	annotationBetaDefaultClass = "storageclass.beta.kubernetes.io/is-default-class"
)

// storage is the Cluster's volumes, their claims and classes, and the pods that mount them.
type storage struct {
	volumes map[string]*corev1.PersistentVolume
	claims  map[types.NamespacedName]*corev1.PersistentVolumeClaim
	classes map[string]*storagev1.StorageClass
	// users are the bound pods that mount a claim.
	users map[types.NamespacedName]sets.Set[*podEntry]
	// version counts the changes of volumes and classes, which any unbound claim depends on.
	version uint64
	// steps is the allocator's count of work done, which a search of the volumes adds to.
	steps *int
}

func newStorage(steps *int) *storage {
	return &storage{
		steps:   steps,
		volumes: map[string]*corev1.PersistentVolume{},
		claims:  map[types.NamespacedName]*corev1.PersistentVolumeClaim{},
		classes: map[string]*storagev1.StorageClass{},
		users:   map[types.NamespacedName]sets.Set[*podEntry]{},
	}
}

func (c *Cluster) touchStorage() {
	c.storage.version++
	c.touchReferences()
}

func readOfVolume(volume *corev1.PersistentVolume) any {
	spec := strippedVolumeSpec(&volume.Spec)
	return []any{
		encode(spec.DeepCopy()), volume.Labels, volumehelper.GetPersistentVolumeClass(volume),
		volume.Status.Phase == corev1.VolumeAvailable, volume.DeletionTimestamp != nil,
	}
}

func readOfVolumeClaim(claim *corev1.PersistentVolumeClaim) any {
	spec := strippedVolumeClaimSpec(&claim.Spec)
	return []any{
		encode(spec.DeepCopy()), claim.UID, claim.OwnerReferences, volumehelper.GetPersistentVolumeClaimClass(claim),
		claim.Annotations[volumehelper.AnnSelectedNode], claim.Status.Phase == corev1.ClaimLost, claim.DeletionTimestamp != nil,
	}
}

func readOfStorageClass(class *storagev1.StorageClass) any {
	return []any{class.Provisioner, class.VolumeBindingMode, class.AllowedTopologies, isDefaultClass(class), class.CreationTimestamp}
}

func isDefaultClass(class *storagev1.StorageClass) bool {
	return class.Annotations[annotationDefaultClass] == "true" || class.Annotations[annotationBetaDefaultClass] == "true"
}

// withDefaultClass gives a claim that names no class the one that Kubernetes will: the newest default, then the first by name.
func (s *storage) withDefaultClass(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	defaults := slices.DeleteFunc(slices.Collect(maps.Values(s.classes)), func(class *storagev1.StorageClass) bool { return !isDefaultClass(class) })
	if volumehelper.PersistentVolumeClaimHasClass(claim) || len(defaults) == 0 {
		return claim
	}
	class := slices.MinFunc(defaults, func(a, b *storagev1.StorageClass) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	defaulted := *claim
	defaulted.Spec.StorageClassName = &class.Name
	return &defaulted
}

// claimOf returns the claim behind a pod's volume and whether it exists, or nil for another kind of volume.
// That of an ephemeral volume exists only for a real pod, and is otherwise made from the template.
func (s *storage) claimOf(pod *corev1.Pod, volume *corev1.Volume) (claim *corev1.PersistentVolumeClaim, exists bool) {
	switch {
	case volume.PersistentVolumeClaim != nil:
		name := volume.PersistentVolumeClaim.ClaimName
		if claim := s.claims[types.NamespacedName{Namespace: pod.Namespace, Name: name}]; claim != nil {
			return claim, true
		}
		return &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}}, false
	case volume.Ephemeral != nil && volume.Ephemeral.VolumeClaimTemplate != nil:
		claim := s.claims[types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name + "-" + volume.Name}]
		if claim != nil && metav1.IsControlledBy(claim, pod) {
			return claim, true
		}
		template := volume.Ephemeral.VolumeClaimTemplate
		return &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: volume.Name, Annotations: template.Annotations}, Spec: template.Spec}, false
	}
	return nil, false
}

// appendSources adds the objects that the pod's volumes resolve from.
func (s *storage) appendSources(sources []any, pod *corev1.Pod) []any {
	for i := range pod.Spec.Volumes {
		switch claim, exists := s.claimOf(pod, &pod.Spec.Volumes[i]); {
		case claim == nil:
		case !exists:
			sources = append(sources, s.version)
		case claim.Spec.VolumeName == "":
			sources = append(sources, claim, s.version)
		default:
			sources = append(sources, claim, s.volumes[claim.Spec.VolumeName])
		}
	}
	return sources
}

func volumeClaimsOf(pod *corev1.Pod) []types.NamespacedName {
	var keys []types.NamespacedName
	for i := range pod.Spec.Volumes {
		if source := pod.Spec.Volumes[i].PersistentVolumeClaim; source != nil {
			keys = append(keys, types.NamespacedName{Namespace: pod.Namespace, Name: source.ClaimName})
		}
	}
	return keys
}

func (s *storage) addUser(pod *podEntry) {
	for _, key := range pod.volumeClaims {
		if s.users[key] == nil {
			s.users[key] = sets.New[*podEntry]()
		}
		s.users[key].Insert(pod)
	}
}

func (s *storage) deleteUser(pod *podEntry) {
	for _, key := range pod.volumeClaims {
		delete(s.users[key], pod)
		if len(s.users[key]) == 0 {
			delete(s.users, key)
		}
	}
}

// isMounted reports whether a bound pod mounts the claim, other than those of the owners that are gone.
func (s *storage) isMounted(key types.NamespacedName, gone sets.Set[types.UID]) bool {
	for pod := range s.users[key] {
		if !gone.Has(pod.owner) {
			return true
		}
	}
	return false
}
