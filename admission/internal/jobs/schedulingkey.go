package jobs

import (
	"maps"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// podIdentityLabels name a plain pod or its group.
var podIdentityLabels = sets.New(appsv1.StatefulSetPodNameLabel, appsv1.PodIndexLabel, v1alpha1.LabelPodGroup, lwsGroupLabel, lwsWorkerLabel, lwsKeyLabel)

// schedulingKey leaves out only what is known not to bear on scheduling, so a field that
// Kubernetes adds later counts. So do annotations, the labels that users write, the
// service account and security contexts: webhooks add sidecars and selectors by them,
// policies refuse by them, and other pods' affinity reads labels.
func (j *Job) schedulingKey(set *PodSet, generated map[string]string) string {
	template := &corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: j.schedulingLabels(set.Template, generated), Annotations: set.Template.Annotations},
		Spec:       set.Template.Spec,
	}
	spec := &template.Spec
	spec.InitContainers = withoutProgram(spec.InitContainers, spec.HostNetwork)
	spec.Containers = withoutProgram(spec.Containers, spec.HostNetwork)
	spec.Volumes = slices.DeleteFunc(slices.Clone(spec.Volumes), holdsOnlyFiles)
	spec.ActiveDeadlineSeconds = nil
	spec.TerminationGracePeriodSeconds = nil
	spec.ImagePullSecrets = nil
	spec.Hostname = ""
	spec.Subdomain = ""
	// A pod that exists says nothing of what admission would add to a like template.
	return key(j.Namespace+"/"+strconv.FormatBool(set.Real), template)
}

// schedulingLabels leaves out the labels that only name the job, unless the pod's own rules read them.
func (j *Job) schedulingLabels(template *corev1.PodTemplateSpec, generated map[string]string) map[string]string {
	labels := withGenerated(template.Labels, generated)
	read := podLabelsRead(&template.Spec)
	maps.DeleteFunc(labels, func(key, value string) bool {
		_, isGenerated := generated[key]
		namesJob := isGenerated && (value == j.Ref.Name || value == string(j.Ref.UID))
		return (namesJob || podIdentityLabels.Has(key)) && !read.Has(key)
	})
	return labels
}

// podLabelsRead returns the keys of the pod labels that affinity and spread select on.
func podLabelsRead(spec *corev1.PodSpec) sets.Set[string] {
	keys := sets.New[string]()
	add := func(selector *metav1.LabelSelector, labelKeys []string) {
		keys.Insert(labelKeys...)
		if selector == nil {
			return
		}
		keys.Insert(slices.Collect(maps.Keys(selector.MatchLabels))...)
		for _, requirement := range selector.MatchExpressions {
			keys.Insert(requirement.Key)
		}
	}
	for _, constraint := range spec.TopologySpreadConstraints {
		add(constraint.LabelSelector, constraint.MatchLabelKeys)
	}
	for _, term := range podAffinityTerms(spec.Affinity) {
		add(term.LabelSelector, slices.Concat(term.MatchLabelKeys, term.MismatchLabelKeys))
	}
	return keys
}

func podAffinityTerms(affinity *corev1.Affinity) []corev1.PodAffinityTerm {
	if affinity == nil {
		return nil
	}
	var terms []corev1.PodAffinityTerm
	for _, rules := range []*corev1.PodAffinity{affinity.PodAffinity, (*corev1.PodAffinity)(affinity.PodAntiAffinity)} {
		if rules == nil {
			continue
		}
		terms = append(terms, rules.RequiredDuringSchedulingIgnoredDuringExecution...)
		for _, preferred := range rules.PreferredDuringSchedulingIgnoredDuringExecution {
			terms = append(terms, preferred.PodAffinityTerm)
		}
	}
	return terms
}

// withoutProgram returns the containers without what they run and how it is set up.
func withoutProgram(containers []corev1.Container, hostNetwork bool) []corev1.Container {
	containers = slices.Clone(containers)
	for i := range containers {
		c := &containers[i]
		c.Image = ""
		c.ImagePullPolicy = "" // Its default follows the image's tag.
		c.Command = nil
		c.Args = nil
		c.WorkingDir = ""
		c.Env = nil
		c.EnvFrom = nil
		c.VolumeMounts = nil
		c.StartupProbe = nil
		c.LivenessProbe = nil
		c.ReadinessProbe = nil
		c.Lifecycle = nil
		c.Ports = slices.DeleteFunc(slices.Clone(c.Ports), func(port corev1.ContainerPort) bool { return port.HostPort == 0 && !hostNetwork })
	}
	return containers
}

// holdsOnlyFiles reports whether the kubelet fills the volume on any node, from the API or a registry.
func holdsOnlyFiles(volume corev1.Volume) bool {
	return volume.ConfigMap != nil || volume.Secret != nil || volume.Projected != nil || volume.DownwardAPI != nil || volume.Image != nil
}
