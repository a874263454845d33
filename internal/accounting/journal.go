package accounting

import (
	"cmp"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

const (
	// maxRows leaves room, under the CRD's limit, for a row of Others in each state.
	maxRows = 2000
	// maxRate and maxTotal are the CRD's limits, in the units of a balance.
	maxRate  = 1e10
	maxTotal = 1e18
)

// journal integrates each account's rate over time.
//
// A change is recorded at the next whole second. So a record holds exactly the changes
// whose timestamp, which the API cuts down to seconds, is before its own.
type journal struct {
	now time.Time
	// day is the start of the day that the balances are for.
	day      time.Time
	balances map[Account]*balance
	// due is when the next checkpoint is, or zero if nothing has changed since the last.
	due     time.Time
	records []*v1alpha1.UsageRecord
}

// balance is brought up to date only when it changes or is recorded.
type balance struct {
	// rate is in thousandths of a GPU, and total in those times milliseconds.
	rate, total int64
	since       time.Time
}

func (b *balance) settle(at time.Time) {
	b.total = min(b.total+b.rate*(at.UnixMilli()-b.since.UnixMilli()), maxTotal)
	b.since = at
}

func newJournal(now time.Time) *journal {
	return &journal{now: now, day: StartOfDay(now), balances: map[Account]*balance{}}
}

// openJournal goes on from a record.
func openJournal(record *v1alpha1.UsageRecord) *journal {
	j := newJournal(record.Status.Through.Time)
	j.day = DayOf(record)
	for _, row := range record.Status.Rows {
		j.balances[accountOf(row)] = &balance{rate: row.MilliGPUs, total: row.MilliGPUSeconds * 1000, since: j.now}
	}
	return j
}

// advance ignores a clock that goes back.
func (j *journal) advance(now time.Time) {
	if now.Before(j.now) {
		return
	}
	if !j.due.IsZero() && !now.Before(j.due) {
		j.checkpoint(j.due)
		j.due = time.Time{}
	}
	j.now = now
}

func (j *journal) rate(account Account) int64 {
	if b := j.balances[account]; b != nil {
		return b.rate
	}
	return 0
}

func (j *journal) setRate(account Account, rate int64) {
	if rate = max(0, min(rate, maxRate)); rate != j.rate(account) {
		j.change(account).rate = rate
	}
}

// add books time that is already over.
func (j *journal) add(account Account, milliGPUs int64, duration time.Duration) {
	if amount := min(float64(milliGPUs)*float64(duration.Milliseconds()), maxTotal); amount > 0 {
		b := j.change(account)
		b.total = min(b.total+int64(amount), maxTotal)
	}
}

// change returns an account's balance as of now, and has it recorded.
func (j *journal) change(account Account) *balance {
	j.closePastDays()
	j.due = j.now.Truncate(time.Second).Add(time.Second)
	if j.balances[account] == nil {
		j.balances[account] = &balance{}
	}
	b := j.balances[account]
	b.settle(j.now)
	return b
}

func (j *journal) closePastDays() {
	// Older days would only be deleted again.
	if oldest := StartOfDay(j.now.Add(-Retention)); j.day.Before(oldest) {
		j.day = oldest
		for _, b := range j.balances {
			*b = balance{rate: b.rate, since: oldest}
		}
	}
	for end := j.day.Add(day); !j.now.Before(end); end = end.Add(day) {
		j.checkpoint(end)
		j.day = end
		maps.DeleteFunc(j.balances, func(_ Account, b *balance) bool { return b.rate == 0 })
		for _, b := range j.balances {
			b.total = 0
		}
	}
}

// peek returns the records up to now, and leaves the journal as it is.
func (j *journal) peek() []*v1alpha1.UsageRecord {
	clone := &journal{now: j.now, day: j.day, balances: map[Account]*balance{}}
	for account, b := range j.balances {
		clone.balances[account] = new(*b)
	}
	clone.closePastDays()
	clone.checkpoint(clone.now)
	return clone.records
}

func (j *journal) checkpoint(at time.Time) {
	var rows []v1alpha1.UsageRow
	for account, b := range j.balances {
		b.settle(at)
		if row := newRow(account, (b.total+500)/1000, b.rate); row.MilliGPUSeconds > 0 || row.MilliGPUs > 0 {
			rows = append(rows, row)
		}
	}
	rows = bounded(rows)
	slices.SortFunc(rows, func(a, b v1alpha1.UsageRow) int { return accountOf(a).Compare(accountOf(b)) })
	j.records = append(j.records, &v1alpha1.UsageRecord{
		ObjectMeta: metav1.ObjectMeta{Name: j.day.Format(time.DateOnly)},
		Status:     v1alpha1.UsageRecordStatus{Through: metav1.NewTime(at), Rows: rows},
	})
}

func newRow(a Account, milliGPUSeconds, milliGPUs int64) v1alpha1.UsageRow {
	return v1alpha1.UsageRow{State: a.State, Queue: a.Queue, Namespace: a.Namespace, Pool: a.Pool, MilliGPUSeconds: milliGPUSeconds, MilliGPUs: milliGPUs}
}

// bounded merges the smallest rows, first within their queue and pool, and if need be
// within their state. Their time is never dropped.
func bounded(rows []v1alpha1.UsageRow) []v1alpha1.UsageRow {
	if len(rows) > maxRows {
		rows = mergeSmallest(rows, maxRows/2, func(a Account) Account { return Account{a.State, Tenant{a.Queue, Others}, a.Pool} })
	}
	if len(rows) > maxRows {
		rows = mergeSmallest(rows, maxRows, func(a Account) Account { return Account{a.State, Tenant{Others, Others}, Others} })
	}
	return rows
}

func mergeSmallest(rows []v1alpha1.UsageRow, keep int, into func(Account) Account) []v1alpha1.UsageRow {
	slices.SortFunc(rows, func(a, b v1alpha1.UsageRow) int {
		return cmp.Or(cmp.Compare(b.MilliGPUSeconds, a.MilliGPUSeconds), accountOf(a).Compare(accountOf(b)))
	})
	merged := map[Account]v1alpha1.UsageRow{}
	for i, row := range rows {
		account := accountOf(row)
		if i >= keep {
			account = into(account)
		}
		sum := merged[account]
		merged[account] = newRow(account, min(sum.MilliGPUSeconds+row.MilliGPUSeconds, maxTotal/1000), min(sum.MilliGPUs+row.MilliGPUs, maxRate))
	}
	return slices.Collect(maps.Values(merged))
}
