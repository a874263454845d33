package engine_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	"sigs.k8s.io/yaml"

	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/autoscalers"
	"github.com/gpugate/gpugate/internal/fixture"
)

// order counts nodes by the values of the labels that they are asked to have, such as "h100 a".
type order = map[string]int

// placeholders returns the pods of the standing signals.
func (w *world) placeholders() (pods []*corev1.Pod) {
	w.settle()
	for _, key := range slices.Sorted(maps.Keys(w.standing)) {
		pods = append(pods, w.standing[key].Objects().Pods...)
	}
	return pods
}

// expectOrder checks what an autoscaler would buy: a node for each placeholder that fits on none of those there are.
func (w *world) expectOrder(want order) {
	w.t.Helper()
	got, taken := order{}, sets.New[string]()
	for _, pod := range w.placeholders() {
		if node := w.nodeFor(pod, taken); node != "" {
			taken.Insert(node)
			continue
		}
		var values []string
		for _, key := range slices.Sorted(maps.Keys(pod.Spec.NodeSelector)) {
			values = append(values, pod.Spec.NodeSelector[key])
		}
		got[strings.Join(values, " ")]++
	}
	if diff := cmp.Diff(want, got); diff != "" {
		for name := range w.jobs {
			diff += name + ": " + verdictOf(w.ticket(name)).Message + "\n"
		}
		w.t.Fatalf("nodes to buy (-want +got):\n%s", diff)
	}
}

func (w *world) nodeFor(placeholder *corev1.Pod, taken sets.Set[string]) string {
	pod := placeholder.DeepCopy()
	// Karpenter holds to a preference as to a requirement.
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		for _, term := range affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution {
			affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term.Preference}}
		}
	}
	avoidsQueued := strings.Contains(pod.Spec.Affinity.String(), v1alpha1.LabelQueue)
	for _, key := range slices.Sorted(maps.Keys(w.objects)) {
		node, ok := w.objects[key].(*corev1.Node)
		if !ok || taken.Has(node.Name) {
			continue
		}
		selected, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
		repelled := avoidsQueued && slices.ContainsFunc(w.pods, func(other *modelPod) bool {
			return other.Spec.NodeName == node.Name && other.Labels[v1alpha1.LabelQueue] != ""
		})
		tainted := slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
			return !slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Logger{}, &taint, false) })
		})
		if selected && !repelled && !tainted {
			return node.Name
		}
	}
	return ""
}

// autoscalerSays sends an event about the last placeholder of a pool.
func (w *world) autoscalerSays(pool, reason, message string) {
	w.settle()
	pods := w.standing[scaleup.PoolKey(pool)].Objects().Pods
	event := &corev1.Event{Reason: reason, Message: message, InvolvedObject: corev1.ObjectReference{Name: pods[len(pods)-1].Name}}
	event.LastTimestamp.Time = w.now
	answer, _ := scaleup.AnswerOfEvent(event)
	w.engine.SetAnswer(scaleup.PoolKey(pool), answer)
}

// occupyAll gives the node's GPUs and CPUs to a pod from outside any queue.
func (w *world) occupyAll(node string) {
	pod := fixture.Pod("outsider-on-"+node, fixture.Limit(fixture.GPUResource, "8"), fixture.Limit(corev1.ResourceCPU, "64"))
	pod.Spec.NodeName = node
	w.set(pod)
}

func statusOf(groups ...autoscalers.NodeGroup) *corev1.ConfigMap {
	text := "nodeGroups:\n"
	for _, g := range groups {
		text += fmt.Sprintf("- name: %s\n  health: {cloudProviderTarget: %d, maxSize: %d}\n", g.Name, g.Target, g.Max)
		if g.Backoff != "" {
			text += fmt.Sprintf("  scaleUp: {status: Backoff, backoffInfo: {errorCode: %s}}\n", g.Backoff)
		}
	}
	configMap := &corev1.ConfigMap{Data: map[string]string{"status": text}}
	configMap.Namespace = autoscalers.StatusKey.Namespace
	configMap.Name = autoscalers.StatusKey.Name
	return configMap
}

// nodePool returns a NodePool of Karpenter's whose nodes have its name as their pool label.
func nodePool(name, limits, instanceTypes string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal(fmt.Appendf(nil, `
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: %[1]s}
spec:
  limits: {%[2]s}
  template:
    metadata: {labels: {pool: %[1]s}}
    spec:
      startupTaints: [{key: example.com/of-the-nodepool, effect: NoSchedule}]
      requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [%[3]s]}]
`, name, limits, instanceTypes), object); err != nil {
		panic(err)
	}
	return object
}
