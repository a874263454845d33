package engine_test

import (
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

func TestBindTimeoutBacksOffAndAvoidsTheNode(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	w.stuck["a"] = true
	w.submit("job", 8)
	for _, wait := range []time.Duration{time.Minute, 2 * time.Minute, 4 * time.Minute} {
		w.pass(2 * time.Minute)
		w.expect(v1alpha1.ReasonBindTimeout, "job")
		equal(t, "used", w.used("default"), 0)
		equal(t, "back-off", w.ticket("job").Status.Evictions.NotBefore.Sub(w.now), wait)
		if wait == 4*time.Minute {
			w.addNodes(8, nil, "b")
		}
		w.pass(wait)
	}
	equal(t, "nodes", w.nodesOf("job"), []string{"b"})
	equal(t, "bind timeouts in a row", w.ticket("job").Status.Evictions.BindTimeouts, 0)
}

func TestPodsThatAreNeverCreatedDoNotSquat(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	w.submit("job", 1, pods(4), func(j *modelJob) { j.podLimit = new(2) })
	w.pass(2 * time.Minute)
	w.expect(v1alpha1.ReasonBindTimeout, "job")
	if message := verdictOf(w.ticket("job")).Message; !strings.Contains(message, "2 of the job's 4 pods were not created") {
		t.Errorf("message: %s", message)
	}
}

func TestPodsWaitForTheirClaimsButNotForEver(t *testing.T) {
	for createdAfter, releasedAfter := range map[time.Duration]time.Duration{0: time.Minute, 70 * time.Second: 2 * time.Minute} {
		w := newWorld(t, queue("default"))
		w.addNodes(8, nil, "a")
		w.submit("job", 1, pods(2), func(j *modelJob) { j.noClaims, j.podLimit = true, new(0) })
		gated := func() []bool { return []bool{pinning.IsGated(w.pods[0].Pod), pinning.IsGated(w.pods[1].Pod)} }
		w.pass(createdAfter)
		w.jobs["job"].podLimit = nil
		w.pass(releasedAfter - createdAfter - time.Second)
		equal(t, "gated before the deadline", gated(), []bool{true, true})
		w.pass(time.Second)
		equal(t, "gated at the deadline", gated(), []bool{false, false})
		w.pass(2 * time.Minute)
		w.expect(v1alpha1.ReasonBindTimeout, "job")
	}
}

func TestAnAssignmentIsKeptForAReplacementPod(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	w.submit("job", 8)
	w.submit("next", 8)
	w.settle()
	w.jobs["job"].podLimit = new(0)
	w.removePod(w.pods[0])
	w.pass(2 * time.Minute)
	w.expect(noFit, "next")
	equal(t, "used with no pod", w.used("default"), 8)

	w.jobs["job"].podLimit = nil
	w.expect(admitted, "job")
	equal(t, "nodes", w.nodesOf("job"), []string{"a"})
}

func TestParallelismChangesUnderARunningJob(t *testing.T) {
	w := newWorld(t, queue("default", atMost(4)))
	w.addNodes(8, nil, "a")
	w.submit("job", 1, pods(2))
	w.settle()

	w.edit("job", pods(6))
	w.pass(time.Hour)
	equal(t, "pods over the quota", len(w.nodesOf("job")), 2)
	equal(t, "reason", meta.FindStatusCondition(w.ticket("job").Status.Conditions, v1alpha1.ConditionWantsMorePods).Reason, quotaExceeded)

	for _, count := range []int{4, 1} {
		w.edit("job", pods(count))
		equal(t, "used", w.used("default"), int64(count))
		equal(t, "pods", len(w.nodesOf("job")), count)
	}
	equal(t, "evictions", w.evictions(), 0)
}

func TestALostNode(t *testing.T) {
	recovering := func(s *v1alpha1.QueueSpec) { s.RecoveryTimeout = duration(5 * time.Minute) }
	start := func(t *testing.T, options ...queueOption) *world {
		w := newWorld(t, queue("default", append(options, atMost(16))...))
		w.addNodes(8, nil, "a", "b")
		w.submit("gang", 8, pods(2))
		w.submit("next", 8, priority(-1))
		w.settle()
		return w
	}
	t.Run("is replaced by a spare", func(t *testing.T) {
		w := start(t)
		w.addNodes(8, nil, "c")
		w.loseNode("a")
		w.expect(quotaExceeded, "next")
		equal(t, "nodes", w.nodesOf("gang"), []string{"b", "c"})
		equal(t, "evictions", w.evictions(), 0)
	})
	t.Run("requeues the job", func(t *testing.T) {
		w := start(t)
		w.loseNode("a")
		w.expect(admitted, "next")
		equal(t, "eviction", w.ticket("gang").Status.Evictions.LastReason, v1alpha1.ReasonNodeLost)
	})
	t.Run("is waited for", func(t *testing.T) {
		w := start(t, recovering)
		w.loseNode("a")
		w.pass(4 * time.Minute)
		w.restart()
		w.addNodes(8, nil, "c")
		w.pass(time.Hour)
		equal(t, "nodes", w.nodesOf("gang"), []string{"b", "c"})
		equal(t, "evictions", w.evictions(), 0)
	})
	t.Run("is not waited for for ever", func(t *testing.T) {
		w := start(t, recovering)
		w.loseNode("a")
		w.pass(6 * time.Minute)
		equal(t, "eviction", w.ticket("gang").Status.Evictions.LastReason, v1alpha1.ReasonNodeLost)
	})
}

func TestACordonEvictsNothingButADrainMovesThePod(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	w.submit("job", 8)
	w.settle()
	cordoned := fixture.Node{Name: "a", GPUs: 8}.Node()
	cordoned.Spec.Unschedulable = true
	w.set(cordoned)
	w.addNodes(8, nil, "b")
	w.pass(time.Hour)
	equal(t, "nodes after the cordon", w.nodesOf("job"), []string{"a"})

	w.removePod(w.pods[0])
	w.settle()
	equal(t, "nodes after the drain", w.nodesOf("job"), []string{"b"})
	equal(t, "evictions", w.evictions(), 0)
}

func TestMinPods(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	w.submit("job", 8, pods(4), annotated(v1alpha1.AnnotationMinPods, "2"))
	w.expect(noFit, "job")
	for i, node := range []string{"b", "c"} {
		w.addNodes(8, nil, node)
		equal(t, "used", w.used("default"), int64(8*(i+2)))
		equal(t, "pods", len(w.nodesOf("job")), i+2)
	}
	w.loseNode("a")
	w.pass(time.Hour)
	equal(t, "used at the minimum", w.used("default"), 16)
	w.loseNode("b")
	w.settle()
	equal(t, "eviction", w.ticket("job").Status.Evictions.LastReason, v1alpha1.ReasonNodeLost)
}

func TestHolds(t *testing.T) {
	tests := map[string]struct{ hold, lift func(*world) }{
		"annotation": {
			func(w *world) { w.edit("job", annotated(v1alpha1.AnnotationHold, "true")) },
			func(w *world) { w.edit("job", func(j *modelJob) { j.Annotations = nil }) },
		},
		"suspended and resumed by someone else": {
			func(w *world) { w.edit("job", func(j *modelJob) { j.Suspended = true }) },
			func(w *world) { w.edit("job", func(j *modelJob) { j.Suspended, j.Stopped = false, false }) },
		},
		"parent drained": {
			func(w *world) {
				w.set(queue("org", func(s *v1alpha1.QueueSpec) { s.StopPolicy = v1alpha1.StopHoldAndDrain }))
			},
			func(w *world) { w.set(queue("org")) },
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, queue("org"), queue("default", under("org")))
			w.addNodes(8, nil, "a")
			w.submit("job", 8)
			w.settle()
			test.hold(w)
			w.restart()
			w.expect(onHold, "job")
			equal(t, "used", w.used("default"), 0)
			test.lift(w)
			w.expect(admitted, "job")
			equal(t, "nodes", w.nodesOf("job"), []string{"a"})
		})
	}
}

func TestADeletedJobsPodsStayChargedUntilTheirDeadline(t *testing.T) {
	w := newWorld(t, queue("default", atMost(8)))
	w.addNodes(8, nil, "a", "b")
	w.submit("deleted", 8, stopAfter(time.Hour))
	w.submit("next", 8)
	w.settle()
	w.deleteJob("deleted")
	w.pass(time.Minute)
	w.restart()
	w.expect(quotaExceeded, "next")
	w.pass(time.Minute)
	equal(t, "nodes", w.nodesOf("next"), []string{"b"})
}

func TestAPodLargerThanItsAssignmentStaysGated(t *testing.T) {
	w := newWorld(t, queue("default", atMost(1)))
	w.addNodes(8, nil, "a")
	w.submit("job", 1)
	w.settle()
	w.edit("job", func(j *modelJob) {
		j.gpus, j.PodSets = 8, []jobs.PodSet{{Name: "main", Key: "gpus-8", Count: 1, Template: &fixture.Job("job", fixture.GPUs(8)).Spec.Template}}
	})
	w.removePod(w.pods[0])
	w.pass(time.Minute)
	equal(t, "nodes", w.nodesOf("job"), nil)
	equal(t, "events", w.eventsOf("job"), []string{admitted, invalid})
}

func TestAPodThatGetsMoreThanTheQuotaEndsTheAdmission(t *testing.T) {
	w := newWorld(t, queue("default", atMost(2)))
	w.addNodes(8, nil, "a")
	w.submit("job", 1)
	w.settle()
	for _, gpus := range []int{2, 3} {
		w.jobs["job"].gpus = gpus
		w.removePod(w.pods[0])
		equal(t, "used", w.used("default"), map[int]int64{2: 2, 3: 0}[gpus])
	}
	equal(t, "eviction", w.ticket("job").Status.Evictions.LastReason, quotaExceeded)
}

func TestAPodThatCannotBeStoppedLosesItsNode(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	w.submit("job", 8)
	w.settle()
	unreachable := fixture.Node{Name: "a", GPUs: 8}.Node()
	unreachable.Status.Conditions = nil
	w.set(unreachable)
	w.jobs["job"].podLimit = new(0)
	w.pods[0].DeletionTimestamp, w.pods[0].goneAt = new(metav1.NewTime(w.now.Add(30*time.Second))), w.now.Add(24*time.Hour)
	w.engine.Set(w.pods[0].DeepCopy())
	w.pass(time.Minute)
	equal(t, "used", w.used("default"), 0)
	equal(t, "eviction", w.ticket("job").Status.Evictions.LastReason, v1alpha1.ReasonNodeLost)
}
