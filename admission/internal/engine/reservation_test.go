package engine_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

func TestABacklogDoesNotPassAQueueWithinItsGuarantee(t *testing.T) {
	for name, option := range map[string]queueOption{"fixed": func(*v1alpha1.QueueSpec) {}, "asking for nodes": scalingUp} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, queue("a", guaranteed(2), option), queue("b", guaranteed(2), option))
			w.addNodes(6, nil, "node")
			for i := range 12 {
				w.submit(fmt.Sprint("a-", i), 1, inQueue("a"))
			}
			w.pass(15 * time.Minute)
			w.submit("b", 1, inQueue("b"))
			w.settle()
			w.edit("a-0", finished)
			w.expect(admitted, "b")
		})
	}
}

func TestAReservationKeepsOnlyTheQuotaThatDrainingWillNotFree(t *testing.T) {
	w := newWorld(t, queue("default", atMost(24)))
	w.addNodes(8, nil, "a", "b", "c")
	for _, name := range []string{"x", "y", "z"} {
		w.submit(name, 5)
	}
	w.submit("gang", 8, pods(2))
	w.pass(11 * time.Minute)
	w.submit("small", 1)
	w.submit("too-much", 3)
	w.expect(admitted, "small")
	equal(t, "nodes", w.nodesOf("small"), []string{"c"})
	w.expectMessage("too-much", "6 are kept for job default/gang")
}

func TestAShortJobUsesReservedNodesWhileTheirEndIsUnknown(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a", "b", "c", "d")
	w.submit("blocker", 1)
	w.submit("gang", 8, pods(4))
	w.pass(11 * time.Minute)
	w.submit("short", 1, deadline(time.Minute))
	w.submit("long", 1, deadline(11*time.Minute))
	w.expect(admitted, "short")
	w.expect(noFit, "long")
}

func TestAClassThatNeverPreemptsGoesFirstAndEvictsNobody(t *testing.T) {
	w := newWorld(t, queue("default", withinQueue),
		&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "patient"}, Value: 100, PreemptionPolicy: new(corev1.PreemptNever)})
	w.addNodes(8, nil, "a")
	w.submit("running", 8)
	w.submit("earlier", 8)
	w.settle()
	w.submit("patient", 8, func(j *modelJob) { j.PriorityClass = "patient" })
	w.expect(noFit, "patient")
	w.edit("running", finished)
	w.expect(admitted, "patient")
	equal(t, "evictions", w.evictions(), 0)
}

func TestAJobThatLacksOnlyQuotaKeepsNoNodeFromOtherQueues(t *testing.T) {
	for name, option := range map[string]jobOption{"with limits": runTime("72h"), "without": priority(0)} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, queue("default", atMost(8)), queue("other"))
			w.addNodes(8, nil, "b", "c")
			w.submit("running", 4, option)
			// So the waiting job's queue has the first turn.
			w.submit("busy", 8, inQueue("other"))
			w.settle()
			w.addNodes(8, nil, "a")
			w.submit("waiting", 8)
			w.pass(time.Hour)
			w.submit("behind", 4)
			w.submit("other", 8, inQueue("other"))
			w.expect(admitted, "other")
			w.expect(quotaExceeded, "behind")
		})
	}
}

func TestAJobThatAServiceLeavesNoQuotaForKeepsNothing(t *testing.T) {
	w := newWorld(t, queue("default", atMost(12)))
	w.addNodes(8, nil, "a", "b")
	w.submit("service", 8, func(j *modelJob) { j.Endless = true })
	w.submit("large", 8)
	w.pass(time.Hour)
	w.submit("small", 4)
	w.expect(admitted, "small")
}

func TestRaisingThePriorityOfTheFirstOfLikeJobsLetsItPreempt(t *testing.T) {
	w := newWorld(t, queue("default", withinQueue))
	w.addNodes(8, nil, "a")
	names := w.submitMany("job", 3, 8)
	w.expect(noFit, names[1])
	w.edit(names[1], priority(1))
	w.expect(admitted, names[1])
}
