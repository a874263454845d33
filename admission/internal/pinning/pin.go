package pinning

import (
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Pin releases one gated pod onto the node in its stamp.
type Pin struct {
	Pod   *corev1.Pod
	Stamp *v1alpha1.Stamp
	// Admission is recorded on the pod too, since a group of plain pods has no other object.
	Admission string
	// Annotations are added to the pod's.
	Annotations map[string]string
	// Nominate makes the node a hint, so that an autoscaler can move the pod. It must
	// then only go to a node that meets Required.
	Nominate bool
	Required []corev1.NodeSelectorRequirement
}

// IsGated reports whether the pod still waits for gpugate.
func IsGated(pod *corev1.Pod) bool {
	return slices.Contains(pod.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: v1alpha1.SchedulingGate})
}

// StampOf returns the stamp of a pod that gpugate has released, or nil.
func StampOf(pod *corev1.Pod) *v1alpha1.Stamp {
	text, ok := pod.Annotations[v1alpha1.AnnotationStamp]
	if !ok || IsGated(pod) {
		return nil
	}
	var stamp v1alpha1.Stamp
	if err := json.Unmarshal([]byte(text), &stamp); err != nil || stamp.Job == "" || len(stamp.Queues) == 0 {
		return nil
	}
	return &stamp
}

// Patch returns the strategic merge patch that pins, stamps and ungates the pod
// in one write. It names the pod's UID, so it cannot hit a namesake, and not its
// resource version, which other controllers keep changing at this moment.
func (p Pin) Patch() ([]byte, error) {
	stamp, err := json.Marshal(p.Stamp)
	if err != nil {
		return nil, err
	}
	annotations := map[string]string{v1alpha1.AnnotationStamp: string(stamp), v1alpha1.AnnotationAdmission: p.Admission}
	maps.Copy(annotations, p.Annotations)
	spec := map[string]any{"schedulingGates": []map[string]string{{"$patch": "delete", "name": v1alpha1.SchedulingGate}}}
	if !p.Nominate || len(p.Required) > 0 {
		spec["affinity"] = corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: p.narrowedAffinity()}}
	}
	return json.Marshal(map[string]any{
		"metadata": map[string]any{"uid": p.Pod.UID, "labels": map[string]string{v1alpha1.LabelQueue: p.Stamp.Queues[0]}, "annotations": annotations},
		"spec":     spec,
	})
}

// NominationPatch returns the patch of the pod's status that goes before Patch, if Nominate is set.
func (p Pin) NominationPatch() ([]byte, error) {
	return json.Marshal(map[string]any{"metadata": map[string]any{"uid": p.Pod.UID}, "status": map[string]string{"nominatedNodeName": p.Stamp.Node}})
}

// narrowedAffinity adds the node, or what is required of it, to every term, since terms are alternatives and
// the API server lets a gated pod's affinity only be narrowed.
func (p Pin) narrowedAffinity() *corev1.NodeSelector {
	selector := &corev1.NodeSelector{NodeSelectorTerms: make([]corev1.NodeSelectorTerm, 1)}
	if affinity := p.Pod.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		if own := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution; own != nil && len(own.NodeSelectorTerms) > 0 {
			selector = own.DeepCopy()
		}
	}
	for i := range selector.NodeSelectorTerms {
		term := &selector.NodeSelectorTerms[i]
		if p.Nominate {
			term.MatchExpressions = append(term.MatchExpressions, p.Required...)
			continue
		}
		term.MatchFields = append(term.MatchFields, corev1.NodeSelectorRequirement{
			Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{p.Stamp.Node},
		})
	}
	return selector
}
