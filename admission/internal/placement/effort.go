package placement

import (
	"context"
	"math"
	"time"
)

// The allocator backtracks, so a claim that nearly fits can keep it busy for
// hours. All work is therefore counted in steps of very roughly a microsecond,
// and limited by them, so that a starved machine decides as an idle one does.
const (
	// One Place, or one explanation, may take baseSteps, nodeSteps more for each
	// node of the view, and podSteps more for each pod that it has placed.
	baseSteps = 1 << 20
	nodeSteps = 1 << 9
	podSteps  = 1 << 11

	// mostSteps is what a claimSet may take on one node. Every costly search that
	// finds nothing quarters that, down to fewestSteps, and every fit quadruples it.
	mostSteps   = 1 << 18
	fewestSteps = 1 << 11
	// fewestIterations lets a search that hardly backtracks finish on a node of any size.
	fewestIterations = 1 << 8

	// putSteps is what adding a pod to a node takes. Looking at a node takes one step.
	putSteps = 2
	// deviceSteps is what a call of the allocator spends on each device before it searches.
	deviceSteps = 8
	// expressionSteps is what one evaluation of a simple CEL expression takes.
	expressionSteps = 12
	// celCostPerStep converts CEL's own measure of an evaluation.
	celCostPerStep = 4

	// The deadlines are a last resort, for work that the steps misjudge a hundredfold.
	callDeadline  = 30 * time.Second
	placeDeadline = 2 * time.Minute
)

// Steps counts the effort of all searches and explanations so far.
func (c *Cluster) Steps() int { return c.allocator.steps }

// budget limits the steps of one piece of work. A call of the allocator that has
// begun runs to its own limit, so that its answer can be remembered.
type budget struct {
	ctx context.Context
	// total is the allocator's count, so that nested work counts toward every budget.
	total        *int
	start, limit int
}

func (a *allocator) newBudget(ctx context.Context, limit int) *budget {
	return &budget{ctx: ctx, total: &a.steps, start: a.steps, limit: limit}
}

// unlimited is for work whose result outlives its caller.
func (a *allocator) unlimited() *budget { return a.newBudget(context.Background(), math.MaxInt) }

func (b *budget) spend(steps int) { *b.total += steps }
func (b *budget) spent() int      { return *b.total - b.start }
func (b *budget) exhausted() bool { return b.spent() >= b.limit }

// allowsCall reports whether the allocator, or CEL, may be asked something new.
func (b *budget) allowsCall() bool { return !b.exhausted() && b.ctx.Err() == nil }

// stepLimit returns the limit of a search on the snapshot that has placed so many pods.
func (s *snapshot) stepLimit(pods int) int {
	return baseSteps + nodeSteps*len(s.sorted) + podSteps*pods
}

// callLimit returns the steps that the claims may take on one node.
func (a *allocator) callLimit(set *claimSet) int {
	if limit, ok := a.callLimits.get(set.digest); ok {
		return limit
	}
	return mostSteps
}

// withDeadline reports whether work ended in time. It gets a second chance,
// since one overrun may only mean that the whole process was paused.
func withDeadline(ctx context.Context, work func(context.Context)) bool {
	inTime := func() bool {
		limited, cancel := context.WithTimeout(ctx, callDeadline)
		defer cancel()
		work(limited)
		return limited.Err() == nil
	}
	for attempt := 0; attempt < 2 && ctx.Err() == nil; attempt++ {
		if inTime() {
			return true
		}
	}
	return false
}

// withinCallLimit runs a search among so many devices, which reports whether it
// found a fit. It reports whether the search ran to its end.
func (a *allocator) withinCallLimit(b *budget, set *claimSet, devices int, search func(context.Context) bool) bool {
	limit := a.callLimit(set)
	perIteration := 1 + devices/4
	counter := &iterationCounter{}
	fits := false
	inTime := withDeadline(b.ctx, func(ctx context.Context) {
		counter = &iterationCounter{limit: max(limit/perIteration, fewestIterations)}
		counter.Context, counter.cancel = context.WithCancel(ctx)
		defer counter.cancel()
		fits = search(counter)
	})
	steps := counter.iterations * perIteration
	b.spend(steps)
	if fits && limit < mostSteps {
		a.callLimits.put(set.digest, min(limit*4, mostSteps))
	} else if !fits && steps > fewestSteps {
		a.callLimits.put(set.digest, max(limit/4, fewestSteps))
	}
	return inTime && counter.iterations <= counter.limit
}

// iterationCounter is a context that ends after so many calls of Err, which the
// allocator makes once in each iteration of its search.
type iterationCounter struct {
	context.Context
	cancel            context.CancelFunc
	iterations, limit int
}

func (c *iterationCounter) Err() error {
	c.iterations++
	if c.iterations > c.limit {
		c.cancel()
	}
	return c.Context.Err()
}
