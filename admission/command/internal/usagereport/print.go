package usagereport

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"k8s.io/cli-runtime/pkg/printers"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/accounting"
)

// states are in the order of the columns.
var states = []v1alpha1.GPUState{
	v1alpha1.GPUUsed, v1alpha1.GPUPreempted, v1alpha1.GPUKept, v1alpha1.GPUUnqueued, v1alpha1.GPUIdle, v1alpha1.GPUBooting, v1alpha1.GPUBroken,
}

// JSON is what -o json prints. Each row has the report's keys and gpuHours.
type JSON struct {
	Since string `json:"since"`
	Until string `json:"until"`
	// Rows are what queued jobs used, and Unqueued is what other pods did.
	Rows     []map[string]any `json:"rows"`
	Unqueued []map[string]any `json:"unqueued"`
	// Unused is what was paid for in vain. Its rows also have a state.
	Unused []map[string]any `json:"unused"`
}

// JSON returns the report for programs.
func (r *Report) JSON() JSON {
	none := []map[string]any{}
	out := JSON{Since: date(r.query.Since), Until: date(r.query.Until), Rows: none, Unqueued: none, Unused: none}
	for _, entry := range r.entries {
		row := map[string]any{"gpuHours": rounded(entry.GPUHours)}
		for i, value := range r.valuesOf(entry) {
			row[r.keys[i]] = value
		}
		switch entry.State {
		case v1alpha1.GPUUsed:
			out.Rows = append(out.Rows, row)
		case v1alpha1.GPUUnqueued:
			out.Unqueued = append(out.Unqueued, row)
		default:
			row["state"] = entry.State
			out.Unused = append(out.Unused, row)
		}
	}
	return out
}

// line is one value of each key, and the GPU-hours in each of states.
type line struct {
	values []string
	hours  map[v1alpha1.GPUState]float64
}

func (r *Report) lines() []line {
	var lines []line
	for _, entry := range r.entries {
		values := r.valuesOf(entry)
		i, found := slices.BinarySearchFunc(lines, values, func(l line, values []string) int { return slices.Compare(l.values, values) })
		if !found {
			lines = slices.Insert(lines, i, line{values, map[v1alpha1.GPUState]float64{}})
		}
		lines[i].hours[entry.State] += entry.GPUHours
	}
	return lines
}

// WriteCSV prints a column for each state, so that gpuHours adds up to what queued jobs used.
func (r *Report) WriteCSV(out io.Writer) error {
	header := append(slices.Clone(r.keys), "gpuHours")
	for _, state := range states[1:] {
		header = append(header, strings.ToLower(string(state))+"GPUHours")
	}
	table := [][]string{header}
	for _, l := range r.lines() {
		var cells []string
		for i, value := range l.values {
			if r.keys[i] != "day" {
				value = asText(value)
			}
			cells = append(cells, value)
		}
		for _, state := range states {
			cells = append(cells, strconv.FormatFloat(rounded(l.hours[state]), 'f', -1, 64))
		}
		table = append(table, cells)
	}
	return csv.NewWriter(out).WriteAll(table)
}

// convertible matches the names that begin with a letter, and that a spreadsheet still takes for a date or a truth value.
var convertible = regexp.MustCompile(`(?i)^(true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-.]?[0-9][-.0-9]*)$`)

// asText keeps a spreadsheet from taking a name for a formula, or for a number or date as with 1e5 and 12-01.
func asText(name string) string {
	if name == "" || name == accounting.Others || unicode.IsLetter(rune(name[0])) && !convertible.MatchString(name) {
		return name
	}
	return "'" + name
}

// WriteText prints a table with a line of totals.
func (r *Report) WriteText(out io.Writer) error {
	fmt.Fprintf(out, "GPU-hours from %s to %s, in UTC. PREEMPTED is a part of USED.\n\n", date(r.query.Since), date(r.query.Until))
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	header := slices.Clone(r.keys)
	for _, state := range states {
		header = append(header, string(state))
	}
	fmt.Fprintln(table, strings.ToUpper(strings.Join(header, "\t")))
	total := line{make([]string, len(r.keys)), map[v1alpha1.GPUState]float64{}}
	total.values[0] = "TOTAL"
	for _, l := range r.lines() {
		for state, hours := range l.hours {
			total.hours[state] += hours
		}
		for i, value := range l.values {
			l.values[i] = cmp.Or(printers.EscapeTerminal(value), "<none>")
		}
		l.writeTo(table)
	}
	total.writeTo(table)
	return table.Flush()
}

func (l line) writeTo(table io.Writer) {
	cells := l.values
	for _, state := range states {
		cell := "-"
		if hours := l.hours[state]; hours > 0 {
			cell = strconv.FormatFloat(hours, 'f', 2, 64)
		}
		cells = append(cells, cell)
	}
	fmt.Fprintln(table, strings.Join(cells, "\t"))
}
