package engine

import "maps"

// tenant is whom the engine's own resources are shared between.
type tenant struct{ queue, namespace string }

func tenantOf(job *jobState) tenant { return tenant{job.ticket.Queue(), job.namespace} }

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
