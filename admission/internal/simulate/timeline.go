package simulate

import (
	"cmp"
	"slices"
	"time"
)

// Counts describe the cluster at one moment.
type Counts struct {
	// Nodes counts the GPU nodes, those that boot or are broken too.
	Nodes int
	// GPUs counts those that jobs can get, and UsedGPUs those that they have.
	GPUs, UsedGPUs int
	// WaitingJobs and WaitingGPUs leave out the jobs that never start.
	WaitingJobs, WaitingGPUs int
}

func (c Counts) plus(other Counts, times int) Counts {
	return Counts{
		Nodes:       c.Nodes + times*other.Nodes,
		GPUs:        c.GPUs + times*other.GPUs,
		UsedGPUs:    c.UsedGPUs + times*other.UsedGPUs,
		WaitingJobs: c.WaitingJobs + times*other.WaitingJobs,
		WaitingGPUs: c.WaitingGPUs + times*other.WaitingGPUs,
	}
}

// Sample holds from its time, on the trace's clock, until that of the next one.
type Sample struct {
	Seconds float64
	Counts
}

// timeline collects changes of the counts, in any order.
type timeline struct {
	changes []Sample
}

func (t *timeline) begin(at time.Time, counts Counts) {
	t.changes = append(t.changes, Sample{secondsOf(at), counts})
}

func (t *timeline) end(at time.Time, counts Counts) { t.begin(at, Counts{}.plus(counts, -1)) }

func (t *timeline) span(from, to time.Time, counts Counts) {
	if to.After(from) {
		t.begin(from, counts)
		t.end(to, counts)
	}
}

// samples sums up the changes. The first sample is at from, and the last at to.
func (t *timeline) samples(from, to float64) []Sample {
	slices.SortFunc(t.changes, func(a, b Sample) int { return cmp.Compare(a.Seconds, b.Seconds) })
	var samples []Sample
	current := Sample{Seconds: from}
	for _, change := range t.changes {
		if change.Seconds >= to {
			break
		}
		if change.Seconds > current.Seconds {
			samples = append(samples, current)
		}
		current = Sample{change.Seconds, current.plus(change.Counts, 1)}
	}
	return append(samples, current, Sample{to, current.Counts})
}
