package quota

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Charge is what one job holds or would hold. It is not changed once made.
type Charge struct {
	Namespace string
	// Path is the queues that pay.
	Path  []*Queue
	Items []Item
	// Exempt are quotas that unplaced pods are steered away from.
	Exempt []*Quota
}

// Item is a number of like pods.
type Item struct {
	Pods  int
	Usage v1alpha1.Usage
	// NodeLabels are those of the pods' node.
	NodeLabels map[string]string
	// Unplaced pods have no node yet. They count against every quota that
	// NodeLabels, their node selector, does not rule out.
	Unplaced bool
}

func (i *Item) countsAgainst(quota *Quota) bool {
	if !i.Unplaced {
		return quota.Covers(i.NodeLabels)
	}
	for key, want := range quota.Nodes {
		if got, ok := i.NodeLabels[key]; ok && got != want {
			return false
		}
	}
	return true
}

// Ledger adds up charges.
type Ledger struct {
	base *Ledger
	used map[*Quota]int64
	// sharers counts the pods that use each named claim, which is paid for once.
	sharers map[sharedClaim]int
}

type sharedClaim struct {
	quota           *Quota
	namespace, name string
	cost            int64
}

// NewLedger returns an empty ledger.
func NewLedger() *Ledger {
	return &Ledger{used: map[*Quota]int64{}, sharers: map[sharedClaim]int{}}
}

// Fork returns a ledger for what-ifs. It keeps only its own changes, and so
// follows later changes to l.
func (l *Ledger) Fork() *Ledger {
	fork := NewLedger()
	fork.base = l
	return fork
}

// Flatten returns a ledger with the same totals that follows no other. A long chain of forks is slow to read.
func (l *Ledger) Flatten() *Ledger {
	flat := NewLedger()
	for ; l != nil; l = l.base {
		flat.Keep(l.used)
		for claim, sharers := range l.sharers {
			flat.addSharers(claim, sharers)
		}
	}
	return flat
}

// Used returns what is charged to the quota.
func (l *Ledger) Used(quota *Quota) int64 {
	var used int64
	for ; l != nil; l = l.base {
		used += l.used[quota]
	}
	return used
}

// room returns what is left below the quota's max for the queues of a path. It is zero,
// not negative, for a quota that was lowered under running jobs.
func (l *Ledger) room(quota *Quota, path []*Queue) int64 {
	return max(0, quota.Max-l.Used(quota)-l.Unlent(quota, path))
}

func (l *Ledger) isPaid(claim sharedClaim) bool {
	var sharers int
	for ; l != nil; l = l.base {
		sharers += l.sharers[claim]
	}
	return sharers > 0
}

// Add books a charge, which may be nil.
func (l *Ledger) Add(charge *Charge) { l.book(charge, +1) }

// Remove undoes Add.
func (l *Ledger) Remove(charge *Charge) { l.book(charge, -1) }

// Replace books one charge in place of another, and reports how any total changed.
func (l *Ledger) Replace(old, current *Charge) (grew, shrank bool) {
	if old == nil && current == nil {
		return false, false
	}
	difference := l.Fork()
	difference.Remove(old)
	difference.Add(current)
	for quota, amount := range difference.used {
		l.used[quota] += amount
		grew = grew || amount > 0
		shrank = shrank || amount < 0
	}
	for claim, sharers := range difference.sharers {
		l.addSharers(claim, sharers)
	}
	return grew, shrank
}

// Amounts are parts of quotas that no job is charged.
type Amounts map[*Quota]int64

// Lacking returns what wanted needs beyond what the others will free.
func Lacking(wanted *Charge, freed []*Charge) Amounts {
	difference := NewLedger()
	difference.Add(wanted)
	for _, charge := range freed {
		difference.Remove(charge)
	}
	maps.DeleteFunc(difference.used, func(_ *Quota, amount int64) bool { return amount <= 0 })
	return difference.used
}

// Keep counts the amounts as used.
func (l *Ledger) Keep(amounts Amounts) {
	for quota, amount := range amounts {
		l.used[quota] += amount
	}
}

// Release undoes Keep.
func (l *Ledger) Release(amounts Amounts) {
	for quota, amount := range amounts {
		l.used[quota] -= amount
	}
}

func (l *Ledger) addSharers(claim sharedClaim, sharers int) {
	if l.sharers[claim] += sharers; l.sharers[claim] == 0 {
		delete(l.sharers, claim)
	}
}

func (l *Ledger) book(charge *Charge, sign int) {
	if charge == nil {
		return
	}
	for _, queue := range charge.Path {
		l.bookQuota(queue.accelerators, charge, sign)
		for _, quota := range queue.Quotas {
			l.bookQuota(quota, charge, sign)
		}
	}
}

func (l *Ledger) bookQuota(quota *Quota, charge *Charge, sign int) {
	if slices.Contains(charge.Exempt, quota) {
		return
	}
	for i := range charge.Items {
		item := &charge.Items[i]
		if item.Pods == 0 || !item.countsAgainst(quota) {
			continue
		}
		l.used[quota] += int64(sign*item.Pods) * quota.ownCost(item.Usage)
		for _, usage := range item.Usage.Claims {
			claim := sharedClaim{quota, charge.Namespace, usage.Name, quota.deviceCost(usage.Devices)}
			wasPaid := l.isPaid(claim)
			l.addSharers(claim, sign)
			if l.isPaid(claim) != wasPaid {
				l.used[quota] += int64(sign) * claim.cost
			}
		}
	}
}

// Cost returns what adding the charge would add to the quota.
func (l *Ledger) Cost(quota *Quota, charge *Charge) int64 {
	if !slices.ContainsFunc(charge.Items, func(item Item) bool { return len(item.Usage.Claims) > 0 }) {
		return quota.costOf(charge)
	}
	fork := l.Fork()
	fork.bookQuota(quota, charge, +1)
	return fork.used[quota]
}

// costOf prices a charge without its named claims.
func (q *Quota) costOf(charge *Charge) (cost int64) {
	for i := range charge.Items {
		if item := &charge.Items[i]; item.countsAgainst(q) && !slices.Contains(charge.Exempt, q) {
			cost += int64(item.Pods) * q.ownCost(item.Usage)
		}
	}
	return cost
}

// Exceeded returns the quotas on the charge's path that have no room for it.
func (l *Ledger) Exceeded(charge *Charge) []*Quota {
	var exceeded []*Quota
	for _, queue := range charge.Path {
		for _, quota := range queue.Quotas {
			if quota.Max != Unlimited && l.Cost(quota, charge) > l.room(quota, charge.Path) {
				exceeded = append(exceeded, quota)
			}
		}
	}
	return exceeded
}

// Limits returns the room under each max on the queue's path, for placement to
// keep to. That is how a job over one quota finds nodes under another.
func (l *Ledger) Limits(queue *Queue, namespace string) []placement.Limit {
	var limits []placement.Limit
	for _, ancestor := range queue.Path {
		for _, quota := range ancestor.Quotas {
			if quota.Max != Unlimited {
				limits = append(limits, l.limit(quota, namespace, l.room(quota, queue.Path)))
			}
		}
	}
	return limits
}

func (l *Ledger) limit(quota *Quota, namespace string, room int64) placement.Limit {
	return placement.Limit{
		Name: quota.limitName(),
		Room: room,
		Cost: func(node *corev1.Node, usage v1alpha1.Usage) int64 {
			if !quota.Covers(node.Labels) {
				return 0
			}
			cost := quota.ownCost(usage)
			for _, named := range usage.Claims {
				if claim := (sharedClaim{quota, namespace, named.Name, quota.deviceCost(named.Devices)}); !l.isPaid(claim) {
					cost += claim.cost
				}
			}
			return cost
		},
	}
}

func (q *Quota) limitName() string { return "quota " + q.Name + " of queue " + q.Queue.Name }

// ByLimit returns the quota on the queue's path that a Limit is named after, or nil.
func (q *Queue) ByLimit(name string) *Quota {
	for _, queue := range q.Path {
		for _, quota := range queue.Quotas {
			if quota.limitName() == name {
				return quota
			}
		}
	}
	return nil
}
