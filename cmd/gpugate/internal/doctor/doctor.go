// Package doctor finds set-up mistakes. Read fetches a Cluster, and each check
// is a pure function of it.
package doctor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/cli-runtime/pkg/printers"
)

// Report is what `doctor -o json` prints.
type Report struct {
	// Checks are those that were run.
	Checks   []string  `json:"checks"`
	Findings []Finding `json:"findings"`
}

// Finding is one mistake.
type Finding struct {
	Check string `json:"check"`
	// Problem says what is wrong and what it costs.
	Problem string `json:"problem"`
	Fix     string `json:"fix"`
}

var checks = []struct {
	name string
	find func(*Cluster, time.Time) []Finding
}{
	{"controller", checkController},
	{"objects", checkObjects},
	{"policies", checkPolicies},
	{"autoscaler", checkAutoscalers},
	{"tolerations", checkTolerations},
	{"probe", checkProbes},
	{"rules", checkRules},
	{"writers", checkWriters},
	{"pools", checkPools},
	{"queues", checkQueues},
	{"quotas", checkQuotas},
	{"unlimited", checkUnlimited},
	{"workers", checkWorkers},
}

// CheckNames lists the checks in the order in which they run.
func CheckNames() []string {
	var names []string
	for _, check := range checks {
		names = append(names, check.name)
	}
	return names
}

// Examine runs every check but those named in skip.
func (c *Cluster) Examine(now time.Time, skip []string) *Report {
	report := &Report{Checks: []string{}, Findings: []Finding{}}
	for _, check := range checks {
		if slices.Contains(skip, check.name) {
			continue
		}
		report.Checks = append(report.Checks, check.name)
		for _, finding := range check.find(c, now) {
			finding.Check = check.name
			report.Findings = append(report.Findings, finding)
		}
	}
	return report
}

// Text returns the report for a terminal.
func (r *Report) Text() string {
	var text strings.Builder
	for _, check := range r.Checks {
		if !slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Check == check }) {
			fmt.Fprintf(&text, "ok    %s\n", check)
		}
	}
	for _, finding := range r.Findings {
		// A problem may quote another cluster's answer.
		fmt.Fprintf(&text, "\nFOUND %s: %s\n      Fix: %s\n", finding.Check, printers.EscapeTerminal(finding.Problem), finding.Fix)
	}
	switch len(r.Findings) {
	case 0:
		text.WriteString("\nNo problems found.\n")
	case 1:
		text.WriteString("\n1 problem found.\n")
	default:
		fmt.Fprintf(&text, "\n%d problems found.\n", len(r.Findings))
	}
	return text.String()
}

// some lists the first few names, so that a fleet with one mistake gets one line.
func some(names []string) string {
	const most = 3
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
