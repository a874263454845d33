package placement

import (
	"context"
	"time"
)

// The allocator backtracks, so a claim that nearly fits can keep it busy for
// hours. Its work is limited in steps first, which gives the same answer on a
// busy machine as on an idle one. Deadlines catch what steps miss: slow CEL.
const (
	// mostSteps is what an order may take on one node. Every costly search that
	// finds nothing halves that, down to fewestSteps, and every fit doubles it.
	mostSteps   = 1 << 17
	fewestSteps = 1 << 10

	callDeadline = time.Second
	// One Place may take placeDeadline, and podDeadline more for each pod.
	placeDeadline = 3 * time.Second
	podDeadline   = 2 * time.Millisecond
	// longestRest is the most calls of Place that a claim sits out after it has
	// run into their deadline again and again.
	longestRest = 1 << 10
)

// effort is what is remembered of a claim that has proved slow.
type effort struct {
	steps int
	// rest is how many calls of Place will use only remembered answers, and nextRest how many after the next overrun.
	rest, nextRest int
}

func (a *allocator) effortOf(key digest) *effort {
	e, ok := a.efforts.get(key)
	if !ok {
		e = &effort{steps: mostSteps}
		a.efforts.put(key, e)
	}
	return e
}

// withDeadline reports whether work ended in time. It gets a second chance,
// since one overrun may only mean that the whole process was paused.
func (a *allocator) withDeadline(ctx context.Context, work func(context.Context)) bool {
	for attempt := 0; attempt < 2 && ctx.Err() == nil; attempt++ {
		limited, cancel := context.WithTimeout(ctx, a.callDeadline)
		work(limited)
		inTime := limited.Err() == nil
		cancel()
		if inTime {
			return true
		}
	}
	return false
}

// withinBudget runs a search, which reports whether it found a fit. It reports whether the search ran to its end.
func (a *allocator) withinBudget(ctx context.Context, key digest, search func(context.Context) bool) bool {
	e := a.effortOf(key)
	counter := &stepCounter{}
	fits := false
	inTime := a.withDeadline(ctx, func(ctx context.Context) {
		counter = &stepCounter{limit: e.steps}
		counter.Context, counter.cancel = context.WithCancel(ctx)
		defer counter.cancel()
		fits = search(counter)
	})
	if fits {
		e.steps = min(e.steps*2, mostSteps)
	} else if counter.steps > fewestSteps {
		e.steps = max(e.steps/2, fewestSteps)
	}
	return inTime && counter.steps <= counter.limit
}

// stepCounter is a context that ends after so many calls of Err, which the
// allocator makes once in each step of its search.
type stepCounter struct {
	context.Context
	cancel       context.CancelFunc
	steps, limit int
}

func (c *stepCounter) Err() error {
	c.steps++
	if c.steps > c.limit {
		c.cancel()
	}
	return c.Context.Err()
}
