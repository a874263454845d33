package operators

import (
	"errors"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/testenv"
)

var leaderWorkerSet = operator{
	program: "lws", module: "sigs.k8s.io/lws", tools: "jobset",
	crds:        []string{"config/crd/bases/*.yaml"},
	webhooks:    "config/webhook/manifests.yaml",
	controllers: []string{"statefulset-controller"},
	args:        []string{"--metrics-bind-address=0", "--health-probe-bind-address=0", "--leader-elect=false"},
	config: `
apiVersion: config.lws.x-k8s.io/v1alpha1
kind: Configuration
internalCertManagement: {enable: false}
webhook: {host: 127.0.0.1, port: $PORT, certDir: $CERTS}
`,
}

// waitForGroup waits until a leader and a worker with this image are all that is bound.
func (b bench) waitForGroup(image string) {
	b.t.Helper()
	testenv.Eventually(b.t, func() error {
		var images []string
		for _, pod := range b.livePods() {
			if pod.Spec.NodeName != "" {
				images = append(images, pod.Spec.Containers[0].Image)
			}
		}
		return testenv.Equal("images of the bound pods", images, []string{image, image})
	})
}

func (b bench) waitForEvent(object client.Object, reason, text string) {
	b.t.Helper()
	testenv.Eventually(b.t, func() error {
		for _, event := range b.Events(object) {
			if event.Reason == reason && strings.Contains(event.Message, text) {
				return nil
			}
		}
		return errors.New("no event " + reason + " says: " + text)
	})
}

func TestLeaderWorkerSet(t *testing.T) {
	b := newBench(t, leaderWorkerSet)
	set := b.example("leaderworkerset")
	container := func() map[string]any {
		return field(set.Object, "spec", "leaderWorkerTemplate", "workerTemplate", "spec", "containers", 0)
	}
	container()["image"] = "first"
	b.addNodes("a")
	b.Create(set)
	b.waitForEvent(set, v1alpha1.ReasonNoFit, "PodGroup model-0: 1 of 2 pods fit")
	b.waitForCharge(0, 1)
	b.addNodes("b", "c", "d")
	b.waitForPods(podCounts{"leader": 1, "worker": 1})

	for _, replicas := range []int{2, 1} {
		b.Update(set, func() { field(set.Object, "spec")["replicas"] = int64(replicas) })
		b.waitForCharge(16, replicas)
		b.waitForGroup("first")
	}

	b.Update(set, func() { container()["image"] = "second" })
	b.waitForGroup("second")
	b.waitForCharge(16, 1)

	b.Delete(set)
	b.waitForCharge(0, 0)
}

func TestLeaderWorkerSetsThatCouldNeverRunAreRefused(t *testing.T) {
	b := newBench(t, operator{module: leaderWorkerSet.module, tools: leaderWorkerSet.tools, crds: leaderWorkerSet.crds})
	templates := func(set *unstructured.Unstructured) map[string]any {
		return field(set.Object, "spec", "leaderWorkerTemplate")
	}
	for want, change := range map[string]func(*unstructured.Unstructured){
		"use LeaderCreated": func(set *unstructured.Unstructured) { field(set.Object, "spec")["startupPolicy"] = "LeaderReady" },
		"require-same": func(set *unstructured.Unstructured) {
			set.SetAnnotations(map[string]string{"leaderworkerset.sigs.k8s.io/exclusive-topology": corev1.LabelTopologyZone})
		},
		"the same queue label": func(set *unstructured.Unstructured) {
			templates(set)["leaderTemplate"] = map[string]any{"spec": field(templates(set), "workerTemplate", "spec")}
		},
		"itself queues nothing": func(set *unstructured.Unstructured) {
			set.SetLabels(map[string]string{v1alpha1.LabelQueue: b.queue.Name})
			delete(field(templates(set), "workerTemplate"), "metadata")
		},
	} {
		set := b.example("leaderworkerset")
		change(set)
		testenv.Eventually(t, func() error {
			err := b.Client.Create(t.Context(), set.DeepCopy(), client.DryRunAll)
			return testenv.Equal("refused with "+want, err != nil && strings.Contains(err.Error(), want), true)
		})
	}
}

func TestApplyingARayClusterAgain(t *testing.T) {
	b := newBench(t, kubeRay)
	b.addNodes("a", "b")
	apply := func(manifest *unstructured.Unstructured) {
		t.Helper()
		if err := b.Client.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(manifest.DeepCopy()), client.FieldOwner("gitops"), client.ForceOwnership); err != nil {
			t.Fatal(err)
		}
	}
	running := podCounts{"head": 1, "gpu": 2}

	manifest := b.example("raycluster")
	apply(manifest)
	b.waitForPods(running)
	apply(manifest)
	b.waitForEvent(b.stored(manifest), v1alpha1.ReasonResumed, "resumed")
	b.waitForPods(running)
	b.Delete(manifest)
	b.waitForPods(podCounts{})
	b.waitForCharge(0, 0)

	spec := field(manifest.Object, "spec")
	delete(spec, "suspend")
	for _, group := range []map[string]any{field(spec, "headGroupSpec"), field(spec, "workerGroupSpecs", 0)} {
		field(group, "template", "spec")["schedulingGates"] = []any{map[string]any{"name": v1alpha1.SchedulingGate}}
	}
	apply(manifest)
	b.waitForPods(running)
	before := b.livePods()
	apply(manifest)
	// The replacement of this worker comes from the template as it was applied.
	lost := slices.IndexFunc(before, func(pod corev1.Pod) bool { return len(pod.Spec.ResourceClaims) > 0 })
	b.Delete(&before[lost])
	b.waitForPods(running)
	var kept int
	for _, pod := range b.livePods() {
		if slices.ContainsFunc(before, func(old corev1.Pod) bool { return old.UID == pod.UID }) {
			kept++
		}
	}
	if kept != 2 {
		t.Errorf("%d of the other two pods ran on", kept)
	}
}

func (b bench) stored(manifest *unstructured.Unstructured) *unstructured.Unstructured {
	object := manifest.DeepCopy()
	b.Get(object)
	return object
}
