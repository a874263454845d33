package placement

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/gpugate/gpugate/internal/fixture"
)

// This file has the shorthand that the tests describe clusters in.

const (
	gpuClass = fixture.GPUClass
	// ownerLabel gives a test's pod the owner that SetPod is told.
	ownerLabel = "owner"
)

// objects flattens fixture nodes, objects and lists of them.
func objects(items ...any) []runtime.Object {
	var result []runtime.Object
	for _, item := range items {
		switch item := item.(type) {
		case fixture.Node:
			result = append(result, objects(item.Objects())...)
		case runtime.Object:
			result = append(result, item)
		default:
			for _, element := range reflect.ValueOf(item).Seq2() {
				result = append(result, objects(element.Interface())...)
			}
		}
	}
	return result
}

func set(c *Cluster, object runtime.Object) bool {
	if pod, ok := object.(*corev1.Pod); ok {
		return c.SetPod(pod, types.UID(pod.Labels[ownerLabel]))
	}
	return c.Set(object)
}

func newestFeatures() Features {
	features, _ := FeaturesFor(nil, nil)
	return features
}

func newTestCluster(items ...any) *Cluster { return newClusterWith(newestFeatures(), items...) }

func newClusterWith(features Features, items ...any) *Cluster {
	c := NewCluster(features)
	for _, object := range objects(items...) {
		set(c, object)
	}
	return c
}

// basics are the GPU class and the templates gpus-1 to gpus-8.
func basics() []runtime.Object {
	result := objects(fixture.DeviceClass(gpuClass))
	for n := 1; n <= 8; n++ {
		result = append(result, fixture.GPUTemplate(n))
	}
	return result
}

func gang(count int, pod *corev1.Pod) Request {
	return Request{PodSets: []PodSet{{Name: "main", Pod: NewPod(pod), Count: count, Min: count}}}
}

// edit overlays YAML on an object.
func edit[T any](object *T, format string, args ...any) *T {
	if err := yaml.UnmarshalStrict(fmt.Appendf(nil, format, args...), object); err != nil {
		panic(err)
	}
	return object
}

// with changes a value in place.
func with[T any](value T, change func(*T)) T {
	change(&value)
	return value
}

func gpuNode(name string, gpus int, labels ...string) fixture.Node {
	node := fixture.Node{Name: name, GPUs: gpus, Labels: map[string]string{}}
	for _, label := range labels {
		key, value, _ := strings.Cut(label, "=")
		node.Labels[key] = value
	}
	return node
}

func gpuPod(gpus int) *corev1.Pod { return fixture.Pod("pod", fixture.GPUs(gpus)) }

func cpuPod(cpus string) *corev1.Pod {
	return fixture.Pod("pod", fixture.Limit(corev1.ResourceCPU, cpus))
}

// podOf returns a pod with the label app=x, and this YAML over its spec.
func podOf(spec string, options ...fixture.JobOption) *corev1.Pod {
	return edit(fixture.Pod("pod", options...), "{metadata: {labels: {app: x}}, spec: {%s}}", spec)
}

func bound(name, node string, pod *corev1.Pod) *corev1.Pod {
	pod.Name = name
	pod.Spec.NodeName = node
	return pod
}

// template returns the claim template "custom", with this YAML as its devices.
func template(devices string) *resourcev1.ResourceClaimTemplate {
	return edit(&resourcev1.ResourceClaimTemplate{}, "{metadata: {name: custom}, spec: {spec: {devices: {%s}}}}", devices)
}

func customPod() *corev1.Pod { return fixture.Pod("pod", fixture.FromTemplate("custom")) }

// slice returns a slice of the GPU driver, with this YAML over its spec.
func slice(name, pool, spec string) *resourcev1.ResourceSlice {
	return edit(&resourcev1.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       resourcev1.ResourceSliceSpec{Driver: fixture.GPUDriver, Pool: resourcev1.ResourcePool{Name: pool, Generation: 1, ResourceSliceCount: 1}},
	}, "{spec: {%s}}", spec)
}

// allocated returns a claim that holds GPUs of a node.
func allocated(name, node string, gpus ...int) *resourcev1.ResourceClaim {
	claim := fixture.Claim(name, gpuClass, len(gpus))
	claim.Status.Allocation = edit(&resourcev1.AllocationResult{},
		"nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [%q]}]}]}", node)
	for _, gpu := range gpus {
		claim.Status.Allocation.Devices.Results = append(claim.Status.Allocation.Devices.Results,
			resourcev1.DeviceRequestAllocationResult{Request: "devices", Driver: fixture.GPUDriver, Pool: node, Device: fmt.Sprintf("gpu-%d", gpu)})
	}
	return claim
}

// running returns a bound pod of an owner, and the claim through which it holds GPUs.
func running(name, owner, node string, gpus ...int) (*corev1.Pod, *resourcev1.ResourceClaim) {
	pod := bound(name, node, gpuPod(len(gpus)))
	pod.Labels = map[string]string{ownerLabel: owner}
	claim := allocated(name+"-gpus", node, gpus...)
	claim.Status.ReservedFor = []resourcev1.ResourceClaimConsumerReference{{Resource: "pods", Name: name}}
	pod.Status.ResourceClaimStatuses = []corev1.PodResourceClaimStatus{{Name: pod.Spec.ResourceClaims[0].Name, ResourceClaimName: &claim.Name}}
	return pod, claim
}

// nodesOf lists a plan's nodes, sorted.
func nodesOf(assignments []Assignment) string {
	var names []string
	for _, assignment := range assignments {
		names = append(names, assignment.Node)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}
