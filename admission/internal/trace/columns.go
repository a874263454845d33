package trace

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

const (
	maxSeconds    = float64(MaxTime / time.Second)
	maxCount      = 1e6
	maxAmount     = 1e9
	maxTextLength = 253
)

type column struct {
	name     string
	required bool
	// field points at a time.Duration, an int64 or a string.
	field func(*Job) any
	// least and most bound a number.
	least, most float64
}

var columns = []*column{
	{name: "submit_s", required: true, field: func(j *Job) any { return &j.Submit }, most: maxSeconds},
	{name: "duration_s", required: true, field: func(j *Job) any { return &j.Duration }, most: maxSeconds},
	{name: "pods", required: true, field: func(j *Job) any { return &j.Pods }, least: 1, most: maxCount},
	{name: "gpus_per_pod", required: true, field: func(j *Job) any { return &j.GPUsPerPod }, most: maxCount},
	{name: "cpu_milli", field: func(j *Job) any { return &j.CPUMilli }, most: maxAmount},
	{name: "memory_mib", field: func(j *Job) any { return &j.MemoryMiB }, most: maxAmount},
	{name: "team", field: func(j *Job) any { return &j.Team }},
	{name: "limit_s", field: func(j *Job) any { return &j.Limit }, most: maxSeconds},
	{name: "priority", field: func(j *Job) any { return &j.Priority }, least: math.MinInt32, most: math.MaxInt32},
}

// columnNamed takes "GPUs per pod" for gpus_per_pod. It returns nil for an unknown heading.
func columnNamed(heading string) *column {
	words := strings.FieldsFunc(strings.ToLower(heading), func(r rune) bool { return r == '_' || r == '-' || unicode.IsSpace(r) })
	name := strings.Join(words, "_")
	for _, column := range columns {
		if column.name == name {
			return column
		}
	}
	return nil
}

func (c *column) isText() bool {
	_, isText := c.field(&Job{}).(*string)
	return isText
}

func (c *column) setText(job *Job, cell string) error {
	switch {
	case strings.ContainsRune(cell, utf8.RuneError):
		return errors.New("is not UTF-8; save the file as UTF-8")
	case strings.ContainsFunc(cell, unicode.IsControl):
		return errors.New("has a control character or a line break")
	case len(cell) > maxTextLength:
		return fmt.Errorf("is longer than %d bytes", maxTextLength)
	}
	*c.field(job).(*string) = strings.TrimPrefix(cell, textMark)
	return nil
}

func (c *column) setNumber(job *Job, cell string) error {
	number, err := strconv.ParseFloat(cell, 64)
	switch {
	case errors.Is(err, strconv.ErrSyntax) || math.IsNaN(number):
		return errors.New("is not a plain number, such as 1500")
	case number < c.least || number > c.most:
		return fmt.Errorf("is not between %.0f and %.0f", c.least, c.most)
	}
	switch field := c.field(job).(type) {
	case *time.Duration:
		*field = time.Duration(math.Round(number*1e6)) * time.Microsecond
	case *int64:
		if number != math.Trunc(number) {
			return errors.New("is not a whole number")
		}
		*field = int64(number)
	}
	return nil
}
