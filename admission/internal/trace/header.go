package trace

import (
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// The header is looked for in so many lines and bytes.
const (
	headerLines = 100
	headerBytes = 1 << 20
)

// header is the line that names the columns.
type header struct {
	// line counts from 1, and offset is where the line begins in the text.
	line, offset int
	separator    rune
	headings     []string
	// columns has nil for each unknown heading.
	columns []*column
	known   int
}

// findHeader takes the line and the separator that name the most columns, and so passes over a title.
func findHeader(text string) (header, error) {
	var best header
	var number, offset int
	for line := range strings.Lines(text[:min(len(text), headerBytes)]) {
		number++
		if number > headerLines {
			break
		}
		for _, separator := range ",;\t" {
			if candidate := parseHeader(line, separator); candidate.known > best.known {
				best = candidate
				best.line = number
				best.offset = offset
			}
		}
		offset += len(line)
	}
	if best.known == 0 {
		return header{}, errors.New("has no header; a trace is CSV that begins with a line such as submit_s,duration_s,pods,gpus_per_pod")
	}
	return best, best.validate()
}

func parseHeader(line string, separator rune) header {
	h := header{separator: separator}
	h.headings, _ = newCSVReader(line, separator).Read() // A title need not be valid CSV.
	for _, heading := range h.headings {
		column := columnNamed(heading)
		h.columns = append(h.columns, column)
		if column != nil {
			h.known++
		}
	}
	return h
}

func newCSVReader(text string, separator rune) *csv.Reader {
	reader := csv.NewReader(strings.NewReader(text))
	reader.Comma = separator
	reader.FieldsPerRecord = -1
	// Trimming would swallow an empty cell between two tabs.
	reader.TrimLeadingSpace = separator != '\t'
	return reader
}

func (h *header) validate() error {
	for _, column := range columns {
		switch i := slices.Index(h.columns, column); {
		case i < 0 && column.required:
			return fmt.Errorf("line %d: the header has no column %s", h.line, column.name)
		case i >= 0 && slices.Contains(h.columns[i+1:], column):
			return fmt.Errorf("line %d: the header has the column %s twice", h.line, column.name)
		}
	}
	return nil
}

func (h *header) unknownHeadings() []string {
	var unknown []string
	for i, heading := range h.headings {
		if h.columns[i] == nil && !isBlank(heading) {
			unknown = append(unknown, heading)
		}
	}
	return unknown
}

func isBlank(cell string) bool { return strings.TrimSpace(cell) == "" }
