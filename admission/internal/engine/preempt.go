package engine

import (
	"cmp"
	"fmt"
	"slices"
	"sort"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// maxSingleVictimTrials bounds the search for one victim in place of several.
const maxSingleVictimTrials = 64

func (d *demand) mayPreempt() bool {
	policy := d.queue.Spec.Preemption
	return !d.isAdmitted() && (policy.WithinQueue || policy.Reclaim)
}

// awaitLeavers keeps a job waiting for room that is about to be free, so that it
// neither evicts nor buys for nothing. Only a preemptor waits for pods to end;
// any job waits the moment that it takes to release an ended pod's claims.
func (c *cycle) awaitLeavers(d *demand, s search, scopes []scope, m *miss) (verdict, bool) {
	var leavers []*entry
	if d.mayPreempt() {
		leavers = c.leaving.UnsortedList()
	}
	if len(leavers) == 0 && (m.beyondQuota || !c.cluster.HasAbandonedClaims()) {
		return verdict{}, false
	}
	s.room = s.without(leavers)
	slots, still := c.fit(d, s, scopes)
	if still != nil {
		return verdict{}, false
	}
	c.keepFor(d, slots)
	if d.ticket.Status.Preempting || d.waitReason() == "" {
		return awaitingExits(m, d.ticket.Status.Preempting), true
	}
	// This takes a moment, which is no reason to rewrite the Ticket or withdraw a request.
	c.keepSignalsOf(d)
	return verdict{}, true
}

func awaitingExits(m *miss, preempting bool) verdict {
	return verdict{reason: m.reason, message: says("room is kept for the job while the pods that had it exit"), preempting: preempting}
}

// preempt evicts the fewest and cheapest jobs that make this one fit, or none.
func (c *cycle) preempt(d *demand, s search, scopes []scope, m *miss) (verdict, bool) {
	if !d.mayPreempt() {
		return verdict{}, false
	}
	victims, slots := c.victimsFor(d, s, scopes)
	if len(victims) == 0 {
		return verdict{}, false
	}

	for _, victim := range victims {
		cause := fmt.Sprintf("whose priority %d is higher than %d", d.ticket.Spec.Priority, victim.ticket.Spec.Priority)
		if victim.ticket.Spec.Queue != d.queue.Name {
			cause = fmt.Sprintf("which takes back the guarantee of queue %s", d.queue.Guarantor().Name)
		}
		c.evict(victim, v1alpha1.ReasonPreempted, fmt.Sprintf("preempted by job %s, %s", d.name(), cause)).By = d.name()
		c.account(victim, c.livePods(victim))
		c.untended.Insert(victim)
	}
	c.keepFor(d, slots)
	return awaitingExits(m, true), true
}

// victimsFor returns whom to evict, and the room that would make.
func (c *cycle) victimsFor(d *demand, s search, scopes []scope) (victims []*entry, slots []placement.Assignment) {
	s.room = s.without(c.leaving.UnsortedList())
	borrowers, own := c.candidates(d, s.ledger)

	if len(borrowers) > 0 {
		victims, slots = c.reclaim(d, s, scopes, borrowers, own)
	}
	if victims == nil {
		victims, slots = c.fewestVictims(d, s, scopes, own)
	}
	return victims, slots
}

// candidates returns the jobs that this one may evict, cheapest first.
func (c *cycle) candidates(d *demand, ledger *quota.Ledger) (borrowers, own []*entry) {
	policy := d.queue.Spec.Preemption
	var others []*entry
	for en := range c.admitted {
		sameQueue := en.ticket.Spec.Queue == d.queue.Name
		switch {
		case !en.isAdmitted():
		case sameQueue && policy.WithinQueue && en.ticket.Spec.Priority < d.ticket.Spec.Priority && c.hasRunLongEnough(en):
			own = append(own, en)
		case !sameQueue && policy.Reclaim:
			others = append(others, en)
		}
	}
	// The guarantee may be used by the queue's own jobs that would go too.
	ledger = ledger.Fork()
	for _, en := range own {
		ledger.Remove(en.charge)
	}
	wanted := d.likely(minimum)
	staying := c.stayingLedger()
	for _, en := range others {
		if ledger.MayReclaim(wanted, en.charge) && staying.Borrows(wanted, en.charge) && c.hasRunLongEnough(en) {
			borrowers = append(borrowers, en)
		}
	}
	slices.SortFunc(borrowers, compareVictims)
	slices.SortFunc(own, compareVictims)
	return borrowers, own
}

// stayingLedger has only the jobs that run and stay. What is kept for a queue's
// waiting jobs does not make its running ones borrowers.
func (c *cycle) stayingLedger() *quota.Ledger {
	ledger := c.ledger.Fork()
	for en := range c.leaving.Union(c.dispatch.offered) {
		ledger.Remove(en.charge)
	}
	return ledger
}

func (c *cycle) hasRunLongEnough(en *entry) bool {
	until := en.ticket.Status.Admission.AdmittedAt.Add(c.timeoutsFor(en).minRunTime)
	if c.now.Before(until) {
		c.cycleAgainAt(until)
		return false
	}
	return true
}

// compareVictims puts first the jobs that lose least: those that have not started,
// then the lowest priority, then the newest.
func compareVictims(a, b *entry) int {
	if a.hasScheduled() != b.hasScheduled() {
		if b.hasScheduled() {
			return -1
		}
		return +1
	}
	return cmp.Or(
		cmp.Compare(a.ticket.Spec.Priority, b.ticket.Spec.Priority),
		b.ticket.Status.Admission.AdmittedAt.Compare(a.ticket.Status.Admission.AdmittedAt.Time),
		b.ticket.Spec.QueuedAt.Compare(a.ticket.Spec.QueuedAt.Time),
		cmp.Compare(a.uid, b.uid),
	)
}

// reclaim finds victims for a plan within the queue's guarantee, and takes from no
// queue that is down to its own.
func (c *cycle) reclaim(d *demand, s search, scopes []scope, borrowers, own []*entry) ([]*entry, []placement.Assignment) {
	s.guarantor = d.queue.Guarantor()
	wanted := d.likely(minimum)
	borrowing := func(candidates []*entry) []*entry {
		ledger := c.stayingLedger()
		return slices.DeleteFunc(slices.Clone(candidates), func(en *entry) bool {
			if en.ticket.Spec.Queue != d.queue.Name && !ledger.Borrows(wanted, en.charge) {
				return true
			}
			ledger.Remove(en.charge)
			return false
		})
	}
	// Any of a queue's jobs may be the borrowed one, so first choose among all.
	victims, slots := c.fewestVictims(d, s, scopes, slices.Concat(borrowers, own))
	if len(borrowing(victims)) == len(victims) {
		return victims, slots
	}
	return c.fewestVictims(d, s, scopes, slices.Concat(borrowing(borrowers), own))
}

// fewestVictims takes candidates in order until the job fits, and then spares each
// one that it can do without.
func (c *cycle) fewestVictims(d *demand, s search, scopes []scope, candidates []*entry) ([]*entry, []placement.Assignment) {
	var slots []placement.Assignment
	fits := func(victims []*entry) bool {
		trial := s
		trial.room = s.without(victims)
		found, m := c.fit(d, trial, scopes)
		if m == nil {
			slots = found
		}
		return m == nil
	}
	if len(candidates) == 0 || !fits(candidates) {
		return nil, nil
	}
	needed := sort.Search(len(candidates), func(n int) bool { return fits(candidates[:n]) })
	victims := spare(candidates[:needed], fits)

	if len(victims) > 1 {
		dearest := victims[len(victims)-1]
		for _, en := range candidates[needed:min(len(candidates), needed+maxSingleVictimTrials)] {
			asCheap := en.ticket.Spec.Priority <= dearest.ticket.Spec.Priority && en.hasScheduled() == dearest.hasScheduled()
			if asCheap && fits([]*entry{en}) {
				return []*entry{en}, slots
			}
		}
	}
	// Greedy placement is not monotonic, so the last word is a trial of this very set.
	if !fits(victims) {
		return nil, nil
	}
	return victims, slots
}

// spare returns a subset of victims that still fits and from which none can be
// dropped, sparing the dearest first. It tries whole runs at once, since in a large
// cluster most of the cheap jobs are on the wrong nodes.
func spare(victims []*entry, fits func([]*entry) bool) []*entry {
	for run := max(1, len(victims)/2); ; run /= 2 {
		for end := len(victims); end > 0; end -= run {
			if rest := slices.Concat(victims[:max(0, end-run)], victims[end:]); fits(rest) {
				victims = rest
			}
		}
		if run == 1 {
			return victims
		}
	}
}
