package engine_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/gpugate/gpugate/internal/fixture"
)

// poolThatBootsIn returns a pool whose only node took so long to come up, and has gone.
func poolThatBootsIn(t *testing.T, took time.Duration, maxNodes int) (*world, fixture.Pool) {
	pool := gpuPool("h100", maxNodes)
	w := newWorld(t, buyingFrom("h100"), declare(pool))
	w.join(pool, "first", fixture.StartupTaint.Key)
	w.pass(took)
	w.join(pool, "first")
	w.unset(pool.NodeNamed("first").Objects()...)
	w.settle()
	return w, pool
}

func TestANodeThatIsLaterThanItsLikeIsReplaced(t *testing.T) {
	for took, patience := range map[time.Duration]time.Duration{time.Second: 4 * time.Minute, 8 * time.Minute: 10 * time.Minute} {
		t.Run(took.String(), func(t *testing.T) {
			w, pool := poolThatBootsIn(t, took, 6)
			w.submit("train", 8)
			w.settle()
			w.join(pool, "stuck", fixture.StartupTaint.Key)
			w.pass(patience - 5*time.Second)
			w.expectOrder(order{})
			w.pass(10 * time.Second)
			w.expectOrder(order{"h100": 1})

			w.join(pool, "stuck")
			w.expect(admitted, "train")
			w.expectOrder(order{})
		})
	}
}

func TestALateNodeThatCannotBeReplacedIsWaitedFor(t *testing.T) {
	w, pool := poolThatBootsIn(t, time.Minute, 1)
	w.submit("train", 8)
	w.settle()
	w.join(pool, "slow", fixture.StartupTaint.Key)
	w.pass(15 * time.Minute)
	w.expectMessage("train", "1 joined, 0 ready")
}

func TestFewNodesAreReplacedWhenAllAreSlow(t *testing.T) {
	w, pool := poolThatBootsIn(t, time.Minute, 20)
	w.submit("train", 8, pods(6))
	w.settle()
	for i := range 6 {
		w.join(pool, fmt.Sprint("slow-", i), fixture.StartupTaint.Key)
	}
	w.pass(5 * time.Minute)
	w.expectOrder(order{"h100": 2})
	for i := range 2 {
		w.join(pool, fmt.Sprint("replacement-", i), fixture.StartupTaint.Key)
	}
	w.pass(10 * time.Minute)
	w.expectOrder(order{})
}

func TestNodesThatNeverCameUpDoNotCountAsLate(t *testing.T) {
	w, pool := poolThatBootsIn(t, time.Minute, 6)
	for _, name := range []string{"broken-1", "broken-2"} {
		w.join(pool, name, fixture.StartupTaint.Key)
		w.changeHealth(name, taintUnhealthy)
	}
	w.submit("train", 8)
	w.pass(time.Minute)
	w.join(pool, "stuck", fixture.StartupTaint.Key)
	w.pass(5 * time.Minute)
	w.expectOrder(order{"h100": 1})
}
