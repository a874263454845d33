package engine

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
)

// departure is a time at which a job gives back what it holds.
type departure struct {
	at     time.Time
	owner  types.UID
	charge *quota.Charge
	// byLimit is false if the time is only a guess.
	byLimit bool
}

func compareDepartures(a, b departure) int {
	return cmp.Or(a.at.Compare(b.at), cmp.Compare(a.owner, b.owner))
}

// deadlines are the departures that are certain, first to last.
type deadlines struct{ departures []departure }

func (c *cycle) knownDepartures() []departure {
	if c.deadlines == nil {
		c.deadlines = &deadlines{}
		if len(c.jobs.limited) > 0 {
			c.deadlines.departures = c.departures(c.jobs.limited.Union(c.jobs.leaving).UnsortedList(), (*jobState).endsBy)
		}
	}
	return c.deadlines.departures
}

// departures lists, first to last, those of the jobs for which endOf knows an end.
func (s *state) departures(jobs []*jobState, endOf func(*jobState) time.Time) (all []departure) {
	for _, job := range jobs {
		if s.jobs.leaving.Has(job) {
			all = append(all, departure{at: s.now, owner: job.uid, charge: job.charge, byLimit: true})
		} else if end := endOf(job); !end.IsZero() {
			all = append(all, departure{at: latest(end, s.now), owner: job.uid, charge: job.charge, byLimit: end.Equal(job.endsBy())})
		}
	}
	slices.SortFunc(all, compareDepartures)
	return all
}

// reserveByDeadlines reserves where the job is certain to fit soonest, or returns nil.
func (p *planner) reserveByDeadlines() *reservation {
	c := p.cycle
	departures := c.knownDepartures()
	if len(departures) == 0 {
		return nil
	}
	var found []placement.Assignment
	fitsAfter := func(count int) bool {
		assignments, misfit := p.fit(search{capacity: c.present.after(departures[:count])}, p.scopes())
		if misfit == nil {
			found = assignments
		}
		return misfit == nil
	}
	// Most jobs need few departures, and each that is tried costs, so the bound doubles.
	tooFew, enough := 0, 1
	for !fitsAfter(enough) {
		if enough == len(departures) {
			return nil
		}
		tooFew = enough
		enough = min(2*enough, len(departures))
	}
	needed := departures[:tooFew+1+sort.Search(enough-tooFew-1, func(i int) bool { return fitsAfter(tooFew + 1 + i) })]

	r := &reservation{job: p.job, assignments: found, wanted: c.chargeOf(p.request, found), freeAt: needed[len(needed)-1].at}
	r.why = "and only a job whose time limit ends by " + r.freeAt.UTC().Format(time.RFC3339) + " may use it"
	freed := make([]*quota.Charge, len(needed))
	for i := range needed {
		freed[i] = needed[i].charge
	}
	r.quota = quota.Lacking(r.wanted, freed)
	return r
}

// letBackfill keeps an outcome from settling its class if a job behind, by its shorter limit,
// could use what is reserved.
func (c *cycle) letBackfill(round *round, r *request, o *outcome) {
	if !o.forClass || o.misfit == nil || o.misfit.isFinal() || len(c.reservations) == 0 {
		return
	}
	shortest := shortestLimit(round, r)
	if shortest == r.limit {
		return
	}
	c.guard(r.job, func() {
		p := c.newPlanner(r)
		if _, misfit := p.fit(search{capacity: p.available(shortest)}, p.scopes()); misfit == nil {
			o.forClass = false
			o.repeats = false
		}
	})
}

// shortestLimit is of the job at the head of the round, and those behind it in its class.
func shortestLimit(round *round, r *request) time.Duration {
	shortest := r.limit
	for job := range round.Behind() {
		shortest = shorter(shortest, job.limit)
	}
	return shortest
}
