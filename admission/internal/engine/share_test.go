package engine_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

func TestAJobOverOneQuotaGoesUnderAnother(t *testing.T) {
	reserved, spot := gpuQuota("reserved"), gpuQuota("spot")
	reserved.NodeSelector, reserved.Max = map[string]string{"kind": "reserved"}, amount(4)
	spot.NodeSelector, spot.Max = map[string]string{"kind": "spot"}, amount(4)
	w := newWorld(t, queue("default", func(s *v1alpha1.QueueSpec) { s.Quotas = []v1alpha1.Quota{reserved, spot} }))
	w.addNodes(8, reserved.NodeSelector, "a")
	w.addNodes(8, spot.NodeSelector, "b")
	for _, name := range []string{"one", "two", "three"} {
		w.submit(name, 4)
	}
	w.expect(quotaExceeded, "three")
	equal(t, "nodes", append(w.nodesOf("one"), w.nodesOf("two")...), []string{"a", "b"})
}

func TestRunningJobsOutliveTheirQuota(t *testing.T) {
	for name, change := range map[string]func(*world){
		"lowered":        func(w *world) { w.set(queue("team", under("org"), atMost(1))) },
		"removed":        func(w *world) { w.set(queue("team", under("org"), func(s *v1alpha1.QueueSpec) { s.Quotas = nil })) },
		"queue deleted":  func(w *world) { w.unset(queue("team")) },
		"parent deleted": func(w *world) { w.unset(queue("org")) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, queue("root", atMost(8)), queue("org", under("root")), queue("team", under("org")), queue("other", under("root")))
			w.addNodes(8, nil, "a", "b")
			w.submit("running", 8, inQueue("team"))
			w.settle()
			change(w)
			w.submit("waiting", 1, inQueue("other"))
			for range 2 {
				w.expect(admitted, "running")
				w.expect(quotaExceeded, "waiting")
				equal(t, "used", w.used("root"), 8)
				w.restart()
			}
		})
	}
}

func TestTheBorrowerFurthestBelowItsShareGoesFirst(t *testing.T) {
	w := newWorld(t, queue("big", guaranteed(4)), queue("small", guaranteed(2)))
	for i := range 12 {
		w.submit(fmt.Sprint("small-", i), 1, inQueue("small"))
	}
	for i := range 12 {
		w.submit(fmt.Sprint("big-", i), 1, inQueue("big"))
	}
	w.settle()
	w.addNodes(6, nil, "a", "b")
	equal(t, "used", []int64{w.used("big"), w.used("small")}, []int64{8, 4})
}

func TestNobodyIsEvictedIfItWouldNotHelp(t *testing.T) {
	w := newWorld(t, queue("default", withinQueue))
	for _, node := range []string{"a", "b", "c", "d"} {
		w.addNodes(8, nil, node)
		w.submit("high-"+node, 6, priority(10))
		w.submit("low-1-"+node, 1)
		w.submit("low-2-"+node, 1)
		w.settle()
	}
	w.submit("whole", 8, priority(5))
	w.pass(time.Hour)
	w.expect(noFit, "whole")
	equal(t, "evictions", w.evictions(), 0)
}

func TestChoiceOfVictims(t *testing.T) {
	type running struct {
		name           string
		gpus, priority int
	}
	tests := map[string]struct {
		nodes   [][]running
		gpus    int
		victims []string
	}{
		"lowest priority": {[][]running{{{"low", 8, 1}}, {{"lower", 8, 0}}, {{"low-too", 8, 1}}}, 8, []string{"lower"}},
		"newest":          {[][]running{{{"old", 8, 0}}, {{"new", 8, 0}}}, 8, []string{"new"}},
		"fewest":          {[][]running{{{"one", 8, 0}}, {{"half", 4, 0}, {"other-half", 4, 0}}}, 8, []string{"one"}},
		"on the node that can be freed": {
			[][]running{{{"x", 4, 1}, {"y", 4, 1}}, {{"vip", 4, 99}, {"cheap", 4, 0}}}, 8, []string{"x", "y"},
		},
		"never an equal": {[][]running{{{"peer", 8, 10}}}, 8, nil},
	}
	for name, test := range tests {
		for _, policy := range []queueOption{func(*v1alpha1.QueueSpec) {}, blocking} {
			t.Run(name, func(t *testing.T) {
				w := newWorld(t, queue("default", withinQueue, policy))
				for i, jobs := range test.nodes {
					w.addNodes(8, nil, fmt.Sprint("node-", i))
					for _, job := range jobs {
						w.submit(job.name, job.gpus, priority(job.priority))
						w.pass(time.Minute)
					}
				}
				w.submit("preemptor", test.gpus, priority(10))
				w.settle()
				var victims []string
				for _, name := range slices.Sorted(maps.Keys(w.jobs)) {
					if evictions := w.ticket(name).Status.Evictions; evictions != nil && evictions.By == "default/preemptor" {
						victims = append(victims, name)
					}
				}
				equal(t, "victims", victims, test.victims)
				equal(t, "admitted", w.reasons()["preemptor"] == admitted, len(victims) > 0)
			})
		}
	}
}

func TestAJobThatHasNotBoundIsEvictedFirst(t *testing.T) {
	w := newWorld(t, queue("default", withinQueue))
	w.addNodes(8, nil, "a")
	w.submit("bound", 8)
	w.settle()
	w.addNodes(8, nil, "b")
	w.stuck["b"] = true
	w.submit("unbound", 8, priority(1))
	w.settle()
	w.submit("preemptor", 8, priority(2))
	w.settle()
	equal(t, "the first victim's preemptor", w.ticket("unbound").Status.Evictions.By, "default/preemptor")
}

func TestFreedRoomIsKeptForThePreemptor(t *testing.T) {
	for _, restart := range []bool{false, true} {
		w := newWorld(t, queue("default", withinQueue), queue("other"))
		w.addNodes(8, nil, "a")
		w.submit("quick", 4, stopAfter(time.Second))
		w.submit("slow", 4, stopAfter(time.Minute))
		w.settle()
		w.submit("opportunist", 1, inQueue("other"))
		w.submit("preemptor", 8, priority(10))
		if w.settle(); restart {
			w.restart()
		}
		w.pass(30 * time.Second)
		w.expect(noFit, "opportunist", "quick", "preemptor")
		w.expect(preempted, "slow")
		equal(t, "used while one victim is left", w.used("default"), 4)

		w.pass(time.Minute)
		w.expect(admitted, "preemptor")
		equal(t, "events", w.eventsOf("slow"), []string{admitted, preempted, v1alpha1.ReasonReclaimed, noFit})
		if message := w.events["slow"][1].Message; !strings.Contains(message, "default/preemptor") {
			t.Errorf("the event %q does not name the preemptor", message)
		}
		equal(t, "evictions", w.evictions(), 2)

		w.deleteJob("opportunist")
		w.submit("later", 4)
		w.edit("preemptor", finished)
		w.expect(admitted, "quick", "slow")
	}
}

func TestMinRunTime(t *testing.T) {
	w := newWorld(t, queue("default", withinQueue, func(s *v1alpha1.QueueSpec) { s.Preemption.MinRunTime = duration(5 * time.Minute) }))
	w.addNodes(8, nil, "a")
	w.submit("victim", 8)
	w.settle()
	w.submit("preemptor", 8, priority(1))
	w.pass(4 * time.Minute)
	w.expect(admitted, "victim")
	w.pass(2 * time.Minute)
	equal(t, "the preemptor", w.reasons()["preemptor"], admitted)
}

func TestTwoQueuesReclaimFromOneBorrowerAtOnce(t *testing.T) {
	w := newWorld(t, queue("org", atMost(16)), queue("borrower", under("org")),
		queue("a", under("org"), guaranteed(8), reclaiming), queue("b", under("org"), guaranteed(8), reclaiming))
	w.addNodes(8, nil, "n1", "n2", "n3", "n4")
	for i := range 4 {
		w.submit(fmt.Sprint("borrowed-", i), 4, inQueue("borrower"), stopAfter(time.Duration(i+1)*time.Second))
	}
	w.settle()
	w.submit("of-a", 4, inQueue("a"))
	w.submit("of-b", 4, inQueue("b"))
	for range 6 {
		if w.pass(time.Second); w.used("org") > 16 {
			t.Fatalf("%d GPUs are in use", w.used("org"))
		}
	}
	w.expect(admitted, "of-a", "of-b")
	equal(t, "evictions", w.evictions(), 2)
}

func TestReclaimStopsAtBothGuarantees(t *testing.T) {
	w := newWorld(t, queue("a", guaranteed(8), reclaiming), queue("b", guaranteed(8), reclaiming))
	w.addNodes(8, nil, "n1", "n2")
	for i := range 6 {
		w.submit(fmt.Sprint("a-", i), 4, inQueue("a"))
	}
	equal(t, "borrowed", w.used("a"), 16)
	for i := range 6 {
		w.submit(fmt.Sprint("b-", i), 4, inQueue("b"), priority(100))
	}
	w.pass(24 * time.Hour)
	equal(t, "used", []int64{w.used("a"), w.used("b")}, []int64{8, 8})
	equal(t, "evictions", w.evictions(), 2)
}

func TestAJobBeyondItsGuaranteeReclaimsNothing(t *testing.T) {
	w := newWorld(t, queue("owner", guaranteed(4), reclaiming), queue("borrower"))
	w.addNodes(8, nil, "a")
	w.submit("borrowed", 8, inQueue("borrower"))
	w.settle()
	w.submit("too-big", 5, inQueue("owner"))
	w.expect(noFit, "too-big")
	equal(t, "evictions", w.evictions(), 0)
}

func scalingUp(s *v1alpha1.QueueSpec) { s.ScaleUp.Method = v1alpha1.ScaleUpPlaceholders }

func TestVictimsDoNotTakeTheirRoomBack(t *testing.T) {
	// The slow victim outlasts its deletion deadline, as one that has to be killed does.
	w := newWorld(t, queue("owner", guaranteed(8), reclaiming, scalingUp), queue("borrower", scalingUp))
	w.addNodes(8, nil, "a")
	w.submit("quick", 4, inQueue("borrower"), stopAfter(time.Second))
	w.submit("slow", 4, inQueue("borrower"), stopAfter(100*time.Second))
	w.settle()
	w.submit("reclaimer", 8, inQueue("owner"))
	w.pass(5 * time.Minute)
	w.expect(admitted, "reclaimer")
	equal(t, "evictions", w.evictions(), 2)
}

func TestAVictimPastItsDeadlineCausesNoSecondEviction(t *testing.T) {
	w := newWorld(t, queue("default", withinQueue))
	w.addNodes(8, nil, "a", "b")
	w.submit("older", 8)
	w.submit("newer", 8, stopAfter(100*time.Second))
	w.settle()
	w.submit("preemptor", 8, priority(1))
	w.pass(5 * time.Minute)
	w.expect(admitted, "preemptor", "older")
	equal(t, "evictions", w.evictions(), 1)
}

func TestAWaitingBorrowerChangesNoReclaim(t *testing.T) {
	w := newWorld(t, queue("lab", atMost(32)), queue("frugal", under("lab"), guaranteed(8)),
		queue("greedy", under("lab"), guaranteed(8)), queue("owner", under("lab"), guaranteed(16), reclaiming))
	w.addNodes(8, nil, "a", "b", "c", "d")
	for i := range 3 {
		w.submit(fmt.Sprint("greedy-", i), 8, inQueue("greedy"))
	}
	w.settle()
	w.submit("guaranteed", 8, inQueue("frugal"))
	w.pass(time.Minute)
	w.submit("frugal-wants-more", 8, inQueue("frugal"))
	w.submit("greedy-wants-more", 8, pods(3), inQueue("greedy"))
	w.pass(time.Hour)

	w.submit("reclaimer", 8, inQueue("owner"))
	w.expect(admitted, "reclaimer", "guaranteed")
	equal(t, "evictions", w.evictions(), 1)
}

// Kueue's users often guarantee CPU to a queue that may only borrow GPUs.
func TestAGuaranteeOfCPUCoversNoGPUs(t *testing.T) {
	onlyCPU := func(s *v1alpha1.QueueSpec) {
		s.Quotas = append(s.Quotas, v1alpha1.Quota{Resource: "cpu", Min: amount(100)})
	}
	withCPU := func(job *modelJob) {
		job.PodSets[0].Key += "-cpu"
		job.PodSets[0].Template.Spec.Containers[0].Resources.Requests = corev1.ResourceList{"cpu": *amount(1)}
	}
	start := func(t *testing.T, first string) *world {
		w := newWorld(t, queue("lab"), queue("guest", under("lab"), onlyCPU, reclaiming), queue("other", under("lab")),
			queue("owner", under("lab"), guaranteed(8), reclaiming))
		w.addNodes(8, nil, "a")
		w.submit("first", 8, inQueue(first), withCPU)
		w.expect(admitted, "first")
		return w
	}
	t.Run("its jobs can be reclaimed", func(t *testing.T) {
		w := start(t, "guest")
		w.submit("second", 8, inQueue("owner"))
		w.pass(time.Minute)
		w.expect(admitted, "second")
	})
	t.Run("its jobs reclaim nothing", func(t *testing.T) {
		w := start(t, "other")
		w.submit("second", 8, inQueue("guest"), withCPU)
		w.pass(time.Minute)
		w.expect(admitted, "first")
	})
	t.Run("its jobs do not go first", func(t *testing.T) {
		w := start(t, "owner")
		w.submit("older", 8, inQueue("other"))
		w.pass(time.Minute)
		w.submit("newer", 8, inQueue("guest"), withCPU)
		w.pass(time.Minute)
		w.edit("first", finished)
		w.expect(admitted, "older")
	})
}

func TestAGuaranteeCoversWhatItsQuotaCounts(t *testing.T) {
	const nic = "vpc.amazonaws.com/pod-eni"
	for name, test := range map[string]struct {
		quota v1alpha1.Quota
		usage v1alpha1.Usage
	}{
		"device classes under any name": {
			v1alpha1.Quota{Resource: "gpu", DeviceClasses: []string{"gpu.nvidia.com"}, Min: amount(8)},
			v1alpha1.Usage{Devices: map[string]resource.Quantity{"gpu.nvidia.com": *amount(8)}},
		},
		"CPU, beside a device that no quota counts": {
			v1alpha1.Quota{Resource: "cpu", Min: amount(8)},
			v1alpha1.Usage{Resources: corev1.ResourceList{"cpu": *amount(8), nic: *amount(1)}},
		},
	} {
		owner := queue("owner", reclaiming)
		owner.Spec.Quotas = []v1alpha1.Quota{test.quota}
		tree := quota.NewTree(map[string]*v1alpha1.Queue{"owner": owner, "guest": queue("guest")}, nil)
		charge := func(queue string) *quota.Charge {
			return &quota.Charge{Path: tree.Queue(queue).Path, Items: []quota.Item{{Pods: 1, Usage: test.usage}}}
		}
		equal(t, name, quota.NewLedger().MayReclaim(charge("owner"), charge("guest")), true)
	}
}
