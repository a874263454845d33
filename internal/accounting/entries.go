package accounting

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Entry is one account's total on one day.
type Entry struct {
	// Day is a date in UTC, such as 2026-12-01.
	Day string
	Account
	GPUHours float64
}

// Entries returns what the records, in any order, say up to now. It is sorted by day and account.
func Entries(records []v1alpha1.UsageRecord, now time.Time) []Entry {
	byName := map[string]*v1alpha1.UsageRecord{}
	for i := range records {
		byName[records[i].Name] = &records[i]
	}
	if latest := Latest(records, now); latest != nil {
		j := openJournal(latest)
		j.advance(now)
		for _, record := range j.peek() {
			byName[record.Name] = record
		}
	}

	var entries []Entry
	for name, record := range byName {
		for _, row := range record.Status.Rows {
			if row.MilliGPUSeconds > 0 {
				entries = append(entries, Entry{name, accountOf(row), float64(row.MilliGPUSeconds) / 1000 / time.Hour.Seconds()})
			}
		}
	}
	sortEntries(entries)
	return entries
}

// Sum adds up the entries that are alike once blank has cleared the fields that do not matter.
func Sum(entries []Entry, blank func(*Entry)) []Entry {
	totals := map[Entry]float64{}
	for _, entry := range entries {
		hours := entry.GPUHours
		entry.GPUHours = 0
		blank(&entry)
		totals[entry] += hours
	}
	sums := make([]Entry, 0, len(totals))
	for entry, hours := range totals {
		entry.GPUHours = hours
		sums = append(sums, entry)
	}
	sortEntries(sums)
	return sums
}

func sortEntries(entries []Entry) {
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Or(cmp.Compare(a.Day, b.Day), a.Compare(b.Account)) })
}
