package engine_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/gpureport"
	"github.com/gpugate/gpugate/internal/nodestate"
)

func movingOffUnhealthy(s *v1alpha1.QueueSpec) { s.MoveOffUnhealthy = true }

// gpuAt returns one of the GPUs of a node that has eight. The first job there gets the last ones.
func gpuAt(node string, index int) gpureport.GPU {
	return gpureport.Behind(&fixture.Node{Name: node, GPUs: 8}.Slices()[0].Spec.Devices[index])
}

func (w *world) changeHealth(name string, changes ...func(*corev1.Node)) {
	node := w.objects["*v1.Node/"+name].(*corev1.Node).DeepCopy()
	if node.Annotations == nil {
		node.Annotations = map[string]string{}
	}
	for _, change := range changes {
		change(node)
	}
	w.set(node)
	w.settle()
}

func probeSays(status corev1.ConditionStatus, reason string) func(*corev1.Node) {
	return func(node *corev1.Node) {
		node.Status.Conditions = append(node.Status.Conditions[:1], corev1.NodeCondition{Type: v1alpha1.ConditionGPUReady, Status: status, Reason: reason})
	}
}

func reportLost(index int) func(*corev1.Node) {
	return func(node *corev1.Node) {
		probeSays(corev1.ConditionFalse, "GPULost")(node)
		report := gpureport.Report{GPUs: 8, Failed: []gpureport.Failure{{GPU: gpuAt(node.Name, index), Reason: "GPULost"}}}
		node.Annotations[v1alpha1.AnnotationGPUReport] = report.Encode()
	}
}

func markFenced(node *corev1.Node) {
	encoded, _ := json.Marshal(map[string][]gpureport.Failure{"rule": gpureport.Failed(node)})
	node.Annotations[v1alpha1.AnnotationFencedGPUs] = string(encoded)
}

func fenceOn(node, device string) *resourcev1.DeviceTaintRule {
	return &resourcev1.DeviceTaintRule{Spec: resourcev1.DeviceTaintRuleSpec{
		DeviceSelector: &resourcev1.DeviceTaintSelector{Pool: &node, Device: &device},
		Taint:          resourcev1.DeviceTaint{Key: v1alpha1.DeviceTaintUnhealthy, Effect: resourcev1.DeviceTaintEffectNoSchedule},
	}}
}

func taintUnhealthy(node *corev1.Node) {
	node.Spec.Taints = []corev1.Taint{{Key: nodestate.DefaultUnhealthyTaintKey, Effect: corev1.TaintEffectNoSchedule}}
}

// expectWarnings checks a job's warnings, each as REASON: the start of its message.
func (w *world) expectWarnings(name string, want ...string) {
	w.t.Helper()
	var got []string
	for _, event := range w.events[name] {
		if event.Type == corev1.EventTypeWarning {
			got = append(got, event.Reason+": "+event.Message)
		}
	}
	if !slices.EqualFunc(got, want, strings.HasPrefix) {
		w.t.Fatalf("job %s has the warnings %q, want %q", name, got, want)
	}
}

func TestAJobIsToldOnceWhichOfItsGPUsHasFailed(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	for _, name := range []string{"hit", "beside"} {
		w.submit(name, 4)
		w.expect(admitted, name)
	}

	w.changeHealth("a", reportLost(7))
	want := fmt.Sprintf("GPUFailed: %s on node a has failed (GPULost), and pod %s has it as device gpu-7", gpuAt("a", 7), w.pods[0].Name)
	w.expectWarnings("hit", want)
	w.changeHealth("a", markFenced)
	w.expectWarnings("beside")

	w.changeHealth("a", taintUnhealthy)
	w.pass(time.Hour)
	w.expectWarnings("hit", want)
	w.expectWarnings("beside", "NodeFailed: node a, which runs pod beside-")
	equal(t, "evictions", w.evictions(), 0)
}

func TestAJobIsToldOfAFailedGPUThatItMayHave(t *testing.T) {
	want := fmt.Sprintf("GPUFailed: %s on node a has failed (GPULost), and pod ", gpuAt("a", 7))
	for name, hide := range map[string]func(*world){
		"the driver has withdrawn the device": func(w *world) { w.addNodes(7, nil, "a") },
		"a device plugin does not say": func(w *world) {
			pod := w.pods[0]
			w.unset(pod.claim)
			pod.Spec.ResourceClaims = nil
			pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{fixture.GPUResource: *amount(1)}
			w.engine.Set(pod.DeepCopy())
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, queue("default"))
			w.addNodes(8, nil, "a")
			w.submit("job", 1)
			w.expect(admitted, "job")
			hide(w)
			w.changeHealth("a", reportLost(7))
			w.expectWarnings("job", want+w.pods[0].Name+" may have it")
		})
	}
}

func TestOnlyTheJobOnAFencedGPUIsMoved(t *testing.T) {
	w := newWorld(t, queue("default", movingOffUnhealthy))
	w.addNodes(8, nil, "a")
	for _, name := range []string{"hit", "beside"} {
		w.submit(name, 4)
		w.expect(admitted, name)
	}
	w.addNodes(8, nil, "b")

	// maxUnhealthy, dryRun or ignore-health may keep it at a report.
	w.changeHealth("a", reportLost(7))
	w.pass(time.Hour)
	equal(t, "evictions", w.evictions(), 0)

	// The annotation comes before the rule, and until then the job could get the same GPU again.
	w.changeHealth("a", markFenced)
	w.pass(time.Hour)
	equal(t, "evictions before the rule", w.evictions(), 0)

	w.set(fenceOn("a", "gpu-7"))
	w.pass(time.Hour)
	w.expectWarnings("hit", "GPUFailed: ", "Unhealthy: "+gpuAt("a", 7).String())
	equal(t, "nodes", [][]string{w.nodesOf("hit"), w.nodesOf("beside")}, [][]string{{"b"}, {"a"}})
	equal(t, "history", *w.ticket("hit").Status.Evictions, v1alpha1.Evictions{Count: 1, LastReason: v1alpha1.ReasonUnhealthy})
}

func TestAJobThatToleratesTheFenceStays(t *testing.T) {
	w := newWorld(t, queue("default", movingOffUnhealthy))
	w.addNodes(8, nil, "a")
	w.submit("diagnose", 1)
	w.expect(admitted, "diagnose")
	claim := w.pods[0].claim
	claim.Status.Allocation.Devices.Results[0].Tolerations = []resourcev1.DeviceToleration{{Operator: resourcev1.DeviceTolerationOpExists}}
	w.set(claim)
	w.set(fenceOn("a", "gpu-7"))
	w.changeHealth("a", reportLost(7), markFenced)
	w.pass(time.Hour)
	w.expectWarnings("diagnose", "GPUFailed: ")
}

func TestADriverUpgradeMovesNoJob(t *testing.T) {
	w := newWorld(t, queue("default", movingOffUnhealthy))
	w.addNodes(8, nil, "a")
	w.submit("job", 8)
	w.expect(admitted, "job")
	w.changeHealth("a", probeSays(corev1.ConditionUnknown, v1alpha1.ReasonPaused), taintUnhealthy)
	w.pass(time.Hour)
	w.expectWarnings("job")

	w.changeHealth("a", probeSays(corev1.ConditionFalse, "DriverNotLoaded"))
	w.expectWarnings("job", "NodeFailed: node a", "Unhealthy: node a")
}

func TestATaintThatIsLeftFromAPauseMovesNoJob(t *testing.T) {
	w := newWorld(t, queue("default", movingOffUnhealthy))
	w.addNodes(8, nil, "a")
	w.submit("job", 8)
	w.expect(admitted, "job")
	justNow := func(n *corev1.Node) { n.Spec.Taints[0].TimeAdded = new(metav1.NewTime(w.now)) }
	w.changeHealth("a", probeSays(corev1.ConditionUnknown, v1alpha1.ReasonPaused), taintUnhealthy, justNow)
	w.pass(5 * time.Minute)
	w.changeHealth("a", probeSays(corev1.ConditionTrue, "Ready"), func(n *corev1.Node) { n.Status.Conditions[1].LastTransitionTime = metav1.NewTime(w.now) })
	w.pass(2 * time.Minute)
	w.restart()
	w.pass(2 * time.Minute)
	w.expectWarnings("job")
	equal(t, "evictions", w.evictions(), 0)

	// A later taint has another cause, such as another condition.
	w.changeHealth("a", func(n *corev1.Node) { n.Spec.Taints = nil })
	w.changeHealth("a", taintUnhealthy, justNow)
	w.expectWarnings("job", "NodeFailed: node a", "Unhealthy: node a")
}

func TestJobsAreMovedOffOneNodeAMinute(t *testing.T) {
	w := newWorld(t, queue("default", movingOffUnhealthy))
	nodes := []string{"a", "b", "c", "d"}
	w.addNodes(8, nil, nodes...)
	for i := range 8 {
		w.submit(fmt.Sprint("job-", i), 4)
	}
	w.settle()
	for _, node := range nodes {
		w.changeHealth(node, taintUnhealthy)
	}
	w.pass(time.Minute - time.Second)
	equal(t, "evictions in the first minute", w.evictions(), 2)
	w.pass(time.Second)
	equal(t, "evictions after a minute", w.evictions(), 4)

	w.restart()
	w.pass(time.Minute - time.Second)
	equal(t, "evictions after a restart", w.evictions(), 4)
	w.pass(time.Second)
	equal(t, "evictions a minute after the restart", w.evictions(), 6)

	for _, node := range nodes {
		w.changeHealth(node, func(n *corev1.Node) { n.Spec.Taints = nil })
	}
	w.pass(time.Hour)
	equal(t, "evictions after the alarm has ended", w.evictions(), 6)
}
