package placement

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/nodestate"
)

func TestSetReportsOnlyChangesThatMatter(t *testing.T) {
	node, pod := gpuNode("a", 2), func() *corev1.Pod { return bound("x", "a", cpuPod("1")) }
	for name, c := range map[string]struct {
		object runtime.Object
		want   bool
	}{
		"heartbeat":         {edit(node.Node(), "status: {conditions: [{type: Ready, status: 'True', lastHeartbeatTime: '2030-01-01T00:00:00Z'}]}"), false},
		"node label":        {edit(node.Node(), "metadata: {labels: {k: v}}"), true},
		"node not ready":    {edit(node.Node(), "status: {conditions: []}"), true},
		"pod starts":        {edit(pod(), "status: {phase: Running}"), false},
		"pod ends":          {edit(pod(), "status: {phase: Succeeded}"), true},
		"pending pod":       {cpuPod("1"), false},
		"same slice":        {node.Slices()[0], false},
		"smaller slice":     {gpuNode("a", 1).Slices()[0], true},
		"same class":        {fixture.DeviceClass(gpuClass), false},
		"same template":     {fixture.GPUTemplate(1), false},
		"plain namespace":   {edit(&corev1.Namespace{}, "metadata: {name: ns}"), false},
		"a pod's new claim": {edit(fixture.Claim("c", gpuClass, 1), "metadata: {generateName: c, ownerReferences: [{kind: Pod, name: p, controller: true}]}"), false},
		"allocated claim":   {allocated("c", "a", 0), true},
		"another type":      {&corev1.Secret{}, false},
	} {
		if got := set(newTestCluster(basics(), node, pod()), c.object); got != c.want {
			t.Errorf("%s: got %t, want %t", name, got, c.want)
		}
	}
}

func TestNodeQueries(t *testing.T) {
	c := newTestCluster(basics(), taintedNode("a", corev1.Taint{Key: "boot", Effect: corev1.TaintEffectNoSchedule}),
		slice("half", "p", "nodeName: a, pool: {resourceSliceCount: 2}"), fixture.DeviceClass("fabric"),
		slice("fabric", "fabric", "driver: fabric, allNodes: true, "+devices("")))
	tolerant := NewPod(podOf("tolerations: [{operator: Exists}]"))
	if !c.Accepts("a", tolerant) || c.Accepts("a", NewPod(podOf(""))) || c.Accepts("b", tolerant) {
		t.Error("want only the tolerant pod accepted, and only on a")
	}
	c.SetClassifier(nodestate.NewClassifier([]*v1alpha1.ReadinessRule{edit(&v1alpha1.ReadinessRule{}, "spec: {taint: {key: boot}}")}))
	if _, state := c.Node("a"); state != nodestate.Starting || c.Accepts("a", tolerant) {
		t.Errorf("with the rule, the node is %s", state)
	}
	if got := c.LocalSlices("a"); len(got) != 1 || len(got[0].Spec.Devices) != 8 {
		t.Errorf("got local slices %v, want the one complete pool", got)
	}
	if !c.ServedLocally(t.Context(), gpuClass) || c.ServedLocally(t.Context(), "fabric") {
		t.Error("want only the GPU class served locally")
	}
}

func usageOf(yaml string) v1alpha1.Usage {
	usage := edit(&v1alpha1.Usage{Resources: corev1.ResourceList{}}, "{%s}", strings.ReplaceAll(yaml, "GPU", gpuClass))
	return *usage
}

func TestUsage(t *testing.T) {
	sharable := func(policy string) *resourcev1.ResourceSlice {
		return slice("a-"+fixture.GPUDriver, "a", "nodeName: a, "+devices("allowMultipleAllocations: true, capacity: {memory: {value: 80Gi, "+policy+"}}"))
	}
	for name, c := range map[string]struct {
		cluster               []runtime.Object
		pod                   *corev1.Pod
		least, likely, placed string
	}{
		"template": {nil, gpuPod(2), "devices: {GPU: 2}", "devices: {GPU: 2}", "devices: {GPU: 2}"},
		"All":      {objects(exactly("allocationMode: All")), customPod(), "devices: {GPU: 1}", "devices: {GPU: 1}", "devices: {GPU: 4}"},
		"admin":    {objects(exactly("adminAccess: true")), customPod(), "", "", ""},
		"firstAvailable": {objects(template("requests: [{name: r, firstAvailable: [{name: a, deviceClassName: gpu.nvidia.com, count: 8}, {name: b, deviceClassName: gpu.nvidia.com}]}]")),
			customPod(), "", "devices: {GPU: 8}", "devices: {GPU: 1}"},
		"share":            {objects(sharable(""), exactly("capacity: {requests: {memory: 20Gi}}")), customPod(), "", "devices: {GPU: 1}", "devices: {GPU: 250m}"},
		"share by default": {objects(sharable("requestPolicy: {default: 8Gi}")), gpuPod(1), "", "devices: {GPU: 1}", "devices: {GPU: 100m}"},
		"named": {objects(allocated("c", "a", 0, 1)), fixture.Pod("pod", fixture.NamedClaim("c")),
			"claims: [{name: c, devices: {GPU: 2}}]", "claims: [{name: c, devices: {GPU: 2}}]", "claims: [{name: c, devices: {GPU: 2}}]"},
		"extended": {objects(providing(gpuClass, 0)), fixture.Pod("pod", fixture.Limit(fixture.GPUResource, "2")),
			"resources: {nvidia.com/gpu: 2}", "resources: {nvidia.com/gpu: 2}", "resources: {nvidia.com/gpu: 2}"},
	} {
		t.Run(name, func(t *testing.T) {
			cluster, request := newTestCluster(basics(), gpuNode("a", 4), c.cluster), gang(1, c.pod)
			needs, err := cluster.Needs(request.PodSets[0].Pod)
			result := cluster.View().Place(t.Context(), request)
			if err != nil || !result.Fits || needs.Key == "" {
				t.Fatalf("needs %v, error %v, %s", needs, err, result.Message())
			}
			want := []v1alpha1.Usage{usageOf(c.least), usageOf(c.likely), usageOf(c.placed)}
			if diff := cmp.Diff(want, []v1alpha1.Usage{needs.Least, needs.Likely, result.Assignments[0].Usage}); diff != "" {
				t.Errorf("least, likely and placed (-want +got):\n%s", diff)
			}
		})
	}
}

func TestSettled(t *testing.T) {
	pod, claim := running("x", "job", "a", 0, 1)
	Strip(pod)
	Strip(claim)
	c := newTestCluster()
	if _, settled := c.Settled(pod); settled {
		t.Error("settled before its claim was seen")
	}
	c.Set(claim)
	usage, settled := c.Settled(pod)
	if diff := cmp.Diff(usageOf("devices: {GPU: 2}"), usage); !settled || diff != "" {
		t.Errorf("settled %t, usage (-want +got):\n%s", settled, diff)
	}
	if _, settled := c.Settled(edit(pod, "status: {extendedResourceClaimStatus: {resourceClaimName: unseen}}")); settled {
		t.Error("settled before the claim for its extended resource was seen")
	}
	if _, settled := c.Settled(cpuPod("1")); settled {
		t.Error("settled before it was bound")
	}
}

func TestStripPod(t *testing.T) {
	const kept = `{metadata: {labels: {a: b}, ownerReferences: [{name: job}], annotations: {gpugate.dev/stamp: s %s}},
		spec: {nodeName: a, schedulingGates: [{name: g}], containers: [{name: c, resources: {requests: {cpu: 1}} %s}]},
		status: {phase: Running, conditions: [{type: PodScheduled}, {type: DisruptionTarget} %s] %s}}`
	pod := edit(&corev1.Pod{}, kept, ", other: x", ", env: [{name: TOKEN, value: secret}]", ", {type: Ready}",
		", containerStatuses: [{name: c, allocatedResources: {cpu: 1}}]")
	Strip(pod)
	if diff := cmp.Diff(edit(&corev1.Pod{}, kept, "", "", "", ""), pod); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestFeatureOverrides(t *testing.T) {
	features, err := FeaturesFor(version.MustParse("1.34.2"), map[string]bool{"DRADeviceTaints": true, "DRAAdminAccess": false})
	if got := features.allocator; err != nil || !got.DeviceTaints || got.AdminAccess || got.ConsumableCapacity || !got.PrioritizedList {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := FeaturesFor(nil, map[string]bool{"DRATypo": true}); err == nil || !strings.Contains(err.Error(), `"DRATypo"`) {
		t.Errorf("got %v, want an error that names the gate", err)
	}
}

func TestMemoIsBounded(t *testing.T) {
	m := newMemo(10, func(int) int { return 1 })
	for i := range 1000 {
		m.put(digest(i), i)
		if _, ok := m.get(0); !ok {
			t.Fatalf("after %d entries, the one in use was dropped", i)
		}
	}
	if size := len(m.young) + len(m.old); size > 20 {
		t.Errorf("it holds %d entries", size)
	}
}
