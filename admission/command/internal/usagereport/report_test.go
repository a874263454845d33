package usagereport_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/admission/command/internal/usagereport"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

const gpuHour = 3_600_000

var (
	today = time.Date(2030, 1, 2, 0, 0, 0, 0, time.UTC)
	now   = today.Add(2 * time.Hour)
)

func record(name string, through time.Time, rows ...v1alpha1.UsageRow) v1alpha1.UsageRecord {
	return v1alpha1.UsageRecord{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: v1alpha1.UsageRecordStatus{Through: metav1.NewTime(through), Rows: rows}}
}

var records = []v1alpha1.UsageRecord{
	record("2030-01-01", today,
		v1alpha1.UsageRow{State: v1alpha1.GPUUsed, Queue: "a", Namespace: "x", Pool: "p", MilliGPUSeconds: 10 * gpuHour},
		v1alpha1.UsageRow{State: v1alpha1.GPUPreempted, Queue: "a", Namespace: "x", Pool: "p", MilliGPUSeconds: gpuHour / 2},
		v1alpha1.UsageRow{State: v1alpha1.GPUIdle, Pool: "p", MilliGPUSeconds: 5 * gpuHour}),
	record("2030-01-02", today.Add(time.Hour),
		v1alpha1.UsageRow{State: v1alpha1.GPUUsed, Queue: "a", Namespace: "y", Pool: "p", MilliGPUSeconds: gpuHour, MilliGPUs: 2000}),
}

func equal(t *testing.T, got, want string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestRowsHaveTheQueueAndTheKeysAskedFor(t *testing.T) {
	for want, query := range map[string]usagereport.Query{
		`[{"gpuHours":13,"queue":"a"}]`: {Until: today},
		`[{"gpuHours":3,"queue":"a"}]`:  {Since: today, Until: today},
		`[{"gpuHours":10,"queue":"a"}]`: {Until: today, Namespace: "x"},
		`[]`:                            {Until: today, Namespace: "z"},
		`[{"day":"2030-01-01","gpuHours":10,"pool":"p","queue":"a"}]`:                              {Until: today.AddDate(0, 0, -1), By: []string{"pool", "day"}},
		`[{"gpuHours":10,"namespace":"x","queue":"a"},{"gpuHours":3,"namespace":"y","queue":"a"}]`: {Until: today, By: []string{"namespace"}},
	} {
		got, _ := json.Marshal(usagereport.New(records, query, now).JSON().Rows)
		equal(t, string(got), want)
	}
}

func TestTheTableShowsWhatWasNotUsed(t *testing.T) {
	var out strings.Builder
	if err := usagereport.New(records, usagereport.Query{Since: today.AddDate(0, 0, -1), Until: today}, now).WriteText(&out); err != nil {
		t.Fatal(err)
	}
	equal(t, out.String(), `GPU-hours from 2030-01-01 to 2030-01-02, in UTC. PREEMPTED is a part of USED.

QUEUE    USED    PREEMPTED   KEPT   UNQUEUED   IDLE   BOOTING   BROKEN
<none>   -       -           -      -          5.00   -         -
a        13.00   0.50        -      -          -      -         -
TOTAL    13.00   0.50        -      -          5.00   -         -
`)
}

func TestNamesStayTextInASpreadsheet(t *testing.T) {
	for name, cell := range map[string]string{
		"team-a": "team-a", "marketing": "marketing", "1e5": "'1e5", "12-01": "'12-01", "007": "'007", "mar-1": "'mar-1", "true": "'true",
		"=1+1": "'=1+1", "@x": "'@x", "-2": "'-2", "a,\"b": `"a,""b"`,
	} {
		var out strings.Builder
		stored := record("2030-01-02", now, v1alpha1.UsageRow{State: v1alpha1.GPUUsed, Queue: name, MilliGPUSeconds: gpuHour})
		if err := usagereport.New([]v1alpha1.UsageRecord{stored}, usagereport.Query{Until: today, By: []string{"day"}}, now).WriteCSV(&out); err != nil {
			t.Fatal(err)
		}
		equal(t, out.String(), "day,queue,gpuHours,preemptedGPUHours,keptGPUHours,unqueuedGPUHours,idleGPUHours,bootingGPUHours,brokenGPUHours\n2030-01-02,"+cell+",1,0,0,0,0,0,0\n")
	}
}

func TestDaysAreDatesOrAges(t *testing.T) {
	for text, want := range map[string]string{
		"2029-12-01": "2029-12-01", "2029-12-01T23:00:00-05:00": "2029-12-02", "0d": "2030-01-02", "7d": "2029-12-26", "1h": "2030-01-02", "3h": "2030-01-01",
		"-1h": "", "-1d": "", "yesterday": "", "2029-13-01": "", "": "",
	} {
		day, err := usagereport.ParseDay(text, now)
		if want == "" && err == nil || want != "" && day.Format(time.DateOnly) != want {
			t.Errorf("%q is %v, %v; want %q", text, day, err, want)
		}
	}
}
