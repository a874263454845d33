package pinning_test

import (
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"sigs.k8s.io/yaml"

	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

func gpus(count string) v1alpha1.Usage {
	return v1alpha1.Usage{Devices: map[string]resource.Quantity{"gpu": resource.MustParse(count)}}
}

func TestAPlanIsStoredCompactlyAndReadBackWhole(t *testing.T) {
	seats := []pinning.StoredAssignment{
		{PodSet: "launcher", Node: "b"},
		{PodSet: "worker", Node: "a", Usage: gpus("1")},
		{PodSet: "worker", Node: "a", Usage: gpus("1")},
		{PodSet: "worker", Node: "a", Usage: gpus("2")},
		{PodSet: "worker", Node: "b", Usage: gpus("1")},
	}
	want := []v1alpha1.PodSetAdmission{
		{Name: "launcher", Nodes: []v1alpha1.NodeAssignment{{Name: "b", Pods: 1}}},
		{Name: "worker", PerPod: gpus("1"), Nodes: []v1alpha1.NodeAssignment{{Name: "a", Pods: 2}, {Name: "a", Pods: 1, PerPod: new(gpus("2"))}, {Name: "b", Pods: 1}}},
	}
	if diff := cmp.Diff(want, pinning.PodSets(seats)) + cmp.Diff(seats, pinning.StoredAssignments(want)); diff != "" {
		t.Error(diff)
	}
}

func TestAPinNarrowsEveryTermAndKeepsOtherGates(t *testing.T) {
	parse := func(text []byte) *corev1.Pod {
		var pod corev1.Pod
		if err := yaml.Unmarshal(text, &pod); err != nil {
			t.Fatal(err)
		}
		return &pod
	}
	const zoneA, zoneB = `matchExpressions: [{key: zone, operator: In, values: [a]}]`, `matchExpressions: [{key: zone, operator: In, values: [b]}]`
	const pinned = `, matchFields: [{key: metadata.name, operator: In, values: [node]}]`
	spec := func(gates, pin string) []byte {
		return []byte(`spec: {schedulingGates: [` + gates + `], affinity: {podAffinity: {}, nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
  {nodeSelectorTerms: [{` + zoneA + pin + `}, {` + zoneB + pin + `}]}}}}`)
	}
	pod := parse(spec(`{name: other}, {name: gpugate.dev/admission}`, ""))
	stamp := &v1alpha1.Stamp{Job: "uid", Queues: []string{"team", "org"}, Node: "node", Usage: gpus("1")}

	patch, err := pinning.Pin{Pod: pod, Stamp: stamp}.Patch()
	if err != nil {
		t.Fatal(err)
	}
	original, _ := json.Marshal(pod)
	patched, err := strategicpatch.StrategicMergePatch(original, patch, pod)
	if err != nil {
		t.Fatal(err)
	}
	got := parse(patched)
	if diff := cmp.Diff(parse(spec(`{name: other}`, pinned)).Spec, got.Spec) + cmp.Diff(stamp, pinning.StampOf(got)); diff != "" {
		t.Error(diff)
	}
}

func TestAJobMayAllowConsolidation(t *testing.T) {
	type annotations = map[string]string
	const autoscaler, karpenter = pinning.AnnotationSafeToEvict, pinning.AnnotationDoNotDisrupt
	for name, test := range map[string]struct{ pod, job, want annotations }{
		"unsaid":          {want: annotations{autoscaler: "false", karpenter: "true"}},
		"the pod allows":  {pod: annotations{autoscaler: "true"}},
		"the job allows":  {job: annotations{karpenter: "false"}},
		"the pod has one": {pod: annotations{karpenter: "30m"}, want: annotations{autoscaler: "false"}},
	} {
		if diff := cmp.Diff(test.want, pinning.AgainstConsolidation(test.pod, test.job)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}
