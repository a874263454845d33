package accounting

import (
	"time"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Counters turns a stream of records into totals that begin at zero and never fall.
type Counters struct {
	last *v1alpha1.UsageRecord
	// recorded is in GPU-seconds up to the last record, and shown is what Read last returned.
	recorded, shown map[Account]float64
}

// NewCounters counts from a Meter's snapshot on.
func NewCounters(from *v1alpha1.UsageRecord) *Counters {
	return &Counters{last: from, recorded: map[Account]float64{}, shown: map[Account]float64{}}
}

// Observe takes each record in turn.
func (c *Counters) Observe(record *v1alpha1.UsageRecord) {
	if record.Status.Through.Before(&c.last.Status.Through) || record.Name < c.last.Name {
		return
	}
	if c.last.Name == record.Name {
		c.add(c.last, -1)
	}
	c.add(record, +1)
	c.last = record
}

func (c *Counters) add(record *v1alpha1.UsageRecord, sign float64) {
	for _, row := range record.Status.Rows {
		c.recorded[accountOf(row)] += sign * float64(row.MilliGPUSeconds) / 1000
	}
}

// Read returns GPU-seconds by account. The caller must not keep or modify the result.
func (c *Counters) Read(now time.Time) map[Account]float64 {
	// A job may have ended since the last record, and Prometheus takes any fall for a restart.
	for account, seconds := range c.recorded {
		c.shown[account] = max(c.shown[account], seconds)
	}
	elapsed := now.Sub(c.last.Status.Through.Time).Seconds()
	for _, row := range c.last.Status.Rows {
		account := accountOf(row)
		c.shown[account] = max(c.shown[account], c.recorded[account]+float64(row.MilliGPUs)/1000*elapsed)
	}
	return c.shown
}
