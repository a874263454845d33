package jobs

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Gate edits the custom resource that job was read from, so that each of its
// pods starts gated and names its job and pod set.
func (r *Reader) Gate(obj *unstructured.Unstructured, job *Job) error {
	kind := r.find(obj.GetAPIVersion(), obj.GetKind())
	if kind.Child != nil {
		return kind.patchChild(obj, job)
	}
	sites, err := kind.sites(obj)
	if err != nil {
		return err
	}
	for _, site := range sites {
		if err := mark(site.template, job, site.name); err != nil {
			return fmt.Errorf("gating pod set %q: %w", site.name, err)
		}
	}
	return nil
}

// SwitchOn edits a custom resource so that it runs under that admission.
func (k *Kind) SwitchOn(obj *unstructured.Unstructured, admissionID string) error {
	return errors.Join(
		annotate(obj.Object, v1alpha1.AnnotationAdmission, admissionID),
		unstructured.SetNestedField(obj.Object, false, k.SuspendPath()...),
	)
}

// SuspendPath returns the fields that lead to the job's switch.
func (k *Kind) SuspendPath() []string {
	if k.GroupVersionKind() == BatchJob {
		return path("spec.suspend")
	}
	return path(k.Suspend)
}

// mark adds the gate, and what OwnerOf reads, to a pod template.
func mark(template map[string]any, job *Job, podSet string) error {
	gates, _ := lookUp(template, "spec.schedulingGates").([]any)
	gates = upsert(gates, map[string]any{"name": v1alpha1.SchedulingGate}, "name")
	return errors.Join(
		annotate(template, v1alpha1.AnnotationOwner, string(job.Ref.UID)),
		annotate(template, v1alpha1.AnnotationPodSet, podSet),
		unstructured.SetNestedSlice(template, gates, "spec", "schedulingGates"),
	)
}

func isMarked(template *corev1.PodTemplateSpec, job *Job, podSet string) bool {
	return template.Annotations[v1alpha1.AnnotationOwner] == string(job.Ref.UID) &&
		template.Annotations[v1alpha1.AnnotationPodSet] == podSet
}

func annotate(obj map[string]any, key, value string) error {
	// A schema that preserves unknown fields also preserves nulls.
	if lookUp(obj, "metadata") == nil {
		delete(obj, "metadata")
	} else if lookUp(obj, "metadata.annotations") == nil {
		unstructured.RemoveNestedField(obj, "metadata", "annotations")
	}
	return unstructured.SetNestedField(obj, value, "metadata", "annotations", key)
}

// upsert puts the entry in a list, in the place of one with the same key.
func upsert(list []any, entry any, key string) []any {
	i := slices.IndexFunc(list, func(other any) bool { return reflect.DeepEqual(lookUp(other, key), lookUp(entry, key)) })
	if i < 0 {
		return append(list, entry)
	}
	list[i] = entry
	return list
}

// patchChild asks the job's controller to mark the templates of its child.
func (k *compiledKind) patchChild(obj *unstructured.Unstructured, job *Job) error {
	var templates []any
	for _, set := range job.PodSets {
		template := map[string]any{}
		if err := mark(template, job, set.Name); err != nil {
			return err
		}
		templates = append(templates, map[string]any{"name": set.Name, "template": template})
	}
	s := newScope(obj.Object)
	s.variables["templates"] = templates
	patch := evaluateJSON(s, k.childPatch)
	if s.err != nil {
		return s.err
	}
	patches, _ := lookUp(obj.Object, k.Child.Patches).([]any)
	return unstructured.SetNestedSlice(obj.Object, upsert(patches, patch, k.Child.PatchKey), path(k.Child.Patches)...)
}
