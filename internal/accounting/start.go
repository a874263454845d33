package accounting

import (
	"maps"
	"slices"
	"time"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Run is an admission as a Ticket has it.
type Run struct {
	Holdings []Holding
	// To is zero while the run goes on.
	From, To  time.Time
	Preempted bool
}

// Start begins to count time. last is the latest stored record, or nil. For the time since
// then, its rates are corrected by the runs that began or ended, and otherwise taken to
// have held until now.
func (m *Meter) Start(last *v1alpha1.UsageRecord, runs []Run, now time.Time) {
	m.journal = newJournal(now)
	if last != nil {
		m.journal = openJournal(last)
		m.replay(runs, now)
		m.journal.advance(now)
	}
	for _, account := range slices.Concat(slices.Collect(maps.Keys(m.journal.balances)), slices.Collect(maps.Keys(m.rates))) {
		m.journal.setRate(account, m.rates[account])
	}
}

// Snapshot returns today's totals as of now. It is not to be stored.
func (m *Meter) Snapshot() *v1alpha1.UsageRecord {
	records := m.journal.peek()
	return records[len(records)-1]
}

func (m *Meter) replay(runs []Run, now time.Time) {
	type event struct {
		at   time.Time
		run  Run
		sign int64
	}
	var events []event
	for _, run := range runs {
		events = append(events, event{run.From, run, +1}, event{run.To, run, -1})
	}
	events = slices.DeleteFunc(events, func(e event) bool { return e.at.Before(m.journal.now) || e.at.After(now) })
	slices.SortStableFunc(events, func(a, b event) int { return a.at.Compare(b.at) })

	j := m.journal
	for _, e := range events {
		j.advance(e.at)
		for _, holding := range e.run.Holdings {
			used := m.recordedAccount(holding)
			idle := Account{State: v1alpha1.GPUIdle, Pool: used.Pool}
			moved := max(e.sign*holding.MilliGPUs, -j.rate(used))
			j.setRate(used, j.rate(used)+moved)
			if n := m.nodes[holding.Node]; n == nil || n.MilliGPUs > 0 {
				j.setRate(idle, j.rate(idle)-moved)
			}
			if e.sign < 0 && e.run.Preempted {
				j.add(Account{v1alpha1.GPUPreempted, used.Tenant, used.Pool}, holding.MilliGPUs, e.run.To.Sub(e.run.From))
			}
		}
	}
}

// recordedAccount takes a node that is gone to have been in a pool that the tenant was using.
func (m *Meter) recordedAccount(holding Holding) Account {
	account := Account{v1alpha1.GPUUsed, holding.Tenant, m.poolOf(holding.Node)}
	if m.nodes[holding.Node] != nil {
		return account
	}
	for _, other := range slices.SortedFunc(maps.Keys(m.journal.balances), Account.Compare) {
		if other.State == account.State && other.Tenant == account.Tenant && m.journal.rate(other) > 0 {
			return other
		}
	}
	return account
}
