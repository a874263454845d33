package jobs

import (
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Member is a plain pod: one that no job controls.
type Member struct {
	// Job is the pod, read as if it were alone. It has one pod set.
	*Job
	// Owner is the UID of the pod's group, or else its own.
	Owner types.UID
	State MemberState
	// Deleted is true from the moment that the pod's deletion is asked for.
	Deleted bool

	// group is empty for a pod that is alone.
	group string
	// size is that of its group, and shape is equal for pods that may share a pod set.
	size  int
	shape string
}

// MemberState is how far a plain pod has got.
type MemberState int

// The states of a plain pod.
const (
	// MemberGated has gpugate's scheduling gate.
	MemberGated MemberState = iota
	// MemberReleased had it removed by an admission.
	MemberReleased
	// MemberUngated never had it, or lost it some other way.
	MemberUngated
	MemberSucceeded
	MemberFailed
)

// Live reports whether the pod runs or may yet run.
func (m *Member) Live() bool {
	return !m.Deleted && m.State != MemberSucceeded && m.State != MemberFailed
}

// Member reads a pod, or returns nil unless it is a plain pod that asks for a
// queue. The result shares memory with it.
func (r *Reader) Member(pod *corev1.Pod) *Member {
	if _, labelled := r.queue(pod); !labelled || r.isChild(pod) || pod.Annotations[v1alpha1.AnnotationOwner] != "" {
		return nil
	}
	// Every released pod has the queue label, and may outlive its job.
	owner, _ := plainOwner(pod)
	if stamp := pinning.StampOf(pod); stamp != nil && stamp.Job != owner {
		return nil
	}
	return r.member(pod)
}

func (r *Reader) member(pod *corev1.Pod) *Member {
	owner, podSet := plainOwner(pod)
	m := &Member{Job: r.newJob(PlainPod, pod), Owner: owner, Deleted: pod.DeletionTimestamp != nil, size: 1}
	m.Deadline = seconds(ptr.Deref(pod.Spec.ActiveDeadlineSeconds, 0))
	m.FinishedAt = podFinishedAt(pod)
	m.Endless = pod.Spec.RestartPolicy == corev1.RestartPolicyAlways
	if parent := metav1.GetControllerOfNoCopy(pod); parent != nil {
		m.Controller = parent.UID
	}
	if i := slices.IndexFunc(pod.Spec.SchedulingGates, func(gate corev1.PodSchedulingGate) bool { return !isOurGate(gate) }); i >= 0 {
		m.Blocker = fmt.Sprintf("pod %s also has the scheduling gate %s, and queues once that is removed", pod.Name, pod.Spec.SchedulingGates[i].Name)
	}
	m.Annotations = without(m.Annotations, v1alpha1.AnnotationStamp)

	stamp := pinning.StampOf(pod)
	switch {
	case pod.Status.Phase == corev1.PodSucceeded:
		m.State = MemberSucceeded
	case pod.Status.Phase == corev1.PodFailed:
		m.State = MemberFailed
	case pinning.IsGated(pod):
		m.State = MemberGated
	case stamp != nil:
		m.State = MemberReleased
	default:
		m.State = MemberUngated
	}

	m.Service, m.Revision = serviceOf(pod)
	if pod.Annotations[lwsExclusiveAnnotation] != "" && owner != pod.UID {
		m.refuse(exclusiveMessage)
	}
	if group := membershipOf(pod); group.name != "" && owner != pod.UID {
		m.group = group.name
		text := pod.Annotations[group.sizeAnnotation]
		size, err := strconv.Atoi(text)
		if err != nil || size < 1 {
			m.refuse("the annotation %s must be a whole number above 0, not %q", group.sizeAnnotation, text)
		}
		m.size = max(size, 1)
	}

	template := &corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: without(pod.Labels, v1alpha1.LabelQueue)},
		Spec:       schedulingSpec(&pod.Spec, stamp),
	}
	m.addPodSet(PodSet{Name: podSet, Count: 1, Real: true}, template, additions{})
	m.shape = shapeOf(m.PodSets[0].Template.Spec)
	return m
}

// asWritten is the job that a pod in a file stands for: itself, or a whole group of its like.
func (m *Member) asWritten() *Job {
	m.PodSets[0].Count = m.size
	m.PodSets[0].Real = false
	m.Suspended, m.Stopped = true, true
	return m.Job
}

// schedulingSpec keeps what decides where a pod may run, as it was before any release.
func schedulingSpec(pod *corev1.PodSpec, stamp *v1alpha1.Stamp) corev1.PodSpec {
	spec := corev1.PodSpec{
		InitContainers:            schedulingContainers(pod.InitContainers),
		Containers:                schedulingContainers(pod.Containers),
		Resources:                 pod.Resources,
		Overhead:                  pod.Overhead,
		ResourceClaims:            pod.ResourceClaims,
		NodeSelector:              pod.NodeSelector,
		Affinity:                  pod.Affinity,
		Tolerations:               pod.Tolerations,
		TopologySpreadConstraints: pod.TopologySpreadConstraints,
		SchedulingGates:           pod.SchedulingGates,
		SchedulerName:             pod.SchedulerName,
		PriorityClassName:         pod.PriorityClassName,
		Priority:                  pod.Priority,
		RuntimeClassName:          pod.RuntimeClassName,
		HostNetwork:               pod.HostNetwork,
		OS:                        pod.OS,
	}
	for _, volume := range pod.Volumes {
		if volume.PersistentVolumeClaim != nil || volume.Ephemeral != nil {
			spec.Volumes = append(spec.Volumes, volume)
		}
	}
	if stamp != nil {
		spec.Affinity = unpin(pod.Affinity, stamp.Node)
	}
	return spec
}

func schedulingContainers(containers []corev1.Container) []corev1.Container {
	var kept []corev1.Container
	for _, c := range containers {
		kept = append(kept, corev1.Container{Name: c.Name, Image: c.Image, Resources: c.Resources, Ports: c.Ports, RestartPolicy: c.RestartPolicy})
	}
	return kept
}

// unpin takes the pin, which is the last of its like, out of each node selector term.
func unpin(pinned *corev1.Affinity, node string) *corev1.Affinity {
	if pinned == nil || pinned.NodeAffinity == nil || pinned.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return pinned
	}
	affinity := pinned.DeepCopy()
	required := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	for i := range required.NodeSelectorTerms {
		term := &required.NodeSelectorTerms[i]
		if last := len(term.MatchFields) - 1; last >= 0 && slices.Equal(term.MatchFields[last].Values, []string{node}) {
			term.MatchFields = term.MatchFields[:last]
		}
	}
	if terms := required.NodeSelectorTerms; len(terms) == 1 && len(terms[0].MatchFields)+len(terms[0].MatchExpressions) == 0 {
		affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = nil
		if len(affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution) == 0 {
			affinity.NodeAffinity = nil
		}
	}
	if *affinity == (corev1.Affinity{}) {
		return nil
	}
	return affinity
}

// shapeOf ignores what may differ between the pods of one set: other
// controllers' gates come off one pod at a time, and a rank may run another image.
func shapeOf(spec corev1.PodSpec) string {
	spec.SchedulingGates = nil
	for _, containers := range []*[]corev1.Container{&spec.InitContainers, &spec.Containers} {
		*containers = slices.Clone(*containers)
		for i := range *containers {
			(*containers)[i].Name, (*containers)[i].Image = "", ""
		}
	}
	return key("", &corev1.PodTemplateSpec{Spec: spec})
}
