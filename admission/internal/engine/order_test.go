package engine_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

func TestTwoGangsOneNode(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(2, nil, "a")
	w.submit("first", 1, pods(2))
	w.submit("second", 1, pods(2))
	w.expect(admitted, "first")
	w.expect(noFit, "second")

	w.edit("first", finished)
	w.expect(admitted, "second")
	equal(t, "used", w.used("default"), 2)
}

func TestWhyAJobMayNotBeQueued(t *testing.T) {
	selective := func(s *v1alpha1.QueueSpec) {
		s.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"team": "a"}}
	}
	tests := map[string]struct {
		option       jobOption
		reason, text string
	}{
		"no such queue":        {inQueue("missing"), v1alpha1.ReasonQueueNotFound, `"missing" does not exist`},
		"no such parent":       {inQueue("orphan"), v1alpha1.ReasonQueueNotFound, `"gone"`},
		"cycle":                {inQueue("loop"), invalid, "loop -> loop"},
		"queue with children":  {inQueue("selective"), v1alpha1.ReasonNotAllowed, "has children"},
		"parent's selector":    {inQueue("child"), v1alpha1.ReasonNotAllowed, "queue selective does not select"},
		"stopped queue":        {inQueue("stopped"), onHold, "stopPolicy Hold"},
		"hold":                 {annotated(v1alpha1.AnnotationHold, "true"), onHold, "remove it"},
		"malformed priority":   {annotated(v1alpha1.AnnotationPriority, "high"), invalid, `"high"`},
		"overflowing priority": {annotated(v1alpha1.AnnotationPriority, "4294967296"), invalid, "32-bit"},
		"no such class":        {func(j *modelJob) { j.PriorityClass = "vip" }, invalid, `"vip"`},
		"malformed min-pods":   {annotated(v1alpha1.AnnotationMinPods, "0"), invalid, "positive"},
		"malformed label":      {annotated(v1alpha1.AnnotationRequireSame, "a b"), invalid, "node label"},
		"too many pods":        {pods(engine.MaxPods + 1), invalid, "at most 10000"},
		"unreadable":           {func(j *modelJob) { j.Problem = "no template" }, invalid, "no template"},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, queue("default"), queue("orphan", under("gone")), queue("loop", under("loop")),
				queue("selective", selective), queue("child", under("selective")),
				queue("stopped", func(s *v1alpha1.QueueSpec) { s.StopPolicy = v1alpha1.StopHold }))
			w.addNodes(8, nil, "a")
			w.submit("job", 1, test.option)
			w.expect(test.reason, "job")
			if message := verdictOf(w.ticket("job")).Message; !strings.Contains(message, test.text) {
				t.Errorf("the message %q lacks %q", message, test.text)
			}
			w.restart()
			w.pass(time.Hour)
			equal(t, "events", w.eventsOf("job"), []string{test.reason})
		})
	}
}

func TestNamespaceLabelsAreFollowed(t *testing.T) {
	w := newWorld(t, queue("default", func(s *v1alpha1.QueueSpec) {
		s.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"team": "a"}}
	}))
	w.addNodes(8, nil, "a")
	w.submit("job", 1)
	w.expect(v1alpha1.ReasonNotAllowed, "job")
	w.set(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "default", Labels: map[string]string{"team": "a"}}})
	w.expect(admitted, "job")
}

func TestPriorityDecidesAndMayChange(t *testing.T) {
	w := newWorld(t, queue("default"), &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "high"}, Value: 100})
	w.submit("early", 8)
	w.submit("classy", 8, func(j *modelJob) { j.PriorityClass = "high" })
	w.submit("promoted", 8)
	w.expect(noFit, "early", "classy", "promoted")
	w.edit("promoted", priority(200))

	for i, name := range []string{"promoted", "classy", "early"} {
		w.expect(noFit, name)
		w.addNodes(8, nil, fmt.Sprint("node-", i))
		w.expect(admitted, name)
	}
}

func TestThePriorityAnnotationNeedsTheQueuesLeave(t *testing.T) {
	w := newWorld(t, queue("default", func(s *v1alpha1.QueueSpec) { s.AllowPriorityAnnotation = false }))
	w.addNodes(8, nil, "a")
	w.submit("early", 8)
	w.submit("pushy", 8, priority(1000))
	w.expect(admitted, "early")
}

func TestPolicies(t *testing.T) {
	for policy, want := range map[v1alpha1.QueuePolicy]string{v1alpha1.PolicyPriority: admitted, v1alpha1.PolicyBlock: blocked} {
		w := newWorld(t, queue("default", func(s *v1alpha1.QueueSpec) { s.Policy = policy }))
		w.addNodes(4, nil, "a")
		w.submit("broken", 1, annotated(v1alpha1.AnnotationMinPods, "x"))
		w.submit("big", 8)
		w.submit("small", 1)
		w.expect(noFit, "big")
		w.expect(want, "small")
		w.deleteJob("big")
		w.expect(admitted, "small")
	}
}

func TestAJobThatAwaitsItsDryRunStillBlocks(t *testing.T) {
	w := newWorld(t, queue("default", blocking))
	w.addNodes(4, nil, "a")
	w.submit("first", 1)
	w.settle()
	w.submit("big", 8)
	w.submit("like-the-first", 1)
	w.expect(blocked, "like-the-first")
}

func TestWaitForPodsScheduled(t *testing.T) {
	w := newWorld(t, queue("default", func(s *v1alpha1.QueueSpec) { s.WaitForPodsScheduled = true }))
	w.addNodes(8, nil, "a")
	w.stuck["a"] = true
	w.submit("first", 1)
	w.submit("second", 1)
	w.expect(admitted, "first")
	w.expect(blocked, "second")
	w.stuck["a"] = false
	w.expect(admitted, "first", "second")
}

func TestARefusedPodIsRetriedWithBackOff(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	w.refusal = errors.New("denied by policy")
	w.submit("job", 1)
	w.pass(10 * time.Minute)
	w.expect(invalid, "job")
	w.refusal = nil
	w.pass(2 * time.Minute)
	equal(t, "events", w.eventsOf("job"), []string{invalid, admitted})
}

func TestAGangBehindAnEndlessStreamStarts(t *testing.T) {
	for name, q := range map[string]*v1alpha1.Queue{"short of nodes": queue("default"), "short of quota": queue("default", atMost(32))} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, q)
			w.addNodes(8, nil, "a", "b", "c", "d")
			var running []string
			for minute := 0; verdictOf(w.ticketOrNil("gang")).Reason != admitted; minute++ {
				if minute > 20 {
					t.Fatalf("the gang still waits: %v", w.reasons())
				}
				running = append(running, fmt.Sprint("small-", minute))
				if w.submit(running[minute], 1); minute == 0 {
					w.submit("impossible", 8, pods(5))
					w.submit("gang", 8, pods(4))
				}
				if w.settle(); minute >= 5 && verdictOf(w.ticket(running[minute-5])).Reason == admitted {
					w.edit(running[minute-5], finished)
				}
				if w.pass(time.Minute); minute == 12 {
					equal(t, "quota in use while nodes drain", w.used("default") < 5, true)
				}
			}
		})
	}
}

func (w *world) ticketOrNil(name string) *v1alpha1.Ticket {
	if w.jobs[name] == nil {
		return nil
	}
	return w.ticket(name)
}

func TestOnlyJobsThatEndInTimeBackfill(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	w.submit("blocker", 1, deadline(time.Hour))
	w.submit("gang", 8)
	w.pass(11 * time.Minute)
	w.submit("endless", 1)
	w.submit("long", 1, deadline(time.Hour))
	w.submit("short", 1, deadline(30*time.Minute))
	w.expect(noFit, "endless", "long")
	w.expect(admitted, "short")
}

func TestAJobThatCouldNeverFitKeepsNothing(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	w.submit("impossible", 8, pods(2))
	w.pass(time.Hour)
	w.submit("small", 1)
	w.expect(admitted, "small")
}

func TestOrderAndUsageSurviveARestart(t *testing.T) {
	w := newWorld(t, queue("default", atMost(8)))
	w.addNodes(8, nil, "a", "b")
	for _, name := range []string{"done", "deleted", "running", "z-first", "a-second"} {
		w.submit(name, 4)
		w.settle()
	}
	w.edit("done", finished)
	w.expect(admitted, "running")
	w.edit("z-first", annotated("edited", "later"))

	delete(w.jobs, "deleted")
	w.restart()
	w.expect(admitted, "running", "z-first")
	w.expect(quotaExceeded, "a-second")
	equal(t, "used", w.used("default"), 8)
	equal(t, "tickets", len(w.tickets), 4)
	equal(t, "evictions", w.evictions(), 0)
}

func TestNothingIsDecidedWhileNothingChanges(t *testing.T) {
	w := newWorld(t, queue("default", atMost(8)))
	w.addNodes(8, nil, "a")
	for i := range 30 {
		w.submit(fmt.Sprint("job-", i), 1+i%3)
	}
	w.pass(time.Hour)
	w.onDecision = func(intents []engine.Intent) { equal(t, "intents", len(intents), 0) }
	w.pass(time.Hour)
	equal(t, "the next wake-up", w.next, time.Time{})
}

func TestKeptNodesStayKeptAfterARestart(t *testing.T) {
	w := newWorld(t, queue("default", scalingUp, func(s *v1alpha1.QueueSpec) { s.ScaleUp.Timeout = duration(time.Minute) }), queue("other"))
	w.addNodes(8, nil, "a")
	w.submit("blocker", 2, inQueue("other"))
	w.submit("whole", 8)
	w.pass(11 * time.Minute)
	w.submit("small", 1, inQueue("other"))
	for range 30 {
		w.restart()
		w.expect(noFit, "small")
		w.pass(time.Minute)
	}
}

func TestNothingIsKeptBesideAJobThatNeverEnds(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a", "b")
	w.submit("service", 1, func(j *modelJob) { j.Endless = true })
	w.submit("gang", 8, pods(2))
	w.pass(time.Hour)
	w.submit("small", 8)
	w.expect(admitted, "small")
}

func TestWaitingForPodsEndsNoScaleUp(t *testing.T) {
	w := newWorld(t, queue("default", scalingUp, func(s *v1alpha1.QueueSpec) { s.WaitForPodsScheduled = true }))
	w.addNodes(4, nil, "a")
	w.stuck["a"] = true
	w.submit("big", 8)
	w.submit("small", 1)
	w.expect(admitted, "small")
	w.expect(v1alpha1.ReasonScalingUp, "big")
	equal(t, "changes to signals", w.signals, 1)
}

func TestAPoolOfUnknownShapeStaysWithinMaxNodes(t *testing.T) {
	pool := &v1alpha1.GPUPool{ObjectMeta: metav1.ObjectMeta{Name: "p"}, Spec: v1alpha1.GPUPoolSpec{NodeSelector: map[string]string{"pool": "p"}, MaxNodes: new(int32(2))}}
	w := newWorld(t, pool, queue("default", scalingUp, func(s *v1alpha1.QueueSpec) { s.Pools = []string{"p"} }))
	w.submit("gang", 8, pods(10))
	w.expect(v1alpha1.ReasonScalingUp, "gang")
	equal(t, "placeholders while the shape is unknown", w.engine.Report().Placeholders, 1)

	w.addNodes(8, pool.Spec.NodeSelector, "a")
	w.expect(noFit, "gang")
	equal(t, "placeholders once it is known", w.engine.Report().Placeholders, 0)
}

func TestALaterWriteDoesNotMoveAJobBack(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	w.submit("z-first", 8)
	w.submit("a-second", 8)
	w.edit("z-first", annotated("edited", "before the engine has looked"))
	w.expect(admitted, "z-first")
}

func TestNodesAreKeptWhileTheDryRunIsAwaited(t *testing.T) {
	w := newWorld(t, queue("default", func(s *v1alpha1.QueueSpec) { s.ReserveAfter = duration(0) }))
	w.addNodes(8, nil, "a")
	w.submit("blocker", 1)
	w.settle()
	w.submit("whole", 8)
	w.submit("like-the-blocker", 1)
	w.now = w.now.Add(time.Second)
	w.expect(noFit, "like-the-blocker")
}
