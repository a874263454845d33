package jobs

import (
	"cmp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// The kinds of service. gpugate queues their pods, and never changes the objects themselves.
var (
	Deployment      = appsv1.SchemeGroupVersion.WithKind("Deployment")
	StatefulSet     = appsv1.SchemeGroupVersion.WithKind("StatefulSet")
	LeaderWorkerSet = schema.GroupVersionKind{Group: "leaderworkerset.x-k8s.io", Version: "v1", Kind: "LeaderWorkerSet"}
)

// What a LeaderWorkerSet puts on its pods.
const (
	lwsNameLabel           = "leaderworkerset.sigs.k8s.io/name"
	lwsGroupLabel          = "leaderworkerset.sigs.k8s.io/group-index"
	lwsKeyLabel            = "leaderworkerset.sigs.k8s.io/group-key"
	lwsWorkerLabel         = "leaderworkerset.sigs.k8s.io/worker-index"
	lwsRevisionLabel       = "leaderworkerset.sigs.k8s.io/template-revision-hash"
	lwsSizeAnnotation      = "leaderworkerset.sigs.k8s.io/size"
	lwsExclusiveAnnotation = "leaderworkerset.sigs.k8s.io/exclusive-topology"

	leaderPodSet, workerPodSet = "leader", "worker"

	exclusiveMessage = "exclusive-topology makes workers only once their leader has a node; use the annotation " + v1alpha1.AnnotationRequireSame + " in the templates"
)

// Service is the Deployment, StatefulSet or LeaderWorkerSet that a pod was made for. It is
// worked out from the pod alone, and is zero for any other pod.
type Service struct {
	Kind schema.GroupVersionKind
	Name string
}

// serviceOf also returns the revision of the service's template that the pod was made from.
func serviceOf(pod *corev1.Pod) (service Service, revision string) {
	parent := metav1.GetControllerOfNoCopy(pod)
	if parent == nil || parent.APIVersion != appsv1.SchemeGroupVersion.String() {
		return Service{}, ""
	}
	if parent.Kind != StatefulSet.Kind {
		hash := pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
		if name, ok := strings.CutSuffix(parent.Name, "-"+hash); ok {
			return Service{Deployment, name}, hash
		}
		return Service{}, ""
	}
	if name := pod.Labels[lwsNameLabel]; name != "" {
		return Service{LeaderWorkerSet, name}, pod.Labels[lwsRevisionLabel]
	}
	return Service{StatefulSet, parent.Name}, strings.TrimPrefix(pod.Labels[appsv1.StatefulSetRevisionLabel], parent.Name+"-")
}

// membership is a plain pod's place in a group. It is zero for a pod that is alone.
type membership struct {
	// name is the group's, and key is what its UID is made from.
	name, key string
	podSet    string
	// sizeAnnotation says how many pods the group has.
	sizeAnnotation string
}

// GroupName returns the name of the group that a pod with these labels is in, or nothing.
func GroupName(labels map[string]string) string {
	if name := labels[v1alpha1.LabelPodGroup]; name != "" || labels[lwsGroupLabel] == "" {
		return name
	}
	return labels[lwsNameLabel] + "-" + labels[lwsGroupLabel]
}

func membershipOf(pod *corev1.Pod) membership {
	service, revision := serviceOf(pod)
	var m membership
	if name := pod.Labels[v1alpha1.LabelPodGroup]; name != "" {
		m = membership{name: name, key: name, podSet: cmp.Or(pod.Annotations[v1alpha1.AnnotationPodSet], MainPodSet), sizeAnnotation: v1alpha1.AnnotationPodGroupSize}
		if service.Kind == StatefulSet && revision != "" {
			// A rolling update replaces the pods one by one, with pods that may differ.
			m.podSet += "-" + revision
		}
	} else if name := GroupName(pod.Labels); service.Kind == LeaderWorkerSet && name != "" {
		// A rolling update replaces a whole group, which is then another job.
		m = membership{name: name, key: name + "/" + revision, podSet: workerPodSet, sizeAnnotation: lwsSizeAnnotation}
		if pod.Labels[lwsWorkerLabel] == "0" {
			m.podSet = leaderPodSet
		}
	}
	if m.name != "" && hasOwnVolume(pod) {
		m.podSet += "-" + pod.Labels[appsv1.PodIndexLabel]
	}
	return m
}

// hasOwnVolume reports whether a StatefulSet has made a claim for this pod alone, which may tie it to a node.
func hasOwnVolume(pod *corev1.Pod) bool {
	return pod.Labels[appsv1.PodIndexLabel] != "" && slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool {
		return volume.PersistentVolumeClaim != nil && volume.PersistentVolumeClaim.ClaimName == volume.Name+"-"+pod.Name
	})
}
