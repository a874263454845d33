package replay

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/gpugate/gpugate/admission/internal/simulate"
)

// Units of time, in seconds.
const (
	minute = 60
	hour   = 60 * minute
	day    = 24 * hour
)

// mostListed is how many of the jobs that never ran the text names.
const mostListed = 20

// Text returns the summary, and the jobs that never ran to their end.
func Text(result *simulate.Result) string {
	var text strings.Builder
	s := &result.Summary
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)

	fmt.Fprintf(table, "Jobs:\t%d of %d finished in %s", s.Finished, s.Jobs, formatSeconds(s.MakespanSeconds))
	if s.TimedOut > 0 {
		fmt.Fprintf(table, ", %d of them at their limit", s.TimedOut)
	}
	fmt.Fprintf(table, "\nUtilization:\t%.1f%% (%.1f of %.1f GPU-hours)\n", 100*s.Utilization, s.UsedGPUHours, s.GPUHours)
	fmt.Fprintf(table, "Idle while a job waits:\t%.1f GPU-hours\n", s.IdleGPUHoursWhileWaiting)
	fmt.Fprintf(table, "Node-hours:\t%.1f (at most %d at once)\n", s.NodeHours, s.PeakNodes)
	fmt.Fprintf(table, "Evictions:\t%d", s.Evictions)
	for _, reason := range slices.Sorted(maps.Keys(s.EvictionsByReason)) {
		fmt.Fprintf(table, ", %d %s", s.EvictionsByReason[reason], reason)
	}

	fmt.Fprint(table, "\n\nWAITS\tJOBS\tMEAN\tMEDIAN\tP95\tLONGEST\n")
	fmt.Fprintln(table, waitsRow("all jobs", s.Waits.All))
	fmt.Fprintln(table, waitsRow("small jobs", s.Waits.Small))
	fmt.Fprintln(table, waitsRow("gangs", s.Waits.Gangs))
	for _, queue := range slices.Sorted(maps.Keys(s.Waits.ByQueue)) {
		fmt.Fprintln(table, waitsRow("queue "+queue, s.Waits.ByQueue[queue]))
	}
	_ = table.Flush() // A strings.Builder does not fail.
	return text.String() + unfinished(result)
}

func waitsRow(name string, w simulate.Waits) string {
	if w.Jobs == 0 {
		return name + "\t0\t-\t-\t-\t-"
	}
	return fmt.Sprintf("%s\t%d\t%s\t%s\t%s\t%s", name, w.Jobs,
		formatSeconds(w.MeanSeconds), formatSeconds(w.MedianSeconds), formatSeconds(w.P95Seconds), formatSeconds(w.LongestSeconds))
}

func unfinished(result *simulate.Result) string {
	count := result.Summary.Jobs - result.Summary.Finished
	if count == 0 {
		return ""
	}
	lines := []string{"", "Jobs that can never run:"}
	var listed int
	for i, job := range result.Jobs {
		if job.EndSeconds == nil && listed < mostListed {
			listed++
			lines = append(lines, fmt.Sprintf("  row %d: %s: %s", i+1, job.Reason, job.Message))
		}
	}
	if count > listed {
		lines = append(lines, fmt.Sprintf("  and %d more, which -o json lists", count-listed))
	}
	return strings.Join(lines, "\n") + "\n"
}

func formatSeconds(seconds float64) string {
	switch {
	case seconds < 2*minute:
		return fmt.Sprintf("%.0fs", seconds)
	case seconds < 2*hour:
		return fmt.Sprintf("%.1fm", seconds/minute)
	case seconds < 3*day:
		return fmt.Sprintf("%.1fh", seconds/hour)
	default:
		return fmt.Sprintf("%.1fd", seconds/day)
	}
}
