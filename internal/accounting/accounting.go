// Package accounting adds up how GPUs spend their time. It has no client and no clock.
//
// A Meter is told what holds which GPUs, and yields a UsageRecord for each day. A record has
// totals and the rate at which each grows, so nothing is written while nothing changes.
// Entries reads records: it extends the latest one to the present.
package accounting

import (
	"cmp"
	"errors"
	"time"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

const (
	day = 24 * time.Hour
	// Retention is how long records are kept.
	Retention = 100 * day
	// Others stands for the names of the smallest rows of a record that has too many.
	Others = "(others)"
)

// ErrNotInstalled is for a cluster that does not serve UsageRecords.
var ErrNotInstalled = errors.New("the UsageRecord CRD is not installed, so usage is not recorded: run `gpugate manifests crds | kubectl apply --server-side -f -`")

// Account is what time is added up for.
type Account struct {
	State v1alpha1.GPUState
	Tenant
	Pool string
}

// Tenant is who has a GPU. It is empty for GPUs that nobody has.
type Tenant struct{ Queue, Namespace string }

// Compare orders accounts by their fields.
func (a Account) Compare(b Account) int {
	return cmp.Or(cmp.Compare(a.State, b.State), cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Pool, b.Pool))
}

func accountOf(row v1alpha1.UsageRow) Account {
	return Account{row.State, Tenant{row.Queue, row.Namespace}, row.Pool}
}

// StartOfDay returns the last midnight in UTC.
func StartOfDay(t time.Time) time.Time { return t.UTC().Truncate(day) }

// DayOf returns when a record's day begins, or zero if its name is no date.
func DayOf(record *v1alpha1.UsageRecord) time.Time {
	start, _ := time.Parse(time.DateOnly, record.Name)
	return start
}

// Latest returns the record of the last day that has begun, or nil.
func Latest(records []v1alpha1.UsageRecord, now time.Time) (latest *v1alpha1.UsageRecord) {
	for i := range records {
		// The clock of whoever wrote it may be a little ahead.
		if record := &records[i]; isSound(record, now.Add(time.Hour)) && (latest == nil || record.Name > latest.Name) {
			latest = record
		}
	}
	return latest
}

// isSound is false for a record that no Meter could have written by that time.
func isSound(record *v1alpha1.UsageRecord, by time.Time) bool {
	start, through := DayOf(record), record.Status.Through.Time
	return !start.IsZero() && !through.Before(start) && !through.After(start.Add(day)) && !through.After(by)
}
