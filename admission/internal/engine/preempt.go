package engine

import (
	"cmp"
	"slices"
	"sort"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// maxSingleVictimTrials bounds the search for one victim in place of several.
const maxSingleVictimTrials = 64

// preemptor chooses a job's victims.
type preemptor struct{ *planner }

func (p *planner) mayPreempt() bool {
	policy := p.queue.Spec.Preemption
	return !p.job.isAdmitted() && (policy.WithinQueue || policy.Reclaim) && !p.cycle.observed.neverPreempts(p.job.object) &&
		p.clock.hasPassed(p.cycle.failures.noPreemptionBefore(p.job))
}

// preempt finds the fewest and cheapest jobs whose eviction makes this one fit, or returns nil.
func (p preemptor) preempt(s search, scopes []scope, misfit *fitError) *outcome {
	if !p.mayPreempt() {
		return nil
	}
	leaving := p.cycle.jobs.leaving.UnsortedList()
	borrowers, own := p.candidates(s.ledger, leaving)
	if len(borrowers)+len(own) == 0 {
		return nil
	}
	if len(leaving) > 0 {
		s.capacity = p.cycle.withoutLeaving(s.capacity, leaving)
	}

	var victims []*jobState
	var assignments []placement.Assignment
	if len(borrowers) > 0 {
		s.guarantor = p.queue.Guarantor()
		victims, assignments = p.reclaim(s, scopes, borrowers, own)
	}
	if victims == nil {
		s.guarantor = nil
		victims, assignments = p.fewestVictims(s, scopes, own)
	}
	if len(victims) == 0 {
		return nil
	}
	o := &outcome{
		action: preempt, reason: misfit.reason, message: says(exitsMessage), verdict: v1alpha1.VerdictMustPreempt,
		victims: victims, assignments: assignments, holds: true, preempting: true, misfit: misfit,
	}
	p.shrinkWherePossible(o, s, scopes)
	return o
}

// candidates returns the jobs that this one may evict, cheapest first.
func (p preemptor) candidates(ledger *quota.Ledger, leaving []*jobState) (borrowers, own []*jobState) {
	policy, admitted := p.queue.Spec.Preemption, p.cycle.jobs.admitted
	for job := range admitted[p.queue.Name] {
		if policy.WithinQueue && job.isAdmitted() && job.ticket.Priority() < p.job.ticket.Priority() && p.hasRunLongEnough(job) {
			own = append(own, job)
		}
	}
	slices.SortFunc(own, compareVictims)
	if !policy.Reclaim || p.queue.Guarantor() == nil {
		return nil, own
	}

	// The guarantee may be used by the queue's own jobs that would go too.
	ledger = ledger.Fork()
	for _, job := range slices.Concat(leaving, own) {
		ledger.Remove(job.charge)
	}
	wanted := p.likely(fewestPods)
	if !ledger.Within(p.queue.Guarantor(), wanted) {
		return nil, own
	}
	staying := p.stayingLedger()
	for queue, jobs := range admitted {
		for job := range jobs {
			if queue != p.queue.Name && job.isAdmitted() && ledger.MayReclaim(wanted, job.charge) && staying.Borrows(wanted, job.charge) && p.hasRunLongEnough(job) {
				borrowers = append(borrowers, job)
			}
		}
	}
	slices.SortFunc(borrowers, compareVictims)
	return borrowers, own
}

// stayingLedger has only the jobs that run and stay. What is kept for a queue's
// waiting jobs does not make its running ones borrowers.
func (p preemptor) stayingLedger() *quota.Ledger {
	ledger := p.cycle.ledger.Fork()
	for job := range p.cycle.jobs.leaving.Union(p.cycle.jobs.offered) {
		ledger.Remove(job.charge)
	}
	return ledger
}

func (p preemptor) hasRunLongEnough(job *jobState) bool {
	protected := p.cycle.timeoutsFor(job).minRunTime
	return protected == 0 || p.clock.hasPassed(job.ticket.Status().Admission.AdmittedAt.Add(protected))
}

// compareVictims puts first the jobs that lose least: those that have not started,
// then the lowest priority, then the newest.
func compareVictims(a, b *jobState) int {
	if a.hasScheduled() != b.hasScheduled() {
		if b.hasScheduled() {
			return -1
		}
		return +1
	}
	return cmp.Or(
		cmp.Compare(a.ticket.Priority(), b.ticket.Priority()),
		b.ticket.Status().Admission.AdmittedAt.Compare(a.ticket.Status().Admission.AdmittedAt.Time),
		b.ticket.QueuedAt().Compare(a.ticket.QueuedAt()),
		cmp.Compare(a.uid, b.uid),
	)
}

// reclaim finds victims for a plan within the queue's guarantee, and takes from no
// queue that is down to its own.
func (p preemptor) reclaim(s search, scopes []scope, borrowers, own []*jobState) ([]*jobState, []placement.Assignment) {
	wanted := p.likely(fewestPods)
	borrowing := func(candidates []*jobState) []*jobState {
		ledger := p.stayingLedger()
		return slices.DeleteFunc(slices.Clone(candidates), func(job *jobState) bool {
			if job.ticket.Queue() != p.queue.Name && !ledger.Borrows(wanted, job.charge) {
				return true
			}
			ledger.Remove(job.charge)
			return false
		})
	}
	// Any of a queue's jobs may be the borrowed one, so first choose among all.
	victims, assignments := p.fewestVictims(s, scopes, slices.Concat(borrowers, own))
	if len(borrowing(victims)) == len(victims) {
		return victims, assignments
	}
	return p.fewestVictims(s, scopes, slices.Concat(borrowing(borrowers), own))
}

// fewestVictims takes candidates in order until the job fits, and then spares each
// one that it can do without.
func (p preemptor) fewestVictims(s search, scopes []scope, candidates []*jobState) ([]*jobState, []placement.Assignment) {
	fitWithout := func(victims []*jobState) ([]placement.Assignment, *fitError) {
		freed := s
		freed.capacity = s.without(victims)
		return p.fit(freed, scopes)
	}
	fits := func(victims []*jobState) bool {
		_, misfit := fitWithout(victims)
		return misfit == nil
	}
	if len(candidates) == 0 || !fits(candidates) {
		return nil, nil
	}
	protected := p.cycle.observed.budgets.protected(candidates)
	candidates = protectedLast(candidates, protected)
	needed := sort.Search(len(candidates), func(n int) bool { return fits(candidates[:n]) })
	victims := spare(candidates[:needed], fits)

	if len(victims) > 1 {
		dearest := victims[len(victims)-1]
		others := candidates[needed:min(len(candidates), needed+maxSingleVictimTrials)]
		if i := slices.IndexFunc(others, func(job *jobState) bool {
			isAsCheap := job.ticket.Priority() <= dearest.ticket.Priority() && job.hasScheduled() == dearest.hasScheduled()
			return isAsCheap && protected.Has(job) == protected.Has(dearest) && fits([]*jobState{job})
		}); i >= 0 {
			victims = others[i : i+1]
		}
	}
	// Greedy placement is not monotonic, so the last word is a trial of this very set.
	assignments, misfit := fitWithout(victims)
	if misfit != nil {
		return nil, nil
	}
	return victims, assignments
}

// spare returns a subset of victims that still fits and from which none can be
// dropped, sparing the dearest first. It tries whole runs at once, since in a large
// cluster most of the cheap jobs are on the wrong nodes.
func spare[T any](victims []T, fits func([]T) bool) []T {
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
