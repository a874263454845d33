package engine

import (
	"time"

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

// sleepsOn reports whether the class of a job need not be planned in this cycle.
func (c *cycle) sleepsOn(job *jobState, s *sleep) bool {
	if !s.isOf(job) {
		return false
	}
	s.staleMessage = s.staleMessage || c.recheckMessages
	switch {
	case c.budget.hasHadTurn(tenantOf(job), s):
		return true
	case !s.outcome.retryAt.IsZero() && !c.now.Before(s.outcome.retryAt):
		return false
	case s.isWokenBy(&c.trigger):
		if c.classes <= fewClasses || s.shortage == nil || !s.shortage.persists(c) {
			return false
		}
		s.since = c.trigger.events
		s.staleMessage = true
	}

	isOld := c.classes <= refreshedPerCycle || c.now.Sub(s.plannedAt) >= c.messageInterval(c.classes)
	if !s.staleMessage || !c.refreshMessages || !isOld || c.refreshed >= refreshedPerCycle {
		return true
	}
	c.refreshed++
	return false
}

// renewReservation plans and commits nothing but a sleeping job's reservation, which follows the nodes as they drain.
func (c *cycle) renewReservation(s *sleep) {
	job, queue := s.job, c.tree.Queue(s.job.ticket.Queue())
	mayBegin := s.starves && s.reservedAt < c.trigger.anyFreed && c.hasRoomToReserve(queue)
	if !job.effects.reserves && !mayBegin {
		return
	}
	r, o := c.requestOf(job), *s.outcome
	o.starves = true
	c.guard(job, func() {
		p := c.newPlanner(r)
		o.reservation = p.planReservation(&o)
		s.outcome.retryAt = earliest(o.retryAt, p.clock.next)
	})
	s.reservedAt = c.trigger.events
	c.noteEffects(r, &o)
	job.ticket.SetReservation(o.reservation != nil, o.reservation.podSets())
	if o.reservation != nil {
		c.addReservation(r, o.reservation)
	}
	if c.standingOf(job) != job.standing {
		c.jobs.resync(job)
	}
}

// letSleep does for a class what committing its outcome again would.
func (c *cycle) letSleep(round *round, s *sleep) {
	c.tellClass(round, s.outcome, true)
	c.trigger.wakeAt(s.outcome.retryAt)
	c.trigger.mindsHost = c.trigger.mindsHost || s.outcome.mindsHost
	if s.staleMessage {
		c.trigger.wakeAt(c.trigger.messagesAt)
	}
	for _, shape := range s.shapes {
		shape.lastUsed = c.now
	}
}
