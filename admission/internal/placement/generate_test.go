package placement

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/gpugate/gpugate/internal/fixture"
)

// The generators draw from few names, so that objects often replace and refer to each other.

func oneOf[T any](t *rapid.T, label string, values ...T) T {
	return values[rapid.IntRange(0, len(values)-1).Draw(t, label)]
}

func anyNodeName(t *rapid.T) string { return oneOf(t, "node", "a", "b", "c", "d") }
func anyPodName(t *rapid.T) string  { return oneOf(t, "pod", "p", "q", "r") }
func anyOwner(t *rapid.T) types.UID { return oneOf[types.UID](t, "owner", "one", "two", "three") }

func anyNode(t *rapid.T) fixture.Node {
	node := gpuNode(anyNodeName(t), oneOf(t, "gpus", 4, 2, 0), oneOf(t, "zone", "zone=1", "zone=2"))
	node.CPU = oneOf(t, "cpu", "8", "4")
	node.DevicePlugin = oneOf(t, "plugin", false, false, true)
	node.Taints = oneOf(t, "taints", nil, nil, []corev1.Taint{fixture.StartupTaint}, []corev1.Taint{{Key: "boot", Effect: corev1.TaintEffectNoSchedule}})
	return node
}

func anySlice(t *rapid.T) *resourcev1.ResourceSlice {
	node := anyNodeName(t)
	reach := oneOf(t, "reach", "nodeName: "+node, "nodeName: "+node, "allNodes: true",
		"nodeSelector: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: ['1']}]}]}")
	pool := oneOf(t, "generation", "", "generation: 2", "resourceSliceCount: 2")
	const sharable = "allowMultipleAllocations: true, capacity: {memory: {value: 80Gi, requestPolicy: {default: 40Gi}}}"
	content := oneOf(t, "devices", devices("", "", ""), devices("taints: [{key: bad, effect: NoSchedule}]", ""), devices(sharable, ""))
	return slice(oneOf(t, "slice", node+"-"+fixture.GPUDriver, "extra"), oneOf(t, "pool", node, "fabric"), fmt.Sprintf("%s, pool: {%s}, %s", reach, pool, content))
}

func anyTemplate(t *rapid.T) *resourcev1.ResourceClaimTemplate {
	return oneOf(t, "template",
		exactly("count: 3"), exactly("allocationMode: All"), exactly("adminAccess: true"), exactly("tolerations: [{key: bad}], count: 2"),
		exactly("capacity: {requests: {memory: 30Gi}}"), selecting("device.attributes['gpu.nvidia.com'].brand == 'Nvidia'"),
		template("requests: [{name: a, exactly: {deviceClassName: gpu.nvidia.com}}, {name: b, exactly: {deviceClassName: gpu.nvidia.com, count: 2}}]"),
		template("requests: [{name: r, firstAvailable: [{name: a, deviceClassName: gpu.nvidia.com, count: 4}, {name: b, deviceClassName: gpu.nvidia.com}]}]"))
}

func anyClaim(t *rapid.T) *resourcev1.ResourceClaim {
	name := oneOf(t, "claim", "shared", "x", "z")
	if oneOf(t, "unallocated", false, false, true) {
		return fixture.Claim(name, gpuClass, 2)
	}
	claim := allocated(name, anyNodeName(t), oneOf(t, "gpus", []int{0}, []int{1, 2})...)
	result := &claim.Status.Allocation.Devices.Results[0]
	switch oneOf(t, "kind", "local", "local", "spanning", "share") {
	case "spanning":
		result.Pool = "fabric"
		claim.Status.Allocation.NodeSelector = nil
	case "share":
		edit(result, "{shareID: %s, consumedCapacity: {memory: 40Gi}}", name)
	}
	for range oneOf(t, "consumers", 1, 2, 0) {
		claim.Status.ReservedFor = append(claim.Status.ReservedFor, resourcev1.ResourceClaimConsumerReference{Resource: "pods", Name: anyPodName(t)})
	}
	return claim
}

func anyPod(t *rapid.T) *corev1.Pod {
	spec := oneOf(t, "rules", "", "", "", "nodeSelector: {zone: '1'}", spreadOver("zone", ""), rule("podAffinity", "x", "zone", ""),
		rule("podAntiAffinity", "x", corev1.LabelHostname, "namespaceSelector: {matchLabels: {team: ml}}"),
		preferZone("2"), softRule("podAntiAffinity", "x", corev1.LabelHostname), softSpreadOver("zone"),
		mountData, mountData, "volumes: ["+ephemeral("scratch")+"]")
	return podOf(spec, fixture.Limit(corev1.ResourceCPU, oneOf(t, "cpu", "1", "3")), oneOf(t, "devices",
		fixture.GPUs(1), fixture.GPUs(2), fixture.FromTemplate("custom"), fixture.NamedClaim("shared"), fixture.Limit(fixture.GPUResource, "2"), fixture.Pods(1)))
}

func anyObjects(t *rapid.T) []runtime.Object {
	switch oneOf(t, "kind", "node", "claim", "pod", "slice", "template", "class", "rule", "namespace", "volume", "storage", "storage", "daemons") {
	case "node":
		return objects(anyNode(t))
	case "claim":
		return objects(anyClaim(t))
	case "pod":
		pod := bound(anyPodName(t), oneOf(t, "bound", anyNodeName(t), anyNodeName(t), ""), anyPod(t))
		pod.Labels[ownerLabel] = string(anyOwner(t))
		pod.Status.Phase = oneOf(t, "phase", corev1.PodRunning, corev1.PodRunning, corev1.PodFailed)
		return objects(pod)
	case "slice":
		return objects(anySlice(t))
	case "template":
		return objects(anyTemplate(t))
	case "class":
		return objects(oneOf(t, "class", providing(gpuClass, 0), fixture.DeviceClass(gpuClass), providing(fixture.MIGClass, 0)))
	case "rule":
		return objects(taintRule(oneOf(t, "selector", "{device: gpu-0}", "{pool: a}", "{pool: fabric}"), "NoSchedule"))
	case "storage":
		return objects(storageClass(oneOf(t, "class", local, "", onlyZone2)), volumeClaim(oneOf(t, "mode", "ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany")),
			localVolume(oneOf(t, "volume", "v", "w"), anyNodeName(t)))
	case "daemons":
		return objects(oneOf[runtime.Object](t, "daemons", daemonSet("2", ""), daemonSet("1", "nodeSelector: {zone: '1'}"),
			daemonSet("1", "resourceClaims: [{name: c, resourceClaimTemplateName: custom}]"), landed("a", "1")))
	case "namespace":
		return objects(edit(&corev1.Namespace{}, "metadata: {name: default, labels: {team: %s}}", oneOf(t, "team", "ml", "ops")))
	}
	return objects(edit(&corev1.PersistentVolumeClaim{}, "{metadata: {name: data}, spec: {volumeName: v}}"),
		edit(&corev1.PersistentVolume{}, "{metadata: {name: v}, spec: {nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [%q]}]}]}}}}",
			oneOf(t, "zone", "1", "2")))
}
