package engine

import (
	"context"
	"maps"
	"slices"
	"time"
)

const (
	// stepsPerPlay bounds how far a play goes. Jobs that start later get no estimate.
	stepsPerPlay = 100_000
	// stepsPerTurn is what a job's turn costs besides its search.
	stepsPerTurn = 20
)

// play runs the cycles that are to come, on the nodes that there are and with no new job.
type play struct {
	*state
	// endOf says when a job that starts at the given time ends, or returns zero for never.
	endOf func(job *jobState, start time.Time) time.Time

	free       capacity
	departures []departure
	starts     map[*jobState]time.Time
	steps      int
}

// playForward returns when the waiting jobs start, and the effort that it took to find out.
func (s *state) playForward(ctx context.Context, endOf func(*jobState, time.Time) time.Time) (map[*jobState]time.Time, int) {
	holders := s.jobs.leaving.UnsortedList()
	for _, jobs := range s.jobs.admitted {
		holders = slices.AppendSeq(holders, maps.Keys(jobs))
	}
	p := &play{state: s, endOf: endOf, free: capacity{s.observed.cluster.View(), s.ledger.Fork()}, starts: map[*jobState]time.Time{}}
	p.departures = s.departures(holders, func(job *jobState) time.Time { return endOf(job, job.ticket.Status().Admission.AdmittedAt.Time) })

	for len(p.departures) > 0 && len(p.starts) < s.pending.Len() && p.steps < stepsPerPlay {
		now, count := p.departures[0].at, 1
		for count < len(p.departures) && p.departures[count].at.Equal(now) {
			count++
		}
		p.free = p.free.after(p.departures[:count])
		p.free.ledger = p.free.ledger.Flatten()
		p.departures = p.departures[count:]
		p.steps += stepsPerTurn*count + len(holders)/8
		p.runCycle(ctx, now)
	}
	return p.starts, p.steps
}

func (p *play) runCycle(ctx context.Context, now time.Time) {
	then := *p.state
	then.now = now
	then.ledger = p.free.ledger
	c := newCycle(ctx, &then)
	c.isForecast = true
	c.present = p.free.fork()
	c.future = p.free.fork()
	p.showDeadlines(c)
	for round := c.newRound(); !round.Done() && p.steps < stepsPerPlay; {
		round.Advance(p.takeTurn(c, round))
	}
}

// showDeadlines lets the cycle know of the departures that the real one would know of.
func (p *play) showDeadlines(c *cycle) {
	c.deadlines = &deadlines{slices.DeleteFunc(slices.Clone(p.departures), func(d departure) bool { return !d.byLimit })}
}

func (p *play) takeTurn(c *cycle, round *round) (forClass bool) {
	job, _ := round.Head()
	p.steps++
	if _, started := p.starts[job]; started {
		return false
	}
	// Nobody knows when new nodes will come, or what Kueue or a worker will do.
	_, isLocal := job.mode.(*localMode)
	if attempt := job.ticket.Attempt(); !isLocal || job.isAdmitted() || attempt != nil && attempt.Pool != "" {
		return true
	}
	r := c.requestOf(job)
	o := c.plan(r)
	c.letBackfill(round, r, o)
	p.steps += stepsPerTurn + o.steps

	switch o.action {
	case admit:
		p.start(c, r, o)
	case noFit:
		c.blockIfStrict(r)
	}
	if o.reservation != nil {
		c.addReservation(r, o.reservation)
		clear(c.misfits)
	}
	return o.forClass
}

func (p *play) start(c *cycle, r *request, o *outcome) {
	job, charge := r.job, c.chargeOf(r, o.assignments)
	p.starts[job] = c.now
	job.devices = r.likely(allPods).Devices()
	// The cycle's ledgers follow this one, but its views do not.
	p.free.hold(job.uid, o.assignments, charge)
	c.hold(job, o.assignments, nil)
	clear(c.misfits)

	if end := p.endOf(job, c.now); !end.IsZero() {
		d := departure{at: end, owner: job.uid, charge: charge, byLimit: r.limit > 0 && end.Equal(c.now.Add(r.limit))}
		i, _ := slices.BinarySearchFunc(p.departures, d, compareDepartures)
		p.departures = slices.Insert(p.departures, i, d)
		p.showDeadlines(c)
	}
}
