package quota

import (
	"fmt"
	"maps"
	"slices"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// above returns the nearest ancestor's quota that counts the same, or nil.
func (q *Quota) above() *Quota {
	for _, ancestor := range q.Queue.Path[1:] {
		for _, other := range ancestor.Quotas {
			if other.Name == q.Name || other.Resource == q.Resource && maps.Equal(other.Nodes, q.Nodes) {
				return other
			}
		}
	}
	return nil
}

// linkLenders makes the queue's lending limits known to the quotas above them.
func (q *Queue) linkLenders() (fault *Fault) {
	for _, quota := range q.Quotas {
		if quota.unlent == 0 {
			continue
		}
		var bounded bool
		for lender := quota; lender.above() != nil; lender = lender.above() {
			above := lender.above()
			bounded = bounded || above.Max != Unlimited
			if !slices.Contains(above.lenders, lender) {
				above.lenders = append(above.lenders, lender)
			}
		}
		if !bounded {
			fault = &Fault{v1alpha1.ReasonNoParentMax, fmt.Sprintf("the lendingLimit of %s has no effect: it needs a parent with a max for %s", quota.Name, quota.Resource)}
		}
	}
	return fault
}

// Unlent returns how much of a quota is free, and yet only for queues that are not on the path.
func (l *Ledger) Unlent(quota *Quota, path []*Queue) (amount int64) {
	for _, lender := range quota.lenders {
		kept := l.Unlent(lender, path)
		if !slices.Contains(path, lender.Queue) {
			kept = max(kept, lender.unlent-l.Used(lender))
		}
		amount += kept
	}
	return amount
}
