package jobs

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

func controlledBy(kind, name string, pod *corev1.Pod) *corev1.Pod {
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, UID: "parent", Controller: new(true)}}
	pod.Spec.RestartPolicy = corev1.RestartPolicyAlways
	return pod
}

func groupOf(t *testing.T, pods ...*corev1.Pod) *Job {
	var group Group
	for _, pod := range pods {
		group.Set(reader(t).Member(pod))
	}
	return group.Job()
}

func lwsPod(worker, revision string) *corev1.Pod {
	pod := controlledBy("StatefulSet", "model", groupPod("model-0-"+worker))
	pod.Labels = map[string]string{v1alpha1.LabelQueue: "q", lwsNameLabel: "model", lwsGroupLabel: "0", lwsWorkerLabel: worker, lwsRevisionLabel: revision}
	pod.Annotations = map[string]string{lwsSizeAnnotation: "3"}
	return pod
}

func TestAGroupOfALeaderWorkerSetIsAGang(t *testing.T) {
	job := groupOf(t, lwsPod("0", "a"), lwsPod("1", "a"), lwsPod("2", "a"))
	if counts(job) != "leader=1 worker=2" || job.Ref.Name != "model-0" || job.Problem != "" || job.Replica || job.Service != (Service{LeaderWorkerSet, "model"}) {
		t.Errorf("got %s: %+v", counts(job), job)
	}
	if next, _ := OwnerOf(lwsPod("0", "b")); next == job.Ref.UID {
		t.Error("the group's next revision is the same job")
	}
	if problem := groupOf(t, lwsPod("0", "a")).Problem; !strings.Contains(problem, "1 of 3 pods") {
		t.Errorf("a leader alone: %q", problem)
	}
}

func TestAPodThatWasReleasedAloneStaysAlone(t *testing.T) {
	pod := lwsPod("1", "a")
	pod.Spec.SchedulingGates = nil
	pod.Annotations[v1alpha1.AnnotationStamp] = `{"job": "` + string(pod.UID) + `", "podSet": "main", "queues": ["q"]}`
	if job := groupOf(t, pod); job.Ref.UID != pod.UID || job.Problem != "" || counts(job) != "main=1" {
		t.Errorf("got %s: %+v", counts(job), job)
	}
}

func TestAReplicaKnowsItsDeployment(t *testing.T) {
	pod := controlledBy("ReplicaSet", "serve-6d4cf", groupPod("serve-6d4cf-x"))
	pod.Labels = map[string]string{v1alpha1.LabelQueue: "q", appsv1.DefaultDeploymentUniqueLabelKey: "6d4cf"}
	if job := groupOf(t, pod); !job.Replica || job.Service != (Service{Deployment, "serve"}) || job.Revision != "6d4cf" {
		t.Errorf("got %+v", job)
	}
}

func TestOnlyAWholeManifestCountsAsApplied(t *testing.T) {
	const alone, withTemplate = `{"f:spec": {"f:suspend": {}}}`, `{"f:spec": {"f:suspend": {}, "f:template": {}}}`
	entry := func(manager string, operation metav1.ManagedFieldsOperationType, fields string) metav1.ManagedFieldsEntry {
		return metav1.ManagedFieldsEntry{Manager: manager, Operation: operation, FieldsV1: metav1.NewFieldsV1(fields)}
	}
	for name, test := range map[string]struct {
		entries []metav1.ManagedFieldsEntry
		want    bool
	}{
		"server-side":         {[]metav1.ManagedFieldsEntry{entry("flux", "Apply", withTemplate), entry("gpugate", "Update", `{"f:spec": {"f:template": {}}}`)}, true},
		"client-side":         {[]metav1.ManagedFieldsEntry{entry("kubectl-client-side-apply", "Update", withTemplate)}, true},
		"the switch alone":    {[]metav1.ManagedFieldsEntry{entry("operator", "Apply", alone)}, false},
		"an edit":             {[]metav1.ManagedFieldsEntry{entry("kubectl-edit", "Update", withTemplate)}, false},
		"a patch, then apply": {[]metav1.ManagedFieldsEntry{entry("kubectl-patch", "Update", alone), entry("flux", "Apply", withTemplate)}, false},
		"no managers":         {},
	} {
		if got := wasApplied(&metav1.ObjectMeta{ManagedFields: test.entries}, path("spec.suspend")); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
