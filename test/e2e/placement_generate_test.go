package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/gpugate/gpugate/internal/fixture"
)

// placementCase is a small random cluster with one or two jobs. Many share a
// control plane: each has its own namespace, nodes, pools and topology label.
type placementCase struct {
	name   string
	random *rand.Rand
	minor  uint // of the server

	nodes []string
	// objects are created first. Load is pods in no queue, which always fit.
	objects []client.Object
	load    []*corev1.Pod
	jobs    []*batchv1.Job
	// daemonSet, if set, has no pods until the jobs have been judged.
	daemonSet *appsv1.DaemonSet
	// submitted has, by job, the Job itself or the pods of a group.
	submitted map[string][]client.Object

	features sets.Set[string]
	// plain cases have none of the inexact features.
	plain bool
}

// inexactFeatures let greedy placement miss an arrangement, or make gpugate stricter than the scheduler on purpose.
var inexactFeatures = sets.New("starting node", "pool for a zone", "pool for all nodes", "per-device nodes", "require-same", "spread",
	"pod affinity", "affinity to itself", "pod anti-affinity", "anti-affinity to itself", "running pod's anti-affinity",
	"several pod shapes", "new ReadWriteOnce volume")

func (c *placementCase) exact() bool {
	// The scheduler of 1.34 still allocates from a pool that is incomplete.
	return len(c.features.Intersection(inexactFeatures)) == 0 && (c.minor > 34 || !c.features.Has("incomplete pool"))
}

// sinceMinor is when a feature is on by default.
var sinceMinor = map[string]uint{
	"partitions": 36, "shared devices": 36, "device taints": 36, "binding conditions": 36, "per-device nodes": 36,
	"capacity request": 36, "device toleration": 36, "distinctAttribute": 36, "taint rule": 37,
}

func newPlacementCase(seed uint64, minor uint) *placementCase {
	c := &placementCase{name: fmt.Sprint("seed-", seed), random: rand.New(rand.NewPCG(seed, 0)), minor: minor, features: sets.New[string](), plain: seed%2 == 0}
	c.submitted = map[string][]client.Object{}
	c.add(`{apiVersion: v1, kind: Namespace, metadata: {name: CASE, labels: {resource.kubernetes.io/admin-access: "true"}}}`)
	for i := range 2 + c.random.IntN(3) {
		c.addNode(fmt.Sprintf("%s-node-%d", c.name, i))
	}
	c.addSpanningPool()
	if c.pick(6, "LimitRange") != "" {
		c.add(`{apiVersion: v1, kind: LimitRange, metadata: {name: l, namespace: CASE}, spec: {limits: [{type: Container, defaultRequest: {memory: 5Gi}}]}}`)
	}
	for i := range 1 + c.random.IntN(2) {
		c.addJob(fmt.Sprint("job-", i))
	}
	if !c.features.Has("several pod shapes") && c.pick(2, "ResourceQuota") != "" {
		// The scope leaves out the pods that are in no queue.
		c.add(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: q, namespace: CASE}, spec: {scopes: [Terminating], hard: {pods: %d, requests.cpu: %d}}}`,
			c.oneOf(2, 4, 8), c.oneOf(6, 12, 24))
		for _, job := range c.jobs {
			job.Spec.Template.Spec.ActiveDeadlineSeconds = new(int64(86400))
		}
	}
	if c.pick(3, "DaemonSet") != "" {
		// Its pod fits beside any load.
		c.decode(&c.daemonSet, `{metadata: {name: agent, namespace: CASE}, spec: {selector: {matchLabels: {app: agent}}, template: {metadata: {labels: {app: agent}},
			spec: {nodeSelector: {case: CASE}, tolerations: [{operator: Exists}], containers: [{name: main, image: agent, resources: {requests: {cpu: 2, memory: 2Gi}}}]}}}}`)
		c.objects = append(c.objects, c.daemonSet)
	}
	return c
}

// pick returns one of the features and notes it. It returns none, with that weight, or if the case cannot have the feature.
func (c *placementCase) pick(none int, features ...string) string {
	i := c.random.IntN(none+len(features)) - none
	if i < 0 || c.minor < sinceMinor[features[i]] || c.plain && inexactFeatures.Has(features[i]) {
		return ""
	}
	c.features.Insert(features[i])
	return features[i]
}

func (c *placementCase) oneOf(values ...int) int { return values[c.random.IntN(len(values))] }

// decode reads YAML in which CASE stands for the case's name and GPU for the driver and its class.
func (c *placementCase) decode(into any, format string, args ...any) {
	text := strings.NewReplacer("CASE", c.name, "GPU", fixture.GPUClass).Replace(fmt.Sprintf(format, args...))
	if err := yaml.UnmarshalStrict([]byte(text), into); err != nil {
		panic(fmt.Sprintf("%v in %s", err, text))
	}
}

func (c *placementCase) add(format string, args ...any) {
	object := &unstructured.Unstructured{}
	c.decode(&object.Object, format, args...)
	c.objects = append(c.objects, object)
}

func (c *placementCase) zoneLabel() string { return c.name + "/zone" }

func (c *placementCase) addNode(name string) {
	c.nodes = append(c.nodes, name)
	description := fixture.Node{Name: name, CPU: fmt.Sprint(c.oneOf(8, 16, 32)), Memory: "32Gi",
		Labels: map[string]string{"case": c.name, c.zoneLabel(): fmt.Sprint("z", c.oneOf(0, 1))}}
	node := description.Node()
	switch c.pick(16, "cordon", "node taint", "starting node", "few pod slots", "PreferNoSchedule", "PreferNoSchedule") {
	case "cordon":
		node.Spec.Unschedulable = true
	case "node taint":
		node.Spec.Taints = []corev1.Taint{{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}}
	case "PreferNoSchedule":
		node.Spec.Taints = []corev1.Taint{{Key: "spot", Effect: corev1.TaintEffectPreferNoSchedule}}
	case "starting node":
		node.Spec.Taints = []corev1.Taint{fixture.StartupTaint}
	case "few pod slots":
		node.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("2")
	}
	gpus, kind := c.oneOf(2, 4, 4, 8), c.pick(9, "device plugin", "device plugin", "partitions", "shared devices", "shared devices",
		"device taints", "taint rule", "binding conditions", "incomplete pool", "old generation", "missing attribute")
	if kind == "device plugin" {
		node.Status.Capacity[fixture.GPUResource] = *resource.NewQuantity(int64(gpus), resource.DecimalSI)
		node.Status.Allocatable[fixture.GPUResource] = node.Status.Capacity[fixture.GPUResource]
	} else {
		c.addDevices(name, kind, gpus)
	}
	c.objects = append(c.objects, node)
	if c.pick(1, "running pods") != "" {
		c.addLoad(name, kind)
	}
}

func (c *placementCase) addSlice(name, pool, spec string) {
	c.add(`{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: %s}, spec: {pool: {%s}, %s}}`, name, pool, spec)
}

func (c *placementCase) addDevices(node, kind string, gpus int) {
	product, count := []string{"H100", "H100", "L4"}[c.random.IntN(3)], 1
	devices := make([]string, gpus)
	for i := range devices {
		attributes := fmt.Sprintf("type: {string: gpu}, index: {int: %d}, root: {int: %d}", i, i/2)
		if kind != "missing attribute" {
			attributes += ", product: {string: " + product + "}"
		}
		more := ""
		switch {
		case kind == "partitions":
			more = fmt.Sprintf("consumesCounters: [{counterSet: card, counters: {slices: {value: '%d'}}}]", c.oneOf(1, 2, 3))
		case kind == "shared devices" && i < 2:
			more = "allowMultipleAllocations: true"
		case kind == "device taints" && i%3 == 0:
			more = "taints: [{key: worn, effect: NoSchedule}]"
		case kind == "binding conditions":
			more = "bindingConditions: [Attached], bindingFailureConditions: [Failed]"
		}
		devices[i] = fmt.Sprintf("{name: gpu-%d, attributes: {%s}, capacity: {memory: {value: 80Gi}}, %s}", i, attributes, more)
	}
	pool := func(generation, count int) string {
		return fmt.Sprintf("name: %s, generation: %d, resourceSliceCount: %d", node, generation, count)
	}
	local := "driver: GPU, nodeName: " + node
	switch kind {
	case "partitions":
		count = 2
		c.addSlice(node+"-counters", pool(2, count), local+", sharedCounters: [{name: card, counters: {slices: {value: '7'}}}]")
	case "incomplete pool":
		count = 2
	case "old generation":
		c.addSlice(node+"-old", pool(1, 1), local+", devices: [{name: old, attributes: {type: {string: gpu}}}]")
	case "taint rule":
		c.add(`{apiVersion: resource.k8s.io/v1, kind: DeviceTaintRule, metadata: {name: %[1]s},
			spec: {deviceSelector: {pool: %[1]s, device: gpu-1}, taint: {key: worn, effect: NoSchedule}}}`, node)
	}
	c.addSlice(node, pool(2, count), local+", devices: ["+strings.Join(devices, ", ")+"]")
}

const (
	inZone0   = "{nodeSelectorTerms: [{matchExpressions: [{key: CASE/zone, operator: In, values: [z0]}]}]}"
	inAnyZone = "{nodeSelectorTerms: [{matchExpressions: [{key: CASE/zone, operator: Exists}]}]}"
)

// addSpanningPool adds channels of the class fabric, which several nodes reach.
func (c *placementCase) addSpanningPool() {
	const pool, channels = "name: CASE, generation: 1, resourceSliceCount: 1", "devices: [{name: a}, {name: b}, {name: c}]"
	switch c.pick(9, "pool for a zone", "pool for all nodes", "per-device nodes") {
	case "pool for a zone":
		c.addSlice(c.name, pool, "driver: fabric.example.com, nodeSelector: "+inZone0+", "+channels)
	case "pool for all nodes":
		c.addSlice(c.name, pool, "driver: fabric.example.com, nodeSelector: "+inAnyZone+", "+channels)
	case "per-device nodes":
		c.addSlice(c.name, pool, fmt.Sprintf(`driver: fabric.example.com, perDeviceNodeSelection: true,
			devices: [{name: a, nodeName: %s}, {name: b, nodeSelector: %s}, {name: c, nodeSelector: %s}]`, c.nodes[0], inZone0, inAnyZone))
	default:
		return
	}
	c.features.Insert("spanning pool")
}

// addLoad adds a pod that the scheduler will bind to the node before any job is judged.
func (c *placementCase) addLoad(node, kind string) {
	pod := fixture.Pod("on-"+node, fixture.InNamespace(c.name), fixture.OnNodes(corev1.LabelHostname, node),
		fixture.Limit(corev1.ResourceCPU, fmt.Sprint(c.oneOf(1, 4, 6))), fixture.Limit(corev1.ResourceMemory, "8Gi"))
	pod.Labels = map[string]string{"app": "db"}
	pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	switch c.pick(6, "host port in use", "running pod's anti-affinity") {
	case "host port in use":
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80}}
	case "running pod's anti-affinity":
		c.decode(&pod.Spec, podRule, "podAntiAffinity", "job-0", corev1.LabelHostname)
	}
	fields := ""
	switch kind {
	case "incomplete pool", "binding conditions":
		c.load = append(c.load, pod)
		return
	case "device plugin":
		pod.Spec.Containers[0].Resources.Limits[fixture.GPUResource] = resource.MustParse("1")
		c.load = append(c.load, pod)
		return
	case "shared devices":
		fields = "capacity: {requests: {memory: 30Gi}}"
	case "", "old generation":
		fields = fmt.Sprint("count: ", c.oneOf(1, 2))
	}
	c.addClaim(pod.Name, exactRequest("r", fields))
	pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpus", ResourceClaimName: &pod.Name}}
	c.load = append(c.load, pod)
}

func (c *placementCase) String() string {
	return fmt.Sprintf("%s (%s)", c.name, strings.Join(sets.List(c.features), ", "))
}
