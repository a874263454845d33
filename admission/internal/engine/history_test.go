package engine_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

func shortFirst(s *v1alpha1.QueueSpec)         { s.Order = v1alpha1.OrderShortFirst }
func reservingByHistory(s *v1alpha1.QueueSpec) { s.ReserveAfter = nil }
func weighing(n int) queueOption               { return func(s *v1alpha1.QueueSpec) { s.Weight = amount(n) } }

func fading(halfLife time.Duration) queueOption {
	return func(s *v1alpha1.QueueSpec) { s.FairShare.HalfLife = duration(halfLife) }
}

func (w *world) submitMany(prefix string, count, gpus int, options ...jobOption) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("%s-%03d", prefix, i))
		w.submit(names[i], gpus, options...)
	}
	return names
}

// runFor has a job run alone, and be deleted afterwards.
func (w *world) runFor(d time.Duration, gpus int, options ...jobOption) {
	w.submit("past", gpus, options...)
	w.expect(admitted, "past")
	w.pass(d)
	w.edit("past", finished)
	w.settle()
	w.deleteJob("past")
	w.settle()
}

// crashAfterReport stores each Queue's status, and then restarts the engine.
func (w *world) crashAfterReport() {
	w.settle()
	for _, report := range w.engine.Report().Queues {
		stored := report.Queue.DeepCopy()
		stored.Status = report.Status
		w.set(stored)
	}
	w.restart()
}

func TestShortFirstGoesByGPUsTimesLimitUntilAJobStarves(t *testing.T) {
	w := newWorld(t, queue("default", shortFirst, reservingAfter(time.Hour)))
	w.addNodes(8, nil, "a")
	w.submit("running", 8)
	w.settle()
	w.submit("long", 5, runTime("10h"))
	w.pass(50 * time.Minute)
	w.submit("wide", 8, runTime("5h"))
	w.submit("small", 6, runTime("6h"))
	w.edit("running", finished)
	w.expect(admitted, "small")
	w.pass(11 * time.Minute)
	w.edit("small", finished)
	w.expect(admitted, "long")
}

func TestShortFirstRemembersLikeJobsWhateverTheyAreCalled(t *testing.T) {
	w := newWorld(t, queue("default", shortFirst))
	w.addNodes(8, nil, "a")
	w.runFor(8*time.Hour, 5)
	w.runFor(10*time.Minute, 8)
	w.crashAfterReport()
	w.submit("running", 8)
	w.settle()
	w.submit("slow", 5)
	w.submit("quick", 8)
	w.edit("running", finished)
	w.expect(admitted, "quick")
}

func TestShortFirstLetsFewPiecesOfASplitJobGoAhead(t *testing.T) {
	for _, crashes := range []bool{false, true} {
		w := newWorld(t, queue("default", shortFirst, reservingAfter(24*time.Hour)))
		w.addNodes(8, nil, "a")
		w.submit("running", 8)
		for i := range 40 {
			w.pass(time.Second)
			w.submit(fmt.Sprint("piece-", i), 8, runTime("10m"))
		}
		w.submit("whole", 5, runTime("40m"))
		w.settle()
		if crashes {
			w.restart()
		}
		w.edit("running", finished)
		for i := range 16 {
			w.expect(admitted, fmt.Sprint("piece-", i))
			w.edit(fmt.Sprint("piece-", i), finished)
		}
		w.expect(admitted, "whole")
	}
}

func TestAnEvictedJobKeepsItsPlaceUnderShortFirst(t *testing.T) {
	w := newWorld(t, queue("default", shortFirst, withinQueue, reservingAfter(24*time.Hour)))
	w.addNodes(8, nil, "a")
	for i := range 20 {
		w.submit(fmt.Sprint("piece-", i), 8, runTime("1h"))
		w.pass(time.Second)
	}
	w.submit("urgent", 8, priority(1))
	w.pass(time.Minute)
	w.expect(admitted, "urgent")
	w.edit("urgent", finished)
	w.expect(admitted, "piece-0")
}

func TestTheDefaultWaitForAReservationFollowsRunTimes(t *testing.T) {
	for typical, want := range map[time.Duration]time.Duration{10 * time.Minute: 30 * time.Minute, 48 * time.Hour: 32 * time.Hour} {
		w := newWorld(t, queue("default", reservingByHistory))
		w.addNodes(8, nil, "a")
		w.runFor(typical, 1)
		w.submit("small", 1)
		w.submit("large", 8)
		w.pass(want - time.Minute)
		equal(t, "reserving too soon", w.ticket("large").Status.Reserving, false)
		w.pass(2 * time.Minute)
		equal(t, "reserving", w.ticket("large").Status.Reserving, true)
	}
}

func TestWeightsDivideWhatIsBorrowed(t *testing.T) {
	w := newWorld(t, queue("a", weighing(3)), queue("b", weighing(1)))
	w.submitMany("a", 8, 1, inQueue("a"))
	w.submitMany("b", 8, 1, inQueue("b"))
	w.settle()
	w.addNodes(8, nil, "node")
	equal(t, "GPUs", []int64{w.used("a"), w.used("b")}, []int64{6, 2})
}

func TestATeamThatHadTheClusterForAHalfLifeGoesLastUntilThatFades(t *testing.T) {
	for pause, want := range map[time.Duration]int64{0: 0, 24 * time.Hour: 4} {
		w := newWorld(t, queue("org", fading(time.Hour)), queue("a", under("org")), queue("b", under("org")))
		w.addNodes(8, nil, "node")
		w.runFor(time.Hour, 8, inQueue("a"))
		w.crashAfterReport()
		w.pass(pause)
		w.submitMany("a", 8, 1, inQueue("a"))
		w.submitMany("b", 8, 1, inQueue("b"))
		equal(t, "GPUs of a", w.used("a"), want)
	}
}

func TestOthersBorrowNoMoreThanIsLent(t *testing.T) {
	lendingTwo := func(s *v1alpha1.QueueSpec) { s.Quotas[0].LendingLimit = amount(2) }
	w := newWorld(t, queue("org", atMost(16)), queue("lab", under("org")), queue("a", under("lab"), guaranteed(8), lendingTwo), queue("b", under("org")))
	w.addNodes(8, nil, "x", "y")
	names := w.submitMany("b", 16, 1, inQueue("b"))
	equal(t, "GPUs of b", w.used("b"), 10)
	w.expectMessage(names[10], "6 are kept by other queues' lendingLimit")
	w.submit("a", 6, inQueue("a"))
	w.expect(admitted, "a")

	w.set(queue("a", guaranteed(8), lendingTwo))
	equal(t, "fault", w.status("a").Conditions[0].Reason, v1alpha1.ReasonNoParentMax)
}
