package placement

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gpugate/gpugate/internal/fixture"
)

// realisticNode has 100 labels and 50 images.
func realisticNode(name string) []runtime.Object {
	description := gpuNode(name, 8, "zone=1")
	node := description.Node()
	for i := len(node.Labels); i < 100; i++ {
		node.Labels[fmt.Sprint("feature.node.kubernetes.io/cpu-cpuid.FEATURE", i)] = "true"
	}
	node.Annotations = map[string]string{"nfd.node.kubernetes.io/feature-labels": strings.Repeat("cpu-cpuid.FEATURE,", 90)}
	for i := range 50 {
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{fmt.Sprintf("registry.example.com/image@sha256:%064d", i)}})
	}
	return objects(node, description.Slices())
}

// realistic gives a pod 40 variables, and what its controller and its kubelet would.
func realistic(pod *corev1.Pod) *corev1.Pod {
	pod.Labels = map[string]string{"app": "x", "job-name": "train", "batch.kubernetes.io/job-name": "train",
		"controller-uid": strings.Repeat("u", 36), "batch.kubernetes.io/controller-uid": strings.Repeat("u", 36)}
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: "train", UID: "uuuuuuuu-uuuu-uuuu-uuuu-uuuuuuuuuuuu"}}
	container := &pod.Spec.Containers[0]
	container.Resources.Requests = container.Resources.Limits
	container.Ports = []corev1.ContainerPort{{Name: "metrics", ContainerPort: 9090}}
	for i := range 40 {
		container.Env = append(container.Env, corev1.EnvVar{Name: fmt.Sprint("VARIABLE_", i), Value: "a value of ordinary length"})
	}
	for _, condition := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: condition, Status: corev1.ConditionTrue})
	}
	return pod
}

// received returns the object as a watch delivers it: stripped, and sharing no memory with any other.
func received(tb testing.TB, object runtime.Object) runtime.Object {
	decoded := reflect.New(reflect.TypeOf(object).Elem()).Interface().(runtime.Object)
	data, err := json.Marshal(object)
	if err == nil {
		err = json.Unmarshal(data, decoded)
	}
	if err != nil {
		tb.Fatal(err)
	}
	Strip(decoded)
	return decoded
}

// realisticCluster has ten pods on each node, one of which has so many of its GPUs. It also returns the objects.
func realisticCluster(tb testing.TB, nodes, gpus int) (*Cluster, []runtime.Object) {
	c := newTestCluster(basics())
	var all []runtime.Object
	for i := range nodes {
		name := fmt.Sprint("node-", i)
		pod, claim := running(name, name, name, []int{0, 1, 2, 3, 4, 5, 6, 7}[:gpus]...)
		items := objects(realisticNode(name), realistic(pod), claim)
		for j := range 9 {
			small := fixture.Pod("pod", fixture.Limit(corev1.ResourceCPU, "6"), fixture.Limit(corev1.ResourceMemory, "1Gi"))
			items = append(items, realistic(bound(fmt.Sprint(name, "-", j), name, small)))
		}
		for _, object := range items {
			object = received(tb, object)
			set(c, object)
			all = append(all, object)
		}
	}
	c.refresh()
	return c, all
}

func TestFailingOnAFullClusterTakesAStepForEachNodeAtMost(t *testing.T) {
	const nodes = 50
	c, _ := realisticCluster(t, nodes, 8)
	for name, request := range failingRequests() {
		c.View().Place(t.Context(), request)
		if result := c.View().Place(t.Context(), request); result.Fits || result.TimedOut || result.Steps > nodes+5 {
			t.Errorf("%s: %d steps: %s", name, result.Steps, result.Message())
		}
	}
}

func failingRequests() map[string]Request {
	return map[string]Request{
		"gpus":       gang(1, gpuPod(8)),
		"10000-pods": gang(10000, gpuPod(1)),
		"cpus":       gang(1, cpuPod("32")),
		"spread":     gang(4, podOf(spreadOver("zone", ""), fixture.Limit(corev1.ResourceCPU, "32"))),
	}
}

// BenchmarkRealistic measures searches that fail on 250 nodes.
func BenchmarkRealistic(b *testing.B) {
	run := func(name string, c *Cluster, request Request) {
		b.Run(name, func(b *testing.B) {
			result := place(b, c.View(), request, false)
			for b.Loop() {
				result = place(b, c.View(), request, false)
			}
			b.ReportMetric(float64(result.Steps), "steps")
		})
	}
	full, _ := realisticCluster(b, 250, 8)
	for name, request := range failingRequests() {
		run("full/"+name, full, request)
	}
	b.Run("full/message", func(b *testing.B) {
		result := place(b, full.View(), gang(1, gpuPod(8)), false)
		for b.Loop() {
			result.Message()
		}
	})
	idle, _ := realisticCluster(b, 250, 1)
	run("idle/10000-pods", idle, gang(10000, gpuPod(1)))
	run("nearly-fits", exponentialCluster(250), gang(1, customPod()))
}
