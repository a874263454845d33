package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/deploy"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

// TestServices runs the controller under the chart's roles and policies, with Kubernetes' own controllers.
func TestServices(t *testing.T) {
	c := testenv.Start(t, sandbox.Options{Controllers: []string{
		"deployment-controller", "replicaset-controller", "statefulset-controller", "persistentvolume-binder-controller",
	}})
	b := newKindsBench(t, c)
	manifests, err := deploy.Manifests(deploy.Options{KubeVersion: fmt.Sprintf("v1.%d.0", serverMinor(t, c))})
	if err != nil {
		t.Fatal(err)
	}
	b.Apply(manifests)
	b.Delete(&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: fixture.SystemNamespace, Name: "gpugate"}})
	b.StartController("--kubeconfig=" + b.KubeconfigFor(fixture.SystemNamespace, "gpugate"))
	for name, test := range map[string]func(kindsBench){
		"a Deployment scales and rolls out":             testDeployment,
		"a StatefulSet that is a group has its volumes": testStatefulSetGroup,
	} {
		t.Run(name, func(t *testing.T) { test(kindsBench{Cluster: c.For(t), t: t, queue: b.queue}) })
	}
}

// waitForReplicas waits until the namespace has so many pods, which all run and pass the check.
func (b kindsBench) waitForReplicas(count int, check func(*corev1.Pod) error) []corev1.Pod {
	b.t.Helper()
	var pods corev1.PodList
	testenv.Eventually(b.t, func() error {
		b.List(&pods, client.InNamespace(metav1.NamespaceDefault))
		b.Get(b.queue)
		used := b.queue.Status.Used[b.queue.Spec.Quotas[0].EffectiveName()]
		errs := []error{testenv.Equal("pods", len(pods.Items), count), testenv.Equal("GPUs in use", used.Value(), int64(8*count))}
		for _, pod := range pods.Items {
			errs = append(errs, testenv.Equal("phase of "+pod.Name, pod.Status.Phase, corev1.PodRunning), check(&pod))
		}
		return errors.Join(errs...)
	})
	return pods.Items
}

func hasMemory(quantity string) func(*corev1.Pod) error {
	return func(pod *corev1.Pod) error {
		return testenv.Equal("memory of "+pod.Name, pod.Spec.Containers[0].Resources.Requests.Memory().String(), quantity)
	}
}

func (b kindsBench) waitForEvent(object client.Object, reason string, texts ...string) {
	b.t.Helper()
	testenv.Eventually(b.t, func() error {
		for _, event := range b.Events(object) {
			if event.Reason == reason && !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(event.Message, text) }) {
				return nil
			}
		}
		return fmt.Errorf("%s has no event %s that says %q", object.GetName(), reason, texts)
	})
}

func testDeployment(b kindsBench) {
	b.applyExample("deployment")
	for _, pod := range b.waitForReplicas(2, hasMemory("8Gi")) {
		if pod.Spec.Affinity != nil || pod.Annotations["karpenter.sh/do-not-disrupt"] != "" {
			b.t.Errorf("no autoscaler could move pod %s: %v, %v", pod.Name, pod.Spec.Affinity, pod.Annotations)
		}
	}
	if out, err := b.Command("explain", "deployment/serve").CombinedOutput(); err != nil {
		b.t.Errorf("explain: %v: %s", err, out)
	}

	deployment := &appsv1.Deployment{ObjectMeta: podNamed("serve").ObjectMeta}
	roll := func(surge, unavailable int32) {
		deployment.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromInt32(surge)), MaxUnavailable: new(intstr.FromInt32(unavailable))}
	}
	b.Update(deployment, func() {
		roll(1, 0)
		deployment.Spec.Template.Spec.Containers[0].Resources.Requests[corev1.ResourceMemory] = resource.MustParse("9Gi")
	})
	b.waitForEvent(deployment, v1alpha1.ReasonQuotaExceeded, "the rollout waits", "maxUnavailable 1")
	b.Update(deployment, func() { roll(0, 1) })
	b.waitForReplicas(2, hasMemory("9Gi"))

	for _, replicas := range []int{1, 2, 0} {
		b.Update(deployment, func() { deployment.Spec.Replicas = new(int32(replicas)) })
		b.waitForReplicas(replicas, hasMemory("9Gi"))
	}
}

func testStatefulSetGroup(b kindsBench) {
	b.Apply([]byte(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: local}, provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer}`))
	for _, node := range []string{"a", "b"} {
		b.Apply(fmt.Appendf(nil, `{apiVersion: v1, kind: PersistentVolume, metadata: {name: %[1]s}, spec: {storageClassName: local, accessModes: [ReadWriteOnce],
  capacity: {storage: 1Gi}, local: {path: /data}, nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%[1]s]}]}]}}}}`, node))
	}
	member := groupMember("")
	member.Spec.RestartPolicy = corev1.RestartPolicyAlways
	member.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Gi")}
	set := &appsv1.StatefulSet{ObjectMeta: podNamed("ranks").ObjectMeta, Spec: appsv1.StatefulSetSpec{
		Replicas: new(int32(2)), PodManagementPolicy: appsv1.ParallelPodManagement, Selector: &metav1.LabelSelector{MatchLabels: member.Labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: member.Labels, Annotations: member.Annotations}, Spec: member.Spec},
		VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: new("local"), AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
		}}},
	}}
	b.Create(set)
	b.waitForReplicas(2, hasMemory("1Gi"))

	// The job that waits must not get the room of a pod that is being replaced.
	waiting := b.job("waiting")
	b.Create(waiting)
	b.WaitForReason(waiting, v1alpha1.ReasonQuotaExceeded)
	b.Update(set, func() {
		set.Spec.Template.Spec.Containers[0].Resources.Requests[corev1.ResourceMemory] = resource.MustParse("2Gi")
	})
	b.waitForReplicas(2, hasMemory("2Gi"))
	if evictions := b.Ticket(podNamed("group")).Status.Evictions; evictions != nil {
		b.t.Errorf("the group was evicted: %+v", evictions)
	}

	b.Delete(waiting)
	for _, size := range []int{1, 2} {
		b.Update(set, func() {
			set.Spec.Replicas = new(int32(size))
			set.Spec.Template.Annotations[v1alpha1.AnnotationPodGroupSize] = fmt.Sprint(size)
		})
		b.waitForReplicas(size, func(pod *corev1.Pod) error {
			return testenv.Equal("size on "+pod.Name, pod.Annotations[v1alpha1.AnnotationPodGroupSize], fmt.Sprint(size))
		})
	}
	b.Delete(set)
	b.waitForReplicas(0, hasMemory("2Gi"))
}
