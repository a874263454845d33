package placement

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/internal/fixture"
)

func exactly(fields string) *resourcev1.ResourceClaimTemplate {
	return template("requests: [{name: r, exactly: {deviceClassName: gpu.nvidia.com, " + fields + "}}]")
}

func selecting(expression string) *resourcev1.ResourceClaimTemplate {
	return fixture.ClaimTemplate("custom", gpuClass, 1, expression)
}

// devices lists GPUs gpu-0 and up in YAML, each with further fields.
func devices(fields ...string) string {
	for i := range fields {
		fields[i] = fmt.Sprintf("{name: gpu-%d, attributes: {type: {string: gpu}}, %s}", i, fields[i])
	}
	return "devices: [" + strings.Join(fields, ", ") + "]"
}

func taintRule(selector, effect string) *resourcev1.DeviceTaintRule {
	return edit(&resourcev1.DeviceTaintRule{}, "{metadata: {name: rule}, spec: {deviceSelector: %s, taint: {key: bad, effect: %s}}}", selector, effect)
}

func TestClaims(t *testing.T) {
	a, b := gpuNode("a", 4), gpuNode("b", 8)
	shared := fixture.Pod("pod", fixture.NamedClaim("shared"))
	sharedWithCPU := fixture.Pod("pod", fixture.NamedClaim("shared"), fixture.Limit(corev1.ResourceCPU, "8"))
	choices := template(`requests: [{name: r, firstAvailable: [
		{name: big, deviceClassName: gpu.nvidia.com, count: 6}, {name: small, deviceClassName: gpu.nvidia.com, count: 2}]}]`)
	crowded := allocated("shared", "a", 0)
	crowded.Status.ReservedFor = make([]resourcev1.ResourceClaimConsumerReference, resourcev1.ResourceClaimReservedForMaxSize-1)
	monitor := allocated("monitor", "a", 0)
	monitor.Status.Allocation.Devices.Results[0].AdminAccess = new(true)
	sameRoot := func(count int) *resourcev1.ResourceClaimTemplate {
		return template(fmt.Sprintf(`requests: [{name: r, exactly: {deviceClassName: gpu.nvidia.com, count: %d}}],
			constraints: [{matchAttribute: resource.kubernetes.io/pcieRoot}]`, count))
	}
	runPlaceCases(t, []placeCase{
		{name: "fullest node first", cluster: objects(a, b, allocated("x", "b", 0, 1, 2, 3, 4, 5)), pod: gpuPod(2), count: 2, on: "a b"},
		{name: "one claim for each pod", cluster: objects(a), pod: gpuPod(1), count: 5, noFit: "4 of 5 pods fit"},
		{name: "defaults to one device", cluster: objects(a, exactly("")), pod: customPod(), count: 4, on: "a a a a"},
		{name: "several claims compete", cluster: objects(a), pod: fixture.Pod("pod", fixture.GPUs(2), fixture.GPUs(3)), noFit: "fewer than 5 free"},
		{name: "several claims fit", cluster: objects(a, b), pod: fixture.Pod("pod", fixture.GPUs(2), fixture.GPUs(3)), on: "b"},
		{name: "a named claim is allocated once", cluster: objects(a, fixture.Claim("shared", gpuClass, 4)), pod: shared, count: 3, on: "a a a"},
		{name: "a named claim confines the gang", cluster: objects(a, b, fixture.Claim("shared", gpuClass, 1)), pod: sharedWithCPU, count: 9,
			noFit: `1 cannot reach the devices of ResourceClaim "shared"`},
		{name: "another first node is tried for a named claim", pod: sharedWithCPU, count: 3, on: "b b b",
			cluster: objects(fixture.Node{Name: "a", GPUs: 4, CPU: "16"}, b, fixture.Claim("shared", gpuClass, 1))},
		{name: "an allocated claim picks the node", cluster: objects(a, b, allocated("shared", "b", 0)), pod: shared, on: "b"},
		{name: "a claim has room for 256 pods", cluster: objects(a, crowded), pod: shared, count: 2, noFit: "past 256 pods"},
		{name: "firstAvailable falls back", cluster: objects(b, choices), pod: customPod(), count: 2, on: "b b"},
		{name: "firstAvailable takes its first choice", cluster: objects(b, choices), pod: customPod(), count: 3, noFit: "2 of 3"},
		{name: "All needs every device", cluster: objects(a, b, allocated("x", "a", 0), exactly("allocationMode: All")), pod: customPod(), on: "b"},
		{name: "All needs one device", cluster: objects(gpuNode("a", 0), exactly("allocationMode: All")), pod: customPod(), noFit: "no gpu.nvidia.com devices"},
		{name: "All beside an incomplete pool is not invalid", pod: customPod(), noFit: "is currently being updated",
			cluster: objects(a, exactly("allocationMode: All"), slice("s", "p", "nodeName: a, pool: {resourceSliceCount: 2}"))},
		{name: "a constraint holds", cluster: objects(b, sameRoot(4)), pod: customPod(), count: 2, on: "b b"},
		{name: "a constraint fails", cluster: objects(b, sameRoot(5)), pod: customPod(), noFit: "the same resource.kubernetes.io/pcieRoot"},
		{name: "admin access reaches used devices", cluster: objects(a, allocated("x", "a", 0, 1, 2, 3), exactly("count: 4, adminAccess: true")),
			pod: customPod(), count: 2, on: "a a"},
		{name: "admin access occupies nothing", cluster: objects(a, monitor), pod: gpuPod(4), on: "a"},
	})
}

func TestDevicesAndPools(t *testing.T) {
	a, bare, other := gpuNode("a", 4), gpuNode("a", 0, "rack=1"), gpuNode("b", 0, "rack=2")
	tainted := slice("s", "a", "nodeName: a, "+devices("taints: [{key: bad, effect: NoSchedule}]"))
	partitions := objects(bare,
		slice("counters", "a", "nodeName: a, pool: {resourceSliceCount: 2}, sharedCounters: [{name: card, counters: {memory: {value: 80}}}]"),
		slice("devices", "a", "nodeName: a, pool: {resourceSliceCount: 2}, "+devices(
			"consumesCounters: [{counterSet: card, counters: {memory: {value: 40}}}]",
			"consumesCounters: [{counterSet: card, counters: {memory: {value: 40}}}]",
			"consumesCounters: [{counterSet: card, counters: {memory: {value: 80}}}]")))
	combined := func(name string, count, firstDevice int) *resourcev1.ResourceSlice {
		const half = "consumesCounters: [{counterSet: card, counters: {memory: {value: 40}}}]"
		s := slice(name, "a", fmt.Sprintf("nodeName: a, pool: {resourceSliceCount: %d}, sharedCounters: [{name: card, counters: {memory: {value: 80}}}], %s",
			count, devices(half, half, half)))
		for i := range s.Spec.Devices {
			s.Spec.Devices[i].Name = fmt.Sprint("gpu-", firstDevice+i)
		}
		return s
	}
	sharable := objects(bare, exactly("capacity: {requests: {memory: 30Gi}}"),
		slice("s", "a", "nodeName: a, "+devices("allowMultipleAllocations: true, capacity: {memory: {value: 80Gi}}")))
	attached := objects(bare, slice("s", "a", "nodeName: a, "+devices("bindingConditions: [Attached], bindingFailureConditions: [Failed]")))
	const rack2 = "nodeSelector: {nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: In, values: ['2']}]}]}"
	apart := podOf("containers: [{name: c, ports: [{hostPort: 80}]}]", fixture.GPUs(1))
	runPlaceCases(t, []placeCase{
		{name: "device taint", cluster: objects(bare, tainted), pod: gpuPod(1), noFit: "devices tainted bad"},
		{name: "tolerated device taint", cluster: objects(bare, tainted, exactly("tolerations: [{key: bad}]")), pod: customPod(), on: "a"},
		{name: "device taints are off in 1.35", server: "1.35", cluster: objects(bare, tainted), pod: gpuPod(1), on: "a"},
		{name: "rule for one device", cluster: objects(a, taintRule("{device: gpu-1}", "NoExecute")), pod: gpuPod(1), count: 4, noFit: "3 of 4"},
		{name: "rule before the slice", cluster: objects(taintRule("{}", "NoSchedule"), a), pod: gpuPod(1), noFit: "devices tainted bad"},
		{name: "rule for another pool", cluster: objects(a, taintRule("{pool: b}", "NoSchedule")), pod: gpuPod(4), on: "a"},
		{name: "rule with no selector", cluster: objects(a, taintRule("null", "NoSchedule")), pod: gpuPod(4), on: "a"},
		{name: "rule with no effect", cluster: objects(a, taintRule("{}", "None")), pod: gpuPod(4), on: "a"},
		{name: "partitions share counters", cluster: partitions, pod: gpuPod(1), count: 3, noFit: "2 of 3 pods fit; 1 node: 1 has free devices only where other partitions"},
		{name: "counters and partitions in one slice", server: "1.34", cluster: objects(bare, combined("s", 1, 0)), pod: gpuPod(1), count: 3,
			noFit: "2 of 3 pods fit; 1 node: 1 has free devices only where other partitions"},
		{name: "such slices reuse a counter set's name", server: "1.34", cluster: objects(bare, combined("s", 2, 0), combined("t", 2, 3)), pod: gpuPod(1), count: 4, on: "a a a a"},
		{name: "one such slice of two", server: "1.34", cluster: objects(bare, combined("s", 2, 0)), pod: gpuPod(1), noFit: "not published all"},
		{name: "shares fit", cluster: sharable, pod: customPod(), count: 2, on: "a a"},
		{name: "shares run out", cluster: sharable, pod: customPod(), count: 3, noFit: "too little capacity"},
		{name: "shares are off in 1.34", server: "1.34", cluster: sharable, pod: customPod(), invalid: "DRAConsumableCapacity"},
		{name: "binding conditions", cluster: attached, pod: gpuPod(1), on: "a"},
		{name: "binding conditions are off in 1.34", server: "1.34", cluster: attached, pod: gpuPod(1), noFit: "0 of 1"},
		{name: "only the newest generation counts", pod: gpuPod(2), noFit: "fewer than 2 suitable",
			cluster: objects(a, slice("s", "a", "nodeName: a, pool: {generation: 2}, "+devices("")))},
		{name: "a new generation is incomplete", pod: gpuPod(1), noFit: "not published all",
			cluster: objects(a, slice("s", "a", "nodeName: a, pool: {generation: 2, resourceSliceCount: 2}, "+devices("")))},
		{name: "duplicate devices invalidate a pool", pod: gpuPod(1), noFit: "invalid resource pool", cluster: objects(bare,
			slice("s", "a", "nodeName: a, pool: {resourceSliceCount: 2}, "+devices("")), slice("t", "a", "nodeName: a, pool: {resourceSliceCount: 2}, "+devices("")))},
		{name: "nodes that reuse a pool's name", pod: gpuPod(1), count: 2, on: "a b", cluster: objects(bare, other,
			slice("s", "p", "nodeName: a, "+devices("")), slice("t", "p", "nodeName: b, devices: [{name: other, attributes: {type: {string: gpu}}}]"))},
		{name: "a pool for all nodes is counted once", cluster: objects(bare, other, slice("s", "p", "allNodes: true, "+devices(""))), pod: apart, count: 2, noFit: "1 of 2"},
		{name: "a pool for all nodes serves each", cluster: objects(bare, other, slice("s", "p", "allNodes: true, "+devices("", ""))), pod: apart, count: 2, on: "a b"},
		{name: "a pool with a node selector", cluster: objects(bare, other, slice("s", "p", rack2+", "+devices(""))), pod: gpuPod(1), on: "b"},
		{name: "devices that select their nodes", pod: gpuPod(1), count: 2, on: "a b",
			cluster: objects(bare, other, slice("s", "p", "perDeviceNodeSelection: true, "+devices("nodeName: a", rack2)))},
		{name: "a named claim from a pool for all nodes", pod: podOf("containers: [{name: c, ports: [{hostPort: 80}]}]", fixture.NamedClaim("shared")), count: 2, on: "a b",
			cluster: objects(bare, other, fixture.Claim("shared", gpuClass, 1), slice("s", "p", "allNodes: true, "+devices("")))},
	})
}

func TestRelabelledNodeReachesOtherDevices(t *testing.T) {
	inRack := func(rack int) string {
		return fmt.Sprintf("nodeSelector: {nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: In, values: ['%d']}]}]}", rack)
	}
	c := newTestCluster(basics(), gpuNode("a", 0, "rack=1"), slice("s", "p", "perDeviceNodeSelection: true, "+devices(inRack(1), inRack(2), inRack(2))))
	wantFits(t, c.View(), gpuPod(2), "")
	c.Set(gpuNode("a", 0, "rack=2").Node())
	wantFits(t, c.View(), gpuPod(2), "a")
}

func providing(name string, age time.Duration) *resourcev1.DeviceClass {
	class := fixture.DeviceClass(name)
	class.Spec.ExtendedResourceName = new(fixture.GPUResource)
	class.CreationTimestamp = metav1.NewTime(time.Unix(1e9, 0).Add(-age))
	return class
}

func TestExtendedResources(t *testing.T) {
	dra, plugin := gpuNode("dra", 2), fixture.Node{Name: "plugin", GPUs: 4, DevicePlugin: true}
	pod := fixture.Pod("pod", fixture.Limit(fixture.GPUResource, "2"))
	runPlaceCases(t, []placeCase{
		{name: "the choice is by node", cluster: objects(dra, plugin, providing(gpuClass, 0)), pod: pod, count: 3, on: "dra plugin plugin"},
		{name: "neither serves twice", cluster: objects(dra, plugin, providing(gpuClass, 0)), pod: pod, count: 4, noFit: "3 of 4"},
		{name: "off in 1.35", server: "1.35", cluster: objects(dra, providing(gpuClass, 0)), pod: pod, noFit: "1 has no nvidia.com/gpu"},
		{name: "no class", cluster: objects(dra), pod: pod, noFit: "1 has no nvidia.com/gpu"},
		{name: "the newest class wins", cluster: objects(dra, providing(gpuClass, time.Hour), providing(fixture.MIGClass, 0)), pod: pod, noFit: "no mig.nvidia.com devices"},
		{name: "then the first by name", cluster: objects(dra, providing(gpuClass, 0), providing(fixture.MIGClass, 0)), pod: pod, on: "dra"},
		{name: "the implicit name", cluster: objects(dra), pod: fixture.Pod("pod", fixture.Limit("deviceclass.resource.kubernetes.io/"+gpuClass, "2")), on: "dra"},
		{name: "competes with a claim", cluster: objects(dra, providing(gpuClass, 0)), noFit: "fewer than 3 free",
			pod: fixture.Pod("pod", fixture.Limit(fixture.GPUResource, "2"), fixture.GPUs(1))},
	})
}

func TestBrokenClaims(t *testing.T) {
	a := gpuNode("a", 2)
	plain := objects(gpuNode("plain", 0), slice("s", "plain", "nodeName: plain, "+devices("")))
	typo, brand := selecting("device.attributes['gpu.nvidia.com'].typo == 1"), selecting("device.attributes['gpu.nvidia.com'].brand == 'Nvidia'")
	deleting := fixture.Claim("shared", gpuClass, 1)
	deleting.DeletionTimestamp = &metav1.Time{}
	runPlaceCases(t, []placeCase{
		{name: "missing template", pod: customPod(), invalid: `ResourceClaimTemplate "custom" does not exist`},
		{name: "missing claim", pod: fixture.Pod("pod", fixture.NamedClaim("shared")), invalid: `ResourceClaim "shared" does not exist`},
		{name: "terminating claim", cluster: objects(deleting), pod: fixture.Pod("pod", fixture.NamedClaim("shared")), invalid: "being deleted"},
		{name: "missing class", cluster: objects(fixture.ClaimTemplate("custom", "nope", 1)), pod: customPod(), invalid: `DeviceClass "nope" does not exist`},
		{name: "CEL does not compile", cluster: objects(selecting("device.")), pod: customPod(), invalid: "compilation failed"},
		{name: "empty request", cluster: objects(template("requests: [{name: r}]")), pod: customPod(), invalid: "exactly and firstAvailable"},
		{name: "negative count", cluster: objects(exactly("count: -1")), pod: customPod(), invalid: "negative"},
		{name: "unknown mode", cluster: objects(exactly("allocationMode: Some")), pod: customPod(), invalid: `"Some" is not known`},
		{name: "too many devices", cluster: objects(exactly("count: 33")), pod: customPod(), invalid: "at most 32"},
		{name: "CEL fails", cluster: objects(a, typo), pod: customPod(), invalid: "no such key: typo"},
		{name: "CEL fails on a full node", cluster: objects(a, typo, allocated("x", "a", 0, 1)), pod: customPod(), invalid: "no such key: typo"},
		{name: "CEL fails on a node that the pod avoids", cluster: objects(a, typo), pod: podOf("nodeSelector: {pool: other}", fixture.FromTemplate("custom")), noFit: "node selector"},
		{name: "CEL fails on one node and fits another", cluster: objects(plain, a, brand), pod: customPod(), on: "a"},
		{name: "CEL fails on one node and waits for another", cluster: objects(plain, a, brand, allocated("x", "a", 0, 1)), pod: customPod(), noFit: "1 cannot evaluate the claim"},
		{name: "CEL fails wherever it gets that far", pod: customPod(), invalid: "no such key: typo", cluster: objects(a, fixture.Node{Name: "l4", GPUs: 1, Product: "L4"},
			selecting("device.attributes['gpu.nvidia.com'].productName != 'L4' && device.attributes['gpu.nvidia.com'].typo == 1"))},
	})
}

func TestBrokenClaimRecovers(t *testing.T) {
	c := newTestCluster(gpuNode("a", 1))
	view, request := c.View(), gang(1, customPod())
	for _, step := range objects(selecting("device.attributes['gpu.nvidia.com'].typo == 1"), fixture.DeviceClass(gpuClass), selecting("true")) {
		if result := view.Place(t.Context(), request); result.Invalid == nil {
			t.Fatalf("before the %T: %s, want it invalid", step, result.Message())
		}
		if !c.Set(step) {
			t.Errorf("the %T was reported as no change", step)
		}
	}
	if result := view.Place(t.Context(), request); !result.Fits {
		t.Error(result.Message())
	}
}
