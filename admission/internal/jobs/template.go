package jobs

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// MainPodSet is the name of a job's only pod set.
const MainPodSet = "main"

// AddPodSet is for the packages that make a Job of something else.
func (j *Job) AddPodSet(set PodSet, template *corev1.PodTemplateSpec) {
	dropUnknownMounts(&template.Spec)
	j.addPodSet(set, template, additions{})
}

// additions are what a job's controller gives its pods besides their template.
type additions struct {
	// labels differ from job to job, so they are part of Key only if the pod's scheduling
	// rules may read them. An empty value is one that is not known yet.
	labels map[string]string
	// volumes are not part of Key.
	volumes []corev1.Volume
}

// addPodSet gives the set a template and its keys, and adds it to the job.
func (j *Job) addPodSet(set PodSet, source *corev1.PodTemplateSpec, added additions) {
	template := &corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{
			Labels:      without(source.Labels, slices.Collect(maps.Keys(added.labels))...),
			Annotations: without(source.Annotations, v1alpha1.AnnotationOwner, v1alpha1.AnnotationPodSet),
		},
		Spec: source.Spec,
	}
	template.Spec.InitContainers = internEnvironment(source.Spec.InitContainers)
	template.Spec.Containers = internEnvironment(source.Spec.Containers)
	template.Spec.SchedulingGates = nil
	for _, gate := range source.Spec.SchedulingGates {
		if !isOurGate(gate) {
			template.Spec.SchedulingGates = append(template.Spec.SchedulingGates, gate)
		}
	}
	if readsPodLabels(&template.Spec) {
		template.Labels = withGenerated(source.Labels, added.labels)
	}

	switch {
	case len(template.Spec.Containers) == 0:
		j.refuse("pod set %q has no containers", set.Name)
	case template.Spec.NodeName != "":
		j.refuse("pod set %q sets nodeName, so its pods cannot be gated; use a node selector", set.Name)
	case set.Count < 0:
		j.refuse("pod set %q has a negative number of pods", set.Name)
		set.Count = 0
	case slices.ContainsFunc(j.PodSets, func(other PodSet) bool { return other.Name == set.Name }):
		j.refuse("two pod sets are named %q", set.Name)
		return
	}
	if j.PriorityClass == "" {
		j.PriorityClass = template.Spec.PriorityClassName
	}
	set.Template = template
	set.Key = key(j.Namespace, template)
	template.Spec.Volumes = slices.Concat(template.Spec.Volumes, added.volumes)
	set.SchedulingKey = j.schedulingKey(&set, added.labels)

	// The keys leave out what follows, which is only there for the dry run.
	template.Labels = withGenerated(source.Labels, added.labels)
	template.OwnerReferences = j.podOwners()
	j.PodSets = append(j.PodSets, set)
}

// podOwners makes the job the controller of its pods. It stands in for the objects that
// some kinds put in between, which may not exist yet.
func (j *Job) podOwners() []metav1.OwnerReference {
	if schema.FromAPIVersionAndKind(j.Ref.APIVersion, j.Ref.Kind) == PlainPod {
		return nil
	}
	// A job in a file may have neither a name nor a UID, and a reference needs both.
	const unknown = "unknown"
	return []metav1.OwnerReference{{
		APIVersion: j.Ref.APIVersion, Kind: j.Ref.Kind, Name: cmp.Or(j.Ref.Name, unknown), UID: cmp.Or(j.Ref.UID, unknown), Controller: new(true),
	}}
}

// withGenerated returns a copy of the labels, with those of the generated ones that are known and missing.
func withGenerated(labels, generated map[string]string) map[string]string {
	meta := metav1.ObjectMeta{Labels: maps.Clone(labels)}
	for key, value := range generated {
		if value != "" && !metav1.HasLabel(meta, key) {
			metav1.SetMetaDataLabel(&meta, key, value)
		}
	}
	return meta.Labels
}

// internEnvironment returns the containers with variables that share their strings with
// other jobs'. These are most of a template, and the jobs of a sweep differ in few of them.
func internEnvironment(containers []corev1.Container) []corev1.Container {
	containers = slices.Clone(containers)
	for i := range containers {
		// Cloning also drops the spare capacity that decoding leaves.
		env := slices.Clone(containers[i].Env)
		for j := range env {
			env[j].Name = unique.Make(env[j].Name).Value()
			env[j].Value = unique.Make(env[j].Value).Value()
		}
		containers[i].Env = env
	}
	return containers
}

func isOurGate(gate corev1.PodSchedulingGate) bool { return gate.Name == v1alpha1.SchedulingGate }

func readsPodLabels(spec *corev1.PodSpec) bool {
	return len(spec.TopologySpreadConstraints) > 0 ||
		spec.Affinity != nil && (spec.Affinity.PodAffinity != nil || spec.Affinity.PodAntiAffinity != nil)
}

func key(namespace string, template *corev1.PodTemplateSpec) string {
	// The generated encoder sorts maps, and has no way to fail.
	data, _ := template.Marshal()
	return digest(namespace, data)
}

func digest(namespace string, data []byte) string {
	hash := sha256.New()
	hash.Write([]byte(namespace + "/"))
	hash.Write(data)
	return hex.EncodeToString(hash.Sum(nil)[:16])
}
