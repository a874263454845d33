package quota

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpugate/gpugate/admission/internal/placement"
)

// Standing is a queue's claim, among its siblings, to have its next job go first.
type Standing struct {
	// Within is true if the queue stays within its guarantee with that job.
	Within bool
	// Share is how much it borrows, and has borrowed, for its weight.
	Share float64
}

// Standing judges a queue whose next job, or that of a queue below it, would be charged wanted.
// That matters only to one with a guarantee. past is added to what it borrows now.
func (l *Ledger) Standing(queue *Queue, wanted *Charge, past float64) Standing {
	// A weight of zero is the least that there is.
	return Standing{Within: l.isEntitled(queue, wanted), Share: (float64(l.Borrowed(queue)) + past) / max(float64(queue.weight), 1e-6)}
}

// Compare is negative if a goes first, and zero if fairness has no opinion.
func (a Standing) Compare(b Standing) int {
	switch {
	case a.Within == b.Within:
		return cmp.Compare(a.Share, b.Share)
	case a.Within:
		return -1
	default:
		return +1
	}
}

// Outranks reports whether, where their paths part, a is within its guarantee and b is not.
func (l *Ledger) Outranks(a, b *Charge) bool {
	branchA, branchB := branches(a.Path, b.Path)
	return len(branchA) > 0 && len(branchB) > 0 && l.isEntitled(branchA[len(branchA)-1], a) && !l.isEntitled(branchB[len(branchB)-1], b)
}

// branches cuts the common ancestors off two paths. Queues with no parent are siblings.
func branches(a, b []*Queue) (onlyA, onlyB []*Queue) {
	for len(a) > 0 && len(b) > 0 && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return a, b
}

// Borrowed returns the devices that the queue has above its guarantees, in thousandths.
func (l *Ledger) Borrowed(queue *Queue) int64 {
	return max(0, l.Used(queue.accelerators)-queue.accelerators.Min)
}

// Devices returns the devices of a charge, in thousandths.
func (c *Charge) Devices() int64 { return NewLedger().Cost(&Quota{anyAccelerator: true}, c) }

// HalfLife returns how fast the queue's past use fades, which its parent says. At zero none counts.
func (q *Queue) HalfLife() time.Duration {
	if len(q.Path) < 2 || q.Path[1].Spec.FairShare.HalfLife == nil {
		return 0
	}
	return q.Path[1].Spec.FairShare.HalfLife.Duration
}

// HasGuarantee reports whether any of the queue's own quotas has a min.
func (q *Queue) HasGuarantee() bool {
	return slices.ContainsFunc(q.Quotas, func(quota *Quota) bool { return quota.Min > 0 })
}

// Within reports whether the queue's guarantees can cover the charge. Of the
// quotas for particular nodes one with room is enough, since the job can go there.
func (l *Ledger) Within(queue *Queue, charge *Charge) bool {
	var general, particular, particularHasRoom bool
	for _, quota := range queue.Quotas {
		if quota.Min == 0 {
			continue
		}
		cost := l.Cost(quota, charge)
		if cost == 0 {
			continue
		}
		hasRoom := l.Used(quota)+cost <= quota.Min
		if len(quota.Nodes) > 0 {
			particular, particularHasRoom = true, particularHasRoom || hasRoom
		} else if general = true; !hasRoom {
			return false
		}
	}
	return particularHasRoom || general && !particular
}

// isEntitled is Within, for a guarantee that gives a claim on the charge.
func (l *Ledger) isEntitled(queue *Queue, charge *Charge) bool {
	return l.Within(queue, charge) && queue.guaranteesDevicesOf(charge)
}

// guaranteesDevicesOf is true too for a charge with no devices that a quota counts. Without it,
// a guarantee of some CPU would cover any number of GPUs.
func (q *Queue) guaranteesDevicesOf(charge *Charge) bool {
	nothing := NewLedger()
	return slices.ContainsFunc(q.Quotas, func(quota *Quota) bool {
		return quota.Min > 0 && quota.CountsDevices() && nothing.Cost(quota, charge) > 0
	}) || nothing.Cost(q.rationed, charge) == 0
}

// MayReclaim reports whether a job that would be charged wanted may take back
// what another borrows, because every guarantee on its own branch covers it.
func (l *Ledger) MayReclaim(wanted, held *Charge) bool {
	own, other := branches(wanted.Path, held.Path)
	if len(other) == 0 || !slices.ContainsFunc(own, func(queue *Queue) bool { return l.isEntitled(queue, wanted) }) {
		return false
	}
	for _, queue := range own {
		if queue.HasGuarantee() && !l.Within(queue, wanted) {
			return false
		}
	}
	return true
}

// Borrows reports whether the holder's branch is above its guarantees.
func (l *Ledger) Borrows(wanted, held *Charge) bool {
	_, other := branches(wanted.Path, held.Path)
	return !slices.ContainsFunc(other, func(queue *Queue) bool { return l.protects(queue, held) })
}

// protects reports whether the queue has guarantees for what a job holds, and
// exceeds none of them.
func (l *Ledger) protects(queue *Queue, held *Charge) bool {
	var guaranteed bool
	nothing := NewLedger()
	for _, quota := range queue.Quotas {
		if quota.Min == 0 || nothing.Cost(quota, held) == 0 {
			continue
		}
		if l.Used(quota) > quota.Min {
			return false
		}
		guaranteed = true
	}
	return guaranteed && queue.guaranteesDevicesOf(held)
}

// Guarantor returns the nearest queue on the path that has a guarantee, or nil.
func (q *Queue) Guarantor() *Queue {
	if i := slices.IndexFunc(q.Path, (*Queue).HasGuarantee); i >= 0 {
		return q.Path[i]
	}
	return nil
}

// Guarantees reports whether one of the queue's guarantees covers a node.
func (q *Queue) Guarantees(nodeLabels map[string]string) bool {
	return slices.ContainsFunc(q.Quotas, func(quota *Quota) bool { return quota.Min > 0 && quota.Covers(nodeLabels) })
}

// GuaranteeLimits returns the room under each of the queue's guarantees.
func (l *Ledger) GuaranteeLimits(queue *Queue, namespace string) []placement.Limit {
	var limits []placement.Limit
	for _, quota := range queue.Quotas {
		if quota.Min > 0 {
			limits = append(limits, l.limit(quota, namespace, max(0, quota.Min-l.Used(quota))))
		}
	}
	return limits
}
