package bench

import (
	"fmt"
	"maps"
	"slices"
	"testing"
)

// measure is one row of the replay's table.
type measure struct {
	what string
	of   func(*replay) float64
	// goal, if set, is the most that gpugate's figure may be, as a share of Kueue's.
	goal float64
}

var measures = []measure{
	{"Mean wait of all jobs, minutes", meanWait(func(traceJob) bool { return true }), 0.85},
	{"… of one-pod jobs", meanWait(func(t traceJob) bool { return t.pods == 1 }), 0},
	{"… of gangs", meanWait(func(t traceJob) bool { return t.pods > 1 }), 0},
	{"Longest wait, minutes", func(r *replay) float64 { return slices.Max(slices.Collect(maps.Values(r.waits))) }, 1},
	{"End of the last job, minutes", (*replay).length, 0},
	{"Nodes bought, replacements included", func(r *replay) float64 { return float64(r.Bought()[r.pool.Name]) }, 0},
	{"In nodes until the last job ends, GPU-hours", gpuHours(func(s sample) int { return s.inNodes }), 1},
	{"Bound in gangs that are not whole, GPU-hours", gpuHours(func(s sample) int { return s.stranded }), 0},
	{"Quota held for unbound pods, GPU-hours", gpuHours(func(s sample) int { return s.unbound }), 0},
	{"Quota kept while nodes are on order, GPU-hours", gpuHours(func(s sample) int { return s.awaited }), 0},
}

func gpuHours(gpus func(sample) int) func(*replay) float64 {
	return func(r *replay) (hours float64) {
		for i, s := range r.samples[1:] {
			hours += float64(gpus(r.samples[i])) * inMinutes(s.at-r.samples[i].at) / 60
		}
		return hours
	}
}

func meanWait(of func(traceJob) bool) func(*replay) float64 {
	return func(r *replay) float64 {
		var sum, count float64
		for _, t := range r.trace {
			if of(t) {
				sum += r.waits[t.name]
				count++
			}
		}
		return sum / count
	}
}

// replayScores are one trace's figures, by measure and then by contender.
type replayScores struct {
	contenders []string
	values     [][]float64
}

func scoreReplays(b *testing.B, replays []*replay) (scores replayScores) {
	b.ReportMetric(0, "ns/op")
	for _, r := range replays {
		scores.contenders = append(scores.contenders, r.contender.name())
	}
	for _, m := range measures {
		var values []float64
		for _, r := range replays {
			values = append(values, m.of(r))
		}
		scores.values = append(scores.values, values)
		if m.goal > 0 {
			b.Logf("%s: %.1f", m.what, values)
		}
	}
	return scores
}

// reportReplays gives the means over all traces. The first contender is gpugate, and the second is its baseline.
func reportReplays(b *testing.B, all []replayScores) {
	report.replay = [][]string{append([]string{fmt.Sprintf("Mean of %d traces; less is better", len(all))}, all[0].contenders...)}
	for i, m := range measures {
		means, cells := make([]float64, len(all[0].contenders)), []string{m.what}
		for j := range means {
			for _, scores := range all {
				means[j] += scores.values[i][j] / float64(len(all))
			}
			cells = append(cells, fmt.Sprintf("%.1f", means[j]))
		}
		report.replay = append(report.replay, cells)
		if m.goal > 0 {
			figure{m.what, "%.1f", means[0], means[1], fmt.Sprint("at most ", m.goal), means[0] <= m.goal*means[1]}.add(b)
		}
	}
}
