package trace_test

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/gpugate/gpugate/admission/internal/trace"
)

const (
	header = "submit_s,duration_s,pods,gpus_per_pod,team\n"
	clean  = header + "0,1.5,2,8,équipe\n1200,60,1,1,\n"
)

func TestReadsTracesAsPeopleSaveThem(t *testing.T) {
	want := []trace.Job{
		{Duration: 1500 * time.Millisecond, Pods: 2, GPUsPerPod: 8, Team: "équipe"},
		{Submit: 20 * time.Minute, Duration: time.Minute, Pods: 1, GPUsPerPod: 1},
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	semicolons := strings.ReplaceAll(clean, ",", ";")
	for name, text := range map[string]string{
		"clean":                    clean,
		"a BOM and CRLF":           "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                       strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16":                   utf16,
		"semicolons":               semicolons,
		"decimal commas":           strings.ReplaceAll(semicolons, ".", ","),
		"three decimals":           strings.NewReplacer("1.5", "1,500", "60", "60,0").Replace(semicolons),
		"tabs":                     strings.ReplaceAll(clean, ",", "\t"),
		"spaces":                   strings.ReplaceAll(clean, ",", " , "),
		"a title":                  "The \"big\" jobs, pods, and so on\n\n" + clean,
		"blank lines":              strings.ReplaceAll(clean, "\n", "\n\n,,,,\n  \n"),
		"a comma after each row":   strings.ReplaceAll(clean, "\n", ",\n"),
		"a short last row":         strings.TrimSuffix(clean, ",\n"),
		"other order and spelling": "Team,GPUs per pod,PODS,\"Duration_s\",submit-s\n\"équipe\",8.0,2,1.5,0\n,1,1,6e1,1200\n",
	} {
		t.Run(name, func(t *testing.T) {
			read, err := trace.Read(strings.NewReader(text))
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(&trace.Trace{Jobs: want}, read); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestUnknownColumnsAreNamed(t *testing.T) {
	read, err := trace.Read(strings.NewReader("priorty," + header + "5,0,1,1,1,a\n"))
	if err != nil || !cmp.Equal(read.UnknownColumns, []string{"priorty"}) {
		t.Errorf("got %+v and %v", read, err)
	}
}

func TestErrorsNameThePlaceAndTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                                     "has no header",
		"0,1,1,1\n":                            "has no header",
		header:                                 "no jobs",
		"title\nsubmit_s,pods,gpus_per_pod":    "line 2: the header has no column duration_s",
		"Pods," + header:                       "line 1: the header has the column pods twice",
		"title\n\n" + header + "\n0,1h,1,1":    `line 5, column 2 (duration_s): "1h" is not a plain number`,
		header + "NaN,1,1,1":                   `line 2, column 1 (submit_s): "NaN" is not a plain number`,
		header + "0,Inf,1,1":                   `"Inf" is not between 0 and 4000000000`,
		header + "0,1e999,1,1":                 `"1e999" is not between`,
		header + "-1,1,1,1":                    `"-1" is not between`,
		header + "1700000000000,1,1,1":         `"1700000000000" is not between`,
		header + "0,1,0,1":                     `(pods): "0" is not between 1 and 1000000`,
		header + "0,1,1,0.5":                   `(gpus_per_pod): "0.5" is not a whole number`,
		header + "0,,1,1":                      `column 2 (duration_s): "" is empty`,
		header + "0,1,1":                       `column 4 (gpus_per_pod): "" is empty`,
		header + "0,1,5,1,1,a":                 "line 2: has 6 cells, and the header has 5",
		header + `0,"1,500",1,1`:               `"1,500" is not a plain number`,
		header + "0,1,1,1,\xe9":                "is not UTF-8",
		header + "0,1,1,1,\x1b[2J":             `"\x1b[2J" has a control character`,
		"title\n" + header + "0,1,1,1,a\"b":    "line 3, column 10",
		semicolonHeader + "0;1.500;1;1":        `line 2, column 2 (duration_s): "1.500" may have decimals or a thousands separator`,
		semicolonHeader + "0,5;172.800;1;1":    `"172.800" may have decimals`,
		semicolonHeader + "0;1.234,5;1;1":      `"1.234,5" is not a plain number`,
		"priority," + header + "3e9,0,1,1,1,a": `column 1 (priority): "3e9" is not between -2147483648 and 2147483647`,
	} {
		if _, err := trace.Read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

const semicolonHeader = "submit_s;duration_s;pods;gpus_per_pod\n"

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestAnEndlessFileIsRefused(t *testing.T) {
	if _, err := trace.Read(io.MultiReader(strings.NewReader(header), endless{})); err == nil || !strings.Contains(err.Error(), "limit of 64 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestWrittenTeamsStayTextAndAreReadBack(t *testing.T) {
	for team, cell := range map[string]string{"research": "research", "=1+1": "'=1+1", "@a,b": `"'@a,b"`, "6214e9": "'6214e9", "007": "'007", "'a": "''a"} {
		jobs := []trace.Job{{Submit: 100 * time.Millisecond, Duration: trace.MaxTime, Pods: 2, GPUsPerPod: 8, CPUMilli: 500, MemoryMiB: 64, Team: team, Limit: time.Hour, Priority: -5}}
		var written strings.Builder
		if err := trace.Write(&written, jobs); err != nil {
			t.Fatal(err)
		}
		want := "submit_s,duration_s,pods,gpus_per_pod,cpu_milli,memory_mib,team,limit_s,priority\n0.1,4000000000,2,8,500,64," + cell + ",3600,-5\n"
		if written.String() != want {
			t.Errorf("wrote %q, want %q", written.String(), want)
		}
		if read, err := trace.Read(strings.NewReader(written.String())); err != nil || !cmp.Equal(read.Jobs, jobs) {
			t.Errorf("read %+v and %v, want %+v", read, err, jobs)
		}
	}
}
