package doctor

import "time"

// checkObjects finds what an earlier release's CRDs accepted, and the controller cannot use.
func checkObjects(c *Cluster, _ time.Time) []Finding {
	var findings []Finding
	for _, fault := range c.unusable {
		findings = append(findings, Finding{Problem: fault + ".", Fix: "Correct that value with `kubectl edit`."})
	}
	return findings
}
