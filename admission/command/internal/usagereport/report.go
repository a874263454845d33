// Package usagereport sums up UsageRecords for `gpugate usage`.
package usagereport

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/accounting"
)

// Keys are what a report can be split by, in the order of its columns.
var Keys = []string{"day", "queue", "namespace", "pool"}

// Query selects and splits.
type Query struct {
	// Since and Until are the first and the last day.
	Since, Until time.Time
	// By are some of Keys. A report is always split by queue.
	By []string
	// Namespace, if set, leaves out all else.
	Namespace string
}

// Report is the answer to a Query.
type Report struct {
	query   Query
	keys    []string
	entries []accounting.Entry
}

// ParseDay reads a date, a time, or how long ago, and returns the start of that day in UTC.
func ParseDay(text string, now time.Time) (time.Time, error) {
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		if at, err := time.Parse(layout, text); err == nil {
			return accounting.StartOfDay(at), nil
		}
	}
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		if days, err := strconv.ParseUint(number, 10, 16); err == nil {
			return accounting.StartOfDay(now).AddDate(0, 0, -int(days)), nil
		}
	}
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
		return accounting.StartOfDay(now.Add(-ago)), nil
	}
	return time.Time{}, fmt.Errorf("%q is neither a date such as 2026-12-01 nor an age such as 7d or 36h", text)
}

// Validate says what is wrong with the query, in terms of its flags.
func (q Query) Validate() error {
	for _, key := range q.By {
		if !slices.Contains(Keys, key) {
			return fmt.Errorf("--by takes any of %s, not %q", strings.Join(Keys, ", "), key)
		}
	}
	if q.Until.Before(q.Since) {
		return fmt.Errorf("--since is %s, which is after the last day, %s", date(q.Since), date(q.Until))
	}
	return nil
}

// New answers a query.
func New(records []v1alpha1.UsageRecord, q Query, now time.Time) *Report {
	r := &Report{query: q}
	r.keys = slices.DeleteFunc(slices.Clone(Keys), func(key string) bool { return key != "queue" && !slices.Contains(q.By, key) })
	since, until := date(q.Since), date(q.Until)
	selected := slices.DeleteFunc(accounting.Entries(records, now), func(e accounting.Entry) bool {
		return e.Day < since || e.Day > until || q.Namespace != "" && e.Namespace != q.Namespace
	})
	r.entries = accounting.Sum(selected, func(e *accounting.Entry) {
		for _, key := range Keys {
			if !slices.Contains(r.keys, key) {
				*field(e, key) = ""
			}
		}
	})
	return r
}

// IsEmpty reports whether no GPU time was recorded for the query.
func (r *Report) IsEmpty() bool { return len(r.entries) == 0 }

func field(e *accounting.Entry, key string) *string {
	switch key {
	case "day":
		return &e.Day
	case "queue":
		return &e.Queue
	case "namespace":
		return &e.Namespace
	default:
		return &e.Pool
	}
}

func (r *Report) valuesOf(e accounting.Entry) []string {
	values := make([]string, len(r.keys))
	for i, key := range r.keys {
		values[i] = *field(&e, key)
	}
	return values
}

func date(t time.Time) string { return t.Format(time.DateOnly) }

// rounded keeps a few milliseconds of one GPU.
func rounded(hours float64) float64 { return math.Round(hours*1e6) / 1e6 }
