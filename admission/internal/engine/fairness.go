package engine

import (
	"maps"

	"k8s.io/apimachinery/pkg/util/sets"
)

// stepsPerTenant is the search effort that one tenant's refused jobs may take in one
// cycle. A step is roughly a microsecond.
const stepsPerTenant = 100_000

// tenant is whom the engine's own resources are shared between.
type tenant struct{ queue, namespace string }

func tenantOf(job *jobState) tenant { return tenant{job.ticket.Queue(), job.namespace} }

// searchBudget keeps jobs that are costly to refuse from delaying other tenants. A tenant
// that runs out is passed over until the next cycle, which goes on where this one stopped.
type searchBudget struct {
	spent map[tenant]int
	// began has the tenants that were cut short, and the count of events when their pass began.
	began map[tenant]uint64
	cut   sets.Set[tenant]
}

func newSearchBudget() *searchBudget {
	return &searchBudget{spent: map[tenant]int{}, began: map[tenant]uint64{}, cut: sets.New[tenant]()}
}

func (b *searchBudget) isSpent(t tenant) bool { return b.spent[t] >= stepsPerTenant }

// hasHadTurn reports whether a class was planned in a pass that is not over. However much
// happens meanwhile, the classes behind it go first.
func (b *searchBudget) hasHadTurn(t tenant, s *sleep) bool {
	began, unfinished := b.began[t]
	return unfinished && s.since >= began
}

// endCycle reports whether another cycle is needed, to go on with a pass or to begin the next.
func (b *searchBudget) endCycle(eventsAtStart uint64) (again bool) {
	again = len(b.cut)+len(b.began) > 0
	maps.DeleteFunc(b.began, func(t tenant, _ uint64) bool { return !b.cut.Has(t) })
	for t := range b.cut {
		if _, unfinished := b.began[t]; !unfinished {
			b.began[t] = eventsAtStart
		}
	}
	clear(b.cut)
	clear(b.spent)
	return again
}

// placeholderShares divides the cap on placeholders. A tenant may have all that the others
// do not want, and is owed an equal share.
type placeholderShares struct {
	limit int
	// owed is by what was wanted in the last cycle.
	owed      map[tenant]int
	totalOwed int

	wanted, taken map[tenant]int
	total         int
}

// next returns the shares for the following cycle.
func (s *placeholderShares) next() *placeholderShares {
	next := &placeholderShares{limit: s.limit, owed: map[tenant]int{}, wanted: map[tenant]int{}, taken: map[tenant]int{}}
	for t, wanted := range s.wanted {
		// A tenant that cannot use its share, as its gang is larger, is owed nothing.
		if share := s.limit / len(s.wanted); wanted <= share || s.taken[t] > 0 {
			next.owed[t] = min(wanted, share)
			next.totalOwed += next.owed[t]
		}
	}
	return next
}

func (s *placeholderShares) allows(t tenant, count int) bool {
	return count == 0 || s.total+count <= s.limit && s.taken[t]+count <= s.limit-s.totalOwed+s.owed[t]
}

// record notes what a job has taken, and what it was refused.
func (s *placeholderShares) record(t tenant, taken, refused int) {
	s.total += taken
	if taken > 0 {
		s.taken[t] += taken
	}
	// Of what a tenant is refused, the first job's is enough to show that it wants more.
	if taken > 0 || refused > 0 && s.wanted[t] == s.taken[t] {
		s.wanted[t] += taken + refused
	}
}

// areUnsettled reports whether a tenant was refused while the shares were out of date.
func (s *placeholderShares) areUnsettled() bool {
	return !maps.Equal(s.wanted, s.taken) && !maps.Equal(s.owed, s.next().owed)
}
