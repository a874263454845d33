package command

import (
	"strings"
	"testing"
	"time"
)

func TestProgressIsPrintedOnlyEveryFewSeconds(t *testing.T) {
	var out strings.Builder
	var now time.Time
	report := progressPrinter(&out, 8, func() time.Time { return now })
	for ended := range 7 {
		report(ended)
		now = now.Add(time.Second)
	}
	if want := "Replayed 3 of 8 jobs (37%)\nReplayed 6 of 8 jobs (75%)\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
