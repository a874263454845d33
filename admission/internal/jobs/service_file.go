package jobs

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

const leaderReadyMessage = "startupPolicy LeaderReady makes workers only once their leader runs, and a group is admitted as one; use LeaderCreated"

// IsService reports whether the kind is one whose pods are queued in its place.
func IsService(kind schema.GroupVersionKind) bool {
	return kind == Deployment || kind == StatefulSet || kind == LeaderWorkerSet
}

// serviceSpec has the fields of all three kinds that say what their pods are.
type serviceSpec struct {
	Replicas             *int32                         `json:"replicas"`
	Template             *corev1.PodTemplateSpec        `json:"template"`
	VolumeClaimTemplates []corev1.PersistentVolumeClaim `json:"volumeClaimTemplates"`

	StartupPolicy        string `json:"startupPolicy"`
	LeaderWorkerTemplate struct {
		Size           *int32                  `json:"size"`
		LeaderTemplate *corev1.PodTemplateSpec `json:"leaderTemplate"`
		WorkerTemplate *corev1.PodTemplateSpec `json:"workerTemplate"`
	} `json:"leaderWorkerTemplate"`
}

// readService returns one job with all the pods that a service wants, as if none existed yet.
func (r *Reader) readService(obj *unstructured.Unstructured) (*Job, error) {
	var spec serviceSpec
	if err := decode(obj.Object["spec"], &spec); err != nil {
		return nil, fmt.Errorf("reading %s %s: %w", obj.GetKind(), obj.GetName(), err)
	}
	group := &spec.LeaderWorkerTemplate
	template := cmp.Or(spec.Template, group.WorkerTemplate, &corev1.PodTemplateSpec{})

	// The pods are what is queued, so it is their labels and annotations that count.
	meta := template.ObjectMeta
	meta.Namespace = obj.GetNamespace()
	meta.Name = obj.GetName()
	meta.UID = obj.GetUID()
	job := r.newJob(obj.GroupVersionKind(), &meta)
	job.Endless = true
	job.Suspended = true
	job.Stopped = true
	if _, misplaced := r.queue(obj); misplaced && job.Queue == "" {
		job.refuse("a queue label on a %s itself queues nothing: put it in its pod template", obj.GetKind())
	}

	replicas := int(ptr.Deref(spec.Replicas, 1))
	if replicas > 1 && template.Labels[v1alpha1.LabelPodGroup] == "" {
		// It holds within each replica, and not between them.
		job.Annotations = without(job.Annotations, v1alpha1.AnnotationRequireSame, v1alpha1.AnnotationPreferSame)
	}
	if obj.GroupVersionKind() != LeaderWorkerSet {
		job.addPodSet(PodSet{Name: MainPodSet, Count: replicas}, withClaimTemplates(template, spec.VolumeClaimTemplates), additions{})
		return job, nil
	}

	if spec.StartupPolicy == "LeaderReady" {
		job.refuse(leaderReadyMessage)
	}
	if obj.GetAnnotations()[lwsExclusiveAnnotation] != "" {
		job.refuse(exclusiveMessage)
	}
	job.AddPodSet(PodSet{Name: leaderPodSet, Count: replicas}, cmp.Or(group.LeaderTemplate, template).DeepCopy())
	job.AddPodSet(PodSet{Name: workerPodSet, Count: replicas * int(ptr.Deref(group.Size, 1)-1)}, template.DeepCopy())
	return job, nil
}

// withClaimTemplates gives a template a new volume for each of a StatefulSet's claims.
func withClaimTemplates(template *corev1.PodTemplateSpec, claims []corev1.PersistentVolumeClaim) *corev1.PodTemplateSpec {
	template = template.DeepCopy()
	for _, claim := range claims {
		volumes := slices.DeleteFunc(template.Spec.Volumes, func(volume corev1.Volume) bool { return volume.Name == claim.Name })
		source := &corev1.EphemeralVolumeSource{VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: claim.Spec}}
		source.VolumeClaimTemplate.Annotations = maps.Clone(claim.Annotations)
		template.Spec.Volumes = append(volumes, corev1.Volume{Name: claim.Name, VolumeSource: corev1.VolumeSource{Ephemeral: source}})
	}
	return template
}
