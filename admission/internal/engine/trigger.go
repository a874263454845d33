package engine

import "time"

// cycleTrigger says when a cycle is due, and which classes it must plan again. A class that
// did not fit sleeps until something happens that could help it.
type cycleTrigger struct {
	due    bool
	cycles uint64
	// changes counts all that may change some job's outcome, time aside.
	changes uint64
	// at is when time alone may change an outcome, and messagesAt when messages may next be refreshed.
	at, messagesAt time.Time
	// recheckAt is when sleeping classes may next be planned for their messages alone, and
	// outdated is true if GPUs or nodes have been taken since the last time.
	recheckAt time.Time
	outdated  bool

	// events counts the events that may help some job. The others are its value at the
	// last one that may help any, and at the last that freed only CPU, memory or the like.
	events, anyFreed, hostFreed uint64
	// mindsHost is true if, in the last cycle, some job could have used the latter.
	mindsHost bool
	// layout counts changes to what the nodes would offer with no queued job on them.
	layout uint64
}

// wakeAll is for an event that may help any waiting job.
func (t *cycleTrigger) wakeAll() {
	t.events++
	t.anyFreed = t.events
	t.runCycle()
}

func (t *cycleTrigger) wakeIf(changed bool) {
	if changed {
		t.wakeAll()
	}
}

// wakeForHost is for an event that frees no device and no quota.
func (t *cycleTrigger) wakeForHost() {
	t.events++
	t.hostFreed = t.events
	t.changes++
	t.due = t.due || t.mindsHost
}

// runCycle asks for a cycle, and wakes no class.
func (t *cycleTrigger) runCycle() {
	t.changes++
	t.due = true
}

// goOn asks for a cycle, though nothing has changed.
func (t *cycleTrigger) goOn() { t.due = true }

func (t *cycleTrigger) wakeAt(at time.Time) { t.at = earliest(t.at, at) }

// begin starts a cycle, which asks anew for whatever it needs.
func (t *cycleTrigger) begin() {
	t.cycles++
	t.due = false
	t.at = time.Time{}
	t.mindsHost = false
}

func (t *cycleTrigger) next(now time.Time) time.Time {
	if t.due {
		return now
	}
	return t.at
}

func (t *cycleTrigger) isDue(now time.Time) bool {
	return t.due || !t.at.IsZero() && !now.Before(t.at)
}

// effects is what a job's last outcome kept from the jobs behind it.
type effects struct {
	holds, scalesUp, reserves, blocks bool
}

// endedSome reports whether the jobs behind have something back.
func (e effects) endedSome(next effects) bool {
	return e.holds && !next.holds || e.scalesUp && !next.scalesUp || e.reserves && !next.reserves || e.blocks && !next.blocks
}
