package trace

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Trace is the content of a file.
type Trace struct {
	// Jobs are in the order of the rows.
	Jobs []Job
	// UnknownColumns are the headings of the columns that were not read.
	UnknownColumns []string
}

var newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Read reads a trace as people and spreadsheets save one. The error for a bad
// cell names its line and column.
func Read(r io.Reader) (*Trace, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxSize {
		return nil, fmt.Errorf("is larger than the limit of %d MiB", MaxSize>>20)
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	if err != nil {
		return nil, err
	}
	text := newlines.Replace(string(data))
	head, err := findHeader(text)
	if err != nil {
		return nil, err
	}
	// Blank lines stand in for the title, so that the CSV reader counts lines as an editor does.
	rows := rowReader{header: head, csv: newCSVReader(strings.Repeat("\n", head.line-1)+text[head.offset:], head.separator)}
	jobs, err := rows.readAll()
	if err != nil {
		return nil, err
	}
	return &Trace{Jobs: jobs, UnknownColumns: head.unknownHeadings()}, nil
}

type rowReader struct {
	header header
	csv    *csv.Reader
	// comma and point are how the two marks are used in numbers, where semicolons separate the cells.
	comma, point markUse
}

// markUse tells a decimal mark from a thousands separator, which 1.234 alone does not.
type markUse struct {
	isDecimal bool
	// doubt is about the first number that could be read in both ways.
	doubt error
}

var mayHaveThousands = regexp.MustCompile(`^[1-9]\d{0,2}[.,]\d{3}$`)

func (r *rowReader) readAll() ([]Job, error) {
	if _, err := r.csv.Read(); err != nil {
		return nil, err
	}
	var jobs []Job
	for {
		cells, err := r.csv.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		if isBlank(strings.Join(cells, "")) {
			continue
		}
		if len(jobs) == MaxJobs {
			return nil, fmt.Errorf("has more than the limit of %d jobs", MaxJobs)
		}
		job, err := r.parseRow(cells)
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, job)
	}
	for _, mark := range []markUse{r.comma, r.point} {
		if mark.doubt != nil && !mark.isDecimal {
			return nil, mark.doubt
		}
	}
	if len(jobs) == 0 {
		return nil, errors.New("has a header and no jobs")
	}
	return jobs, nil
}

func (r *rowReader) parseRow(cells []string) (Job, error) {
	line, _ := r.csv.FieldPos(0)
	width := len(r.header.columns)
	if len(cells) > width && !isBlank(strings.Join(cells[width:], "")) {
		return Job{}, fmt.Errorf("line %d: has %d cells, and the header has %d", line, len(cells), width)
	}
	// People leave out the empty cells at the end of a row.
	cells = slices.Concat(cells, make([]string, max(0, width-len(cells))))

	var job Job
	for i, column := range r.header.columns {
		if column == nil {
			continue
		}
		if err := r.set(&job, cell{line: line, index: i, column: column, text: strings.TrimSpace(cells[i])}); err != nil {
			return Job{}, err
		}
	}
	return job, nil
}

func (r *rowReader) set(job *Job, c cell) error {
	switch {
	case c.text == "" && c.column.required:
		return c.explain(errors.New("is empty, and the column is required"))
	case c.text == "":
		return nil
	case c.column.isText():
		return c.explain(c.column.setText(job, c.text))
	case r.header.separator == ';':
		// Spreadsheets write semicolons where the comma is the decimal mark.
		r.comma.observe(",", c)
		r.point.observe(".", c)
		return c.explain(c.column.setNumber(job, strings.Replace(c.text, ",", ".", 1)))
	default:
		return c.explain(c.column.setNumber(job, c.text))
	}
}

func (m *markUse) observe(mark string, c cell) {
	switch {
	case !strings.Contains(c.text, mark):
	case !mayHaveThousands.MatchString(c.text):
		m.isDecimal = true
	case m.doubt == nil:
		m.doubt = c.explain(errors.New("may have decimals or a thousands separator; leave out the separator, or add a fourth decimal"))
	}
}

type cell struct {
	line, index int
	column      *column
	text        string
}

// explain adds the cell's place to a problem, which may be nil.
func (c cell) explain(problem error) error {
	if problem == nil {
		return nil
	}
	return fmt.Errorf("line %d, column %d (%s): %.40q %w", c.line, c.index+1, c.column.name, c.text, problem)
}
