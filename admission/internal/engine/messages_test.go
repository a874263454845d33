package engine_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

func (w *world) expectNotInMessage(name, text string) {
	w.t.Helper()
	if message := verdictOf(w.ticket(name)).Message; strings.Contains(message, text) {
		w.t.Fatalf("the message of %s has %q: %s", name, text, message)
	}
}

func TestTheNearestMissHasGPUs(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.set(fixture.Node{Name: "control", Taints: []corev1.Taint{{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule}}}.Objects()...)
	w.addNodes(4, nil, "small")
	w.submit("large", 8)
	w.expectMessage("large", "nearest miss: small would fit a claim for 4")
}

func TestAJobIsToldOfThePoolThatItSelects(t *testing.T) {
	w := newWorld(t, queue("default"))
	for _, name := range []string{"a", "b"} {
		w.set(w.addPool(name, 1).NodeNamed(name + "-0").Objects()...)
	}
	inB := withPod("in-b", func(spec *corev1.PodSpec) { spec.NodeSelector = gpuPool("b", 1).GPUPool().Spec.NodeSelector })
	w.submit("running", 8, inB)
	w.submit("waiting", 8, inB)
	w.expectMessage("waiting", "nearest miss: b-0 needs 8 more free")
	w.expectNotInMessage("waiting", "outside pool")
}

func TestNoMessageKeepsAStaleFigure(t *testing.T) {
	w := newWorld(t, queue("default", atMost(8)))
	w.addNodes(8, nil, "a", "b")
	w.submit("first", 1)
	for i := range 20 {
		w.submit(fmt.Sprint("sweep-", i), 8)
	}
	w.expectMessage("sweep-0", "1 of 8 are in use")
	for i := range 3 {
		w.submit(fmt.Sprint("urgent-", i), 8, priority(1))
	}
	w.submit("second", 5)
	w.expect(admitted, "second")
	w.pass(time.Minute)
	w.expectMessage("urgent-0", "6 of 8 are in use")
	for i := range 20 {
		w.expectNotInMessage(fmt.Sprint("sweep-", i), "1 of 8")
	}
	w.expectMessage("sweep-19", "it waits behind like jobs")
}

func TestKeptNodesAreNotCalledFull(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a", "b")
	w.submit("running", 1)
	w.submit("gang", 8, pods(2))
	w.pass(11 * time.Minute)
	w.submit("small", 1)
	w.submit("huge", 8, pods(3))
	w.expectMessage("small", "room is kept for job default/gang, which has waited longer than reserveAfter; without that the job would fit")
	w.expectMessage("huge", "1 of 3 pods fit")
	w.expectMessage("huge", "room is kept for job default/gang")
	equal(t, "the kept nodes", w.ticket("gang").Status.Reservation[0].Nodes, []v1alpha1.NodeAssignment{{Name: "a", Pods: 1}, {Name: "b", Pods: 1}})
	w.edit("running", finished)
	w.expect(admitted, "gang")
	equal(t, "the reservation", w.ticket("gang").Status.Reservation, nil)
}

func TestASweepBeyondItsQuotaIsToldOfMinPods(t *testing.T) {
	w := newWorld(t, queue("default", atMost(4)))
	w.addNodes(8, nil, "a")
	w.submit("sweep", 1, pods(200))
	w.submit("large-pods", 8, pods(2))
	w.expectMessage("sweep", "if its 200 pods need not all run at once, set the annotation gpugate.dev/min-pods")
	w.expectNotInMessage("large-pods", "min-pods")
}

func TestAnIgnoredPriorityIsSaidToThatJobAlone(t *testing.T) {
	w := newWorld(t, queue("default", func(s *v1alpha1.QueueSpec) { s.AllowPriorityAnnotation = false }))
	w.submit("hopeful", 1, priority(9))
	w.expectMessage("hopeful", "the annotation scheduling.x-k8s.io/priority is ignored")
	w.submit("plain", 1)
	w.expect(noFit, "plain")
	w.expectNotInMessage("plain", "ignored")
}
