package engine_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// costlyWorld has the given queues and "other", on 3,200 free GPUs. Pods with one GPU have had their dry run.
func costlyWorld(t *testing.T, queues []string, options ...queueOption) *world {
	w := newWorld(t, queue("other"))
	for _, name := range queues {
		w.set(queue(name, options...))
	}
	for i := range 400 {
		w.addNodes(8, nil, fmt.Sprint("node-", i))
	}
	w.submit("first", 1, inQueue("other"))
	w.settle()
	w.deleteJob("first")
	w.settle()
	return w
}

// submitCostly queues a job that fills the cluster before it is found not to fit.
func (w *world) submitCostly(i int, options ...jobOption) {
	w.submit(fmt.Sprint("costly-", i), 1, append(options, pods(3201+i))...)
}

// decideUntil has an event before each cycle that wakes every job.
func (w *world) decideUntil(done func() bool) {
	w.t.Helper()
	for i := 0; !done(); i++ {
		if i > 60 {
			w.t.Fatalf("a job gets no turn: %v", w.reasons())
		}
		w.addNodes(0, nil, fmt.Sprint("no-gpus-", len(w.objects)))
		w.decideAndWrite()
	}
}

func waitingForPods(s *v1alpha1.QueueSpec) { s.WaitForPodsScheduled = true }

func TestATenantThatIsCostlyToRefuseTakesTurnsWithOthers(t *testing.T) {
	for name, options := range map[string][]queueOption{"whose classes sleep": nil, "whose classes never sleep": {waitingForPods}} {
		t.Run(name, func(t *testing.T) {
			w := costlyWorld(t, []string{"default"}, options...)
			for i := range 20 {
				w.submitCostly(i)
			}
			w.submit("last", 1, inQueue("other"))
			w.decideAndWrite()
			equal(t, "after one cycle", []string{w.reasons()["last"], w.reasons()["costly-19"]}, []string{admitted, ""})

			w.decideUntil(func() bool { return w.reasons()["costly-19"] != "" })
			w.pass(time.Minute)
			equal(t, "plans at rest", w.plans(func() { w.pass(time.Minute) }), 0)
		})
	}
}

func queuesNamed(count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprint("queue-", i))
	}
	return names
}

func TestACycleOverManyTenantsGoesOnWhereItStopped(t *testing.T) {
	queues := queuesNamed(80)
	w := costlyWorld(t, queues, blocking)
	for i, name := range queues {
		w.submitCostly(i, inQueue(name))
	}
	w.submit("blocked", 1, inQueue(queues[0]))
	w.submit("last", 1, inQueue("other"))
	w.decideAndWrite()
	equal(t, "after one cycle", []string{w.reasons()["costly-0"], w.reasons()["costly-79"], w.reasons()["last"]}, []string{noFit, "", ""})

	w.decideUntil(func() bool { return w.reasons()["last"] == admitted })
	equal(t, "reasons", []string{w.reasons()["costly-79"], w.reasons()["blocked"]}, []string{noFit, v1alpha1.ReasonBlocked})
}

func TestRoomThatAppearsDuringAPassGoesToTheFirstJob(t *testing.T) {
	for name, queues := range map[string][]string{"of a tenant": queuesNamed(1), "of all": queuesNamed(80)} {
		t.Run(name, func(t *testing.T) {
			w := costlyWorld(t, queues)
			w.submit("high", 1, pods(3208), priority(2), inQueue(queues[0]))
			for i := range max(20, len(queues)) {
				w.submitCostly(100+i, priority(1), inQueue(queues[i%len(queues)]))
			}
			w.submit("low", 1, inQueue(queues[0]))
			w.decideAndWrite()
			equal(t, "after one cycle", []string{w.reasons()["high"], w.reasons()["low"]}, []string{noFit, ""})

			w.addNodes(8, nil, "new")
			w.decideUntil(func() bool { return w.reasons()["high"] == admitted || w.reasons()["low"] == admitted })
			equal(t, "low is admitted", w.reasons()["low"] == admitted, false)
		})
	}
}

func TestAReservationHoldsWhileItsJobIsPassedOver(t *testing.T) {
	w := costlyWorld(t, []string{"default"}, reservingAfter(time.Minute))
	w.submit("running", 1, inQueue("other"))
	w.settle()
	w.submit("starving", 8, pods(400), priority(1))
	w.pass(2 * time.Minute)
	equal(t, "reserving", w.ticket("starving").Status.Reserving, true)

	// These go first in their queue, and do not fit whatever is reserved.
	for i := range 20 {
		w.submitCostly(i, priority(2))
	}
	w.submit("small", 1, inQueue("other"), priority(-1))
	w.expect(noFit, "small", "costly-19")
}

func TestAJobBehindCostlyOnesStartsThoughPassesAreOutdated(t *testing.T) {
	w := costlyWorld(t, []string{"default"}, waitingForPods)
	for i := range 20 {
		w.submitCostly(i, priority(1))
	}
	w.submit("small", 1)
	w.decideAndWrite()
	w.addNodes(0, nil, "no-gpus")
	w.expect(admitted, "small")
}

func TestPassesThatAreOutOfStepComeToAnEnd(t *testing.T) {
	inTeam := func(team int) jobOption { return func(j *modelJob) { j.Namespace = fmt.Sprint("team-", team) } }
	for name, queues := range map[string][]string{"in two queues": queuesNamed(2), "in one": queuesNamed(1)} {
		t.Run(name, func(t *testing.T) {
			w := costlyWorld(t, queues, waitingForPods)
			for team := range 2 {
				// A team's first job takes a dry run and a longer search.
				w.submitCostly(0, inQueue("other"), inTeam(team))
				w.settle()
				w.deleteJob("costly-0")
			}
			for team := range 2 {
				for i := range 12 {
					w.submitCostly(100*team+i, inQueue(queues[team%len(queues)]), inTeam(team))
				}
				w.decideAndWrite()
			}
			w.expect(noFit, "costly-11", "costly-111")
		})
	}
}
