package simulate

import (
	"cmp"
	"container/heap"
	"time"
)

// epoch is second 0 of a trace, as the engine's messages show it.
var epoch = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

// secondsOf returns a time on the trace's clock.
func secondsOf(t time.Time) float64 { return secondsBetween(epoch, t) }

// secondsBetween also holds for spans that are too long for a Duration.
func secondsBetween(from, to time.Time) float64 {
	return float64(to.UnixMicro()-from.UnixMicro()) / 1e6
}

// earliest treats the zero time as never.
func earliest(times ...time.Time) time.Time {
	var first time.Time
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}

// clock is the simulated time, and what is due to happen.
type clock struct {
	now    time.Time
	timers timers
	serial int
}

// at calls fire when the time comes. Timers of one moment fire in the order in which they were set.
func (c *clock) at(due time.Time, fire func()) {
	c.serial++
	heap.Push(&c.timers, &timer{due: due, serial: c.serial, fire: fire})
}

func (c *clock) after(wait time.Duration, fire func()) { c.at(c.now.Add(wait), fire) }

// next returns when the first timer is due, or zero.
func (c *clock) next() time.Time {
	if len(c.timers) == 0 {
		return time.Time{}
	}
	return c.timers[0].due
}

func (c *clock) advanceTo(now time.Time) {
	c.now = now
	for len(c.timers) > 0 && !c.timers[0].due.After(now) {
		heap.Pop(&c.timers).(*timer).fire()
	}
}

type timer struct {
	due    time.Time
	serial int
	fire   func()
}

// timers is a heap.
type timers []*timer

func (t timers) Len() int      { return len(t) }
func (t timers) Swap(i, j int) { t[i], t[j] = t[j], t[i] }
func (t *timers) Push(x any)   { *t = append(*t, x.(*timer)) }

func (t timers) Less(i, j int) bool {
	return cmp.Or(t[i].due.Compare(t[j].due), cmp.Compare(t[i].serial, t[j].serial)) < 0
}

func (t *timers) Pop() any {
	last := (*t)[len(*t)-1]
	*t = (*t)[:len(*t)-1]
	return last
}
