package engine

import (
	"time"

	"github.com/gpugate/gpugate/admission/internal/pending"
	"github.com/gpugate/gpugate/admission/internal/quota"
)

const (
	// Messages change with every pod that comes or goes, and each is a write. They are
	// refreshed for one class in this time, and for a bounded number in one cycle.
	messageIntervalPerClass = 100 * time.Millisecond
	refreshedPerCycle       = 32
)

// sleep is the outcome of a class's first job, for as long as planning it again would give the same.
type sleep struct {
	job       *jobState
	queue     string
	outcome   *outcome
	wanted    *quota.Charge
	shortage  *shortage
	plannedAt time.Time
	// since is the trigger's count of events, and answers that of the shapes' dry runs.
	since   uint64
	shapes  []*shape
	answers int
	// starves is the outcome's, and reservedAt is the count of events when a reservation was last planned.
	starves    bool
	reservedAt uint64
	// staleMessage is true if the Tickets may have an older message than a plan would give.
	staleMessage bool
}

func countAnswers(shapes []*shape) (count int) {
	for _, s := range shapes {
		count += s.answers
	}
	return count
}

// isOf reports whether there is a sleep, and it is of the job as it is now.
func (s *sleep) isOf(job *jobState) bool {
	return s != nil && s.job == job && countAnswers(s.shapes) == s.answers
}

// isWokenBy reports whether an event since the class fell asleep may help it.
func (s *sleep) isWokenBy(t *cycleTrigger) bool {
	return t.anyFreed > s.since || s.outcome.mindsHost && t.hostFreed > s.since
}

func (c *cycle) messageInterval(classes int) time.Duration {
	return max(c.options.MessageInterval, time.Duration(classes)*messageIntervalPerClass)
}

// isAsleep reports whether planning the class of a job would give the same outcome again.
func (c *cycle) isAsleep(job *jobState, s *sleep) bool {
	if !s.isOf(job) {
		return false
	}
	s.staleMessage = s.staleMessage || c.recheckMessages
	switch {
	case s.outcome.isDue(c.now):
		return false
	case s.isWokenBy(&c.trigger):
		if !c.hasManyClasses() || s.shortage == nil || !s.shortage.persists(c) {
			return false
		}
		s.since = c.trigger.events
		s.staleMessage = true
	}
	return true
}

func (o *outcome) isDue(now time.Time) bool { return !o.retryAt.IsZero() && !now.Before(o.retryAt) }

func (c *cycle) isDueForMessage(s *sleep) bool {
	return s.staleMessage && c.refreshMessages && c.refreshed < refreshedPerCycle &&
		(c.classes <= refreshedPerCycle || c.now.Sub(s.plannedAt) >= c.messageInterval(c.classes))
}

// mayReserve reports whether a sleeping job has a reservation, or might get one.
func (c *cycle) mayReserve(s *sleep) bool {
	return s.job.effects.reserves || s.starves && s.reservedAt < c.trigger.anyFreed && c.hasRoomToReserve(s.queue)
}

// renewReservation plans nothing but the reservation of the sleeping job at the head of the round,
// which follows the nodes as they drain.
func (c *cycle) renewReservation(round *round, _ *turn) *outcome {
	job, class := round.Head()
	r, s := c.requestOf(job), class.State.sleep
	o := *s.outcome
	o.starves = true
	o.forClass = true
	c.guard(job, func() {
		p := c.newPlanner(r)
		o.reservation = p.planReservation(&o)
		o.retryAt = earliest(o.retryAt, p.clock.next)
	})
	s.outcome.retryAt = o.retryAt
	s.reservedAt = c.trigger.events
	c.carryOut(r, &o)
	c.letSleep(round, s)
	return &o
}

// letSleep ends the turn of the class at the head of the round. Those at the end of its queue that
// sleep too need none, since a later turn would only find less capacity.
func (c *cycle) letSleep(round *round, s *sleep) {
	c.tellClass(round, s.outcome, true)
	c.keepWaiting(s)
	if !c.mayLeaveOut {
		return
	}
	round.LeaveOutLast(func(job *jobState, class *pending.Class[*jobState, classState]) bool {
		s := class.State.sleep
		if len(class.State.untold) > 0 || !c.isAsleep(job, s) || c.isDueForMessage(s) || c.mayReserve(s) {
			return false
		}
		c.keepWaiting(s)
		return true
	})
}

// keepWaiting does for a class what committing its outcome again would.
func (c *cycle) keepWaiting(s *sleep) {
	c.trigger.wakeAt(s.outcome.retryAt)
	c.trigger.mindsHost = c.trigger.mindsHost || s.outcome.mindsHost
	if s.staleMessage {
		c.trigger.wakeAt(c.trigger.messagesAt)
	}
	for _, shape := range s.shapes {
		shape.lastUsed = c.now
	}
}
