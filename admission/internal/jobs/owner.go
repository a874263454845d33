package jobs

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// OwnerOf says which job and pod set a pod would belong to if that job is
// queued. It returns nothing for a pod that cannot belong to any. A pod's author
// can name any job here, so the caller must check that their namespaces match.
func OwnerOf(pod *corev1.Pod) (job types.UID, podSet string) {
	if uid := pod.Annotations[v1alpha1.AnnotationOwner]; uid != "" {
		return types.UID(uid), pod.Annotations[v1alpha1.AnnotationPodSet]
	}
	if parent := metav1.GetControllerOfNoCopy(pod); parent != nil && parent.Kind == BatchJob.Kind && parent.APIVersion == "batch/v1" {
		return parent.UID, MainPodSet
	}
	if pinning.IsGated(pod) {
		return plainOwner(pod)
	}
	// Only the stamp tells a released plain pod from the orphan of a Job.
	if stamp := pinning.StampOf(pod); stamp != nil {
		return stamp.Job, stamp.PodSet
	}
	return "", ""
}

// PodSetOf returns the only pod set whose labels the pod has, or nothing. It is for a pod
// that the job controls, and whose template has lost the annotations that OwnerOf reads.
func (j *Job) PodSetOf(pod *corev1.Pod) (name string) {
	for _, set := range j.PodSets {
		if len(set.Labels) == 0 || !labels.ValidatedSetSelector(set.Labels).Matches(labels.Set(pod.Labels)) {
			continue
		}
		if name != "" {
			return ""
		}
		name = set.Name
	}
	return name
}

// plainOwner is OwnerOf for a pod that no job controls.
func plainOwner(pod *corev1.Pod) (job types.UID, podSet string) {
	group := membershipOf(pod)
	stamp := pinning.StampOf(pod)
	if group.name == "" || stamp != nil && stamp.Job == pod.UID {
		return pod.UID, MainPodSet
	}
	if stamp != nil {
		group.podSet = stamp.PodSet
	}
	// A group is no object, so its UID is made from its name.
	return types.UID(digest(pod.Namespace, []byte(group.key))), group.podSet
}
