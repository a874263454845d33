package engine_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/kueue"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

// modelKueue is a world with a Queue in front of ClusterQueue "ours", and none in front
// of "theirs". Each has 16 GPUs. The test says when Kueue gives quota and where pods go;
// test/operators runs the real Kueue.
type modelKueue struct {
	*world
	workloads map[string]*modelWorkload
}

// modelWorkload has one pod of 8 GPUs.
type modelWorkload struct {
	queue, ownerKind           string
	created, quotaSince        time.Time
	gated, parked, deactivated bool
}

func newKueue(t failer) *modelKueue {
	front := fixture.Queue("front")
	front.Spec.Kueue.ClusterQueues, front.Spec.ScaleUp.Method = []string{"ours"}, v1alpha1.ScaleUpNone
	k := &modelKueue{world: newWorld(t, front), workloads: map[string]*modelWorkload{}}
	k.options.Kueue.Enabled = true
	k.restart()
	return k
}

func (k *modelKueue) restart() {
	k.world.restart()
	k.observe("kind: ResourceFlavor, metadata: {name: any}")
	for _, name := range []string{"ours", "theirs"} {
		k.observe("kind: LocalQueue, metadata: {namespace: default, name: %[1]s}, spec: {clusterQueue: %[1]s}", name)
		k.observe(`kind: ClusterQueue, metadata: {name: %s}, spec: {namespaceSelector: {}, resourceGroups: [
{coveredResources: [nvidia.com/gpu], flavors: [{name: any, resources: [{name: nvidia.com/gpu, nominalQuota: 16}]}]}]}`, name)
	}
	for _, name := range slices.Sorted(maps.Keys(k.workloads)) {
		k.change(name, func(*modelWorkload) {})
	}
	k.engine.SetKueueComplete()
}

func (k *modelKueue) observe(format string, args ...any) {
	var generic unstructured.Unstructured
	if err := yaml.Unmarshal([]byte("{"+fmt.Sprintf(format, args...)+"}"), &generic); err != nil {
		k.t.Fatalf("%v", err)
	}
	object, err := kueue.Read(&generic)
	if err != nil {
		k.t.Fatalf("%v", err)
	}
	k.engine.ObserveKueue(object, true)
	k.busy = true
}

func (k *modelKueue) change(name string, change func(*modelWorkload)) {
	w := k.workloads[name]
	change(w)
	var annotations, status string
	if w.gated {
		annotations += "kueue.x-k8s.io/admission-gated-by: " + v1alpha1.SchedulingGate + ","
	}
	if w.parked {
		annotations += v1alpha1.AnnotationDeactivated + `: "true",`
	}
	if !w.quotaSince.IsZero() {
		status = fmt.Sprintf(`conditions: [{type: QuotaReserved, status: "True", lastTransitionTime: %q}, {type: Admitted, status: "True"}],
admission: {clusterQueue: %s, podSetAssignments: [{name: main, flavors: {nvidia.com/gpu: any}, resourceUsage: {nvidia.com/gpu: 8}}]}`,
			w.quotaSince.Format(time.RFC3339), w.queue)
	}
	k.serial++
	k.observe(`kind: Workload, metadata: {namespace: default, name: %[1]s, uid: %[1]s, resourceVersion: %q, creationTimestamp: %q,
annotations: {%s}, ownerReferences: [{kind: %s}]}, status: {%s}, spec: {queueName: %s, active: %t,
podSets: [{name: main, count: 1, template: {spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 8}}}]}}}]}`,
		name, strconv.Itoa(k.serial), w.created.Format(time.RFC3339), annotations, w.ownerKind, status, w.queue, !w.parked && !w.deactivated)
}

// create makes the gated Workload of a Job in "ours", unless the changes say otherwise.
func (k *modelKueue) create(name string, changes ...func(*modelWorkload)) {
	k.workloads[name] = &modelWorkload{queue: "ours", ownerKind: "Job", created: k.now, gated: true}
	k.change(name, func(w *modelWorkload) {
		for _, change := range changes {
			change(w)
		}
	})
}

// start gives a Workload quota, and a pod on the node, which may be none.
func (k *modelKueue) start(name, node string) {
	k.change(name, func(w *modelWorkload) { w.quotaSince = k.now })
	pod := fixture.Pod(name, fixture.Limit(fixture.GPUResource, "8"), fixture.AnnotatePods(kueue.WorkloadAnnotation, name))
	pod.UID, pod.Labels, pod.Spec.NodeName = types.UID("pod-"+name), map[string]string{kueue.PodSetLabel: "main"}, node
	pod.Spec.Containers[0].Resources.Requests = pod.Spec.Containers[0].Resources.Limits
	k.set(pod)
}

// stop takes both back.
func (k *modelKueue) stop(name string) {
	k.change(name, func(w *modelWorkload) { w.quotaSince = time.Time{} })
	k.unset(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}})
}

func (k *modelKueue) addNodes(names ...string) {
	for _, name := range names {
		k.set(fixture.Node{Name: name, GPUs: 8, DevicePlugin: true}.Objects()...)
	}
}

func (k *modelKueue) settle() {
	k.t.Helper()
	release := func(w *modelWorkload) { w.gated, w.parked = false, false }
	for range 200 {
		out := k.decideAndWrite()
		for _, outsider := range out.Outsiders {
			k.change(outsider.Ref.Name, release)
		}
		for _, intent := range out.Intents {
			switch name := intent.Ticket.Spec.JobRef.Name; intent.Step {
			case engine.Resume:
				k.change(name, release)
			case engine.Suspend:
				k.change(name, func(w *modelWorkload) { w.parked = true })
				k.stop(name)
			}
		}
		if !k.busy {
			return
		}
	}
	k.t.Fatalf("the system does not settle: %v", slices.Collect(maps.Values(k.tickets)))
}

func (k *modelKueue) pass(d time.Duration) {
	k.t.Helper()
	for k.settle(); d > 0; d -= time.Second {
		k.now = k.now.Add(time.Second)
		k.settle()
	}
}

func (k *modelKueue) ticketOf(name string) *v1alpha1.Ticket { return k.tickets[types.UID(name)] }

// expect checks a Workload's reason, and whether it is "gated", "parked" or "open" to Kueue.
func (k *modelKueue) expect(name, reason, hold string) {
	k.t.Helper()
	k.settle()
	got, verdict := "open", verdictOf(k.ticketOf(name))
	if w := k.workloads[name]; w.parked {
		got = "parked"
	} else if w.gated {
		got = "gated"
	}
	if verdict.Reason != reason || got != hold {
		k.t.Fatalf("Workload %s is %s and %s (%s), want %s and %s", name, got, verdict.Reason, verdict.Message, hold, reason)
	}
}
