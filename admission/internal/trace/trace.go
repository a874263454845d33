// Package trace reads and writes traces: histories of GPU jobs as CSV.
package trace

import (
	"encoding/csv"
	"io"
	"regexp"
	"strconv"
	"time"
)

// The limits of a trace.
const (
	// MaxSize is in bytes.
	MaxSize = 64 << 20
	MaxJobs = 1_000_000
	// MaxTime leaves room for a Unix time in seconds, and refuses one in milliseconds.
	MaxTime = 4_000_000_000 * time.Second
)

// Job is one row of a trace. An optional field that is zero was not given.
type Job struct {
	Submit     time.Duration
	Duration   time.Duration
	Pods       int64
	GPUsPerPod int64

	// CPUMilli and MemoryMiB are the requests of one pod.
	CPUMilli  int64
	MemoryMiB int64
	Team      string
	Limit     time.Duration
	Priority  int64
}

// textMark before a cell makes a spreadsheet take it as text.
const textMark = "'"

// needsTextMark matches what a spreadsheet would take as a formula or a number.
var needsTextMark = regexp.MustCompile(`^['=+\-@\s]|^[\d.]+([eE][+-]?\d+)?$`)

// Write writes a header and a row for each job.
func Write(w io.Writer, jobs []Job) error {
	records := make([][]string, 1+len(jobs))
	for _, column := range columns {
		records[0] = append(records[0], column.name)
		for i := range jobs {
			records[1+i] = append(records[1+i], format(column.field(&jobs[i])))
		}
	}
	return csv.NewWriter(w).WriteAll(records)
}

func format(field any) string {
	switch field := field.(type) {
	case *time.Duration:
		return strconv.FormatFloat(float64(field.Microseconds())/1e6, 'f', -1, 64)
	case *int64:
		return strconv.FormatInt(*field, 10)
	}
	text := *field.(*string)
	if needsTextMark.MatchString(text) {
		return textMark + text
	}
	return text
}
