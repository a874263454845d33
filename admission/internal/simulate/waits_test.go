package simulate_test

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gpugate/gpugate/admission/internal/simulate"
	"github.com/gpugate/gpugate/admission/internal/trace"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

func example(tb testing.TB, name string) []trace.Job {
	tb.Helper()
	file, err := os.Open("../../../examples/traces/" + name + ".csv")
	if err != nil {
		tb.Fatal(err)
	}
	defer file.Close()
	read, err := trace.Read(file)
	if err != nil {
		tb.Fatal(err)
	}
	return read.Jobs
}

// fixedCluster has one Queue, whose quota is the cluster.
func fixedCluster(size int, order v1alpha1.QueueOrder) []runtime.Object {
	queue := fixture.Queue("default", fixture.MaxGPUs(size*8))
	queue.Spec.ScaleUp.Method = v1alpha1.ScaleUpNone
	queue.Spec.Order = order
	return append(nodes(size, plugin), queue)
}

// BenchmarkWaits gives the waits on real traces, in minutes.
func BenchmarkWaits(b *testing.B) {
	for _, work := range []struct {
		trace string
		nodes []int
	}{{"philly-mixed", []int{44, 48, 52}}, {"philly-gangs", []int{24, 26, 30}}} {
		all := example(b, work.trace)
		for _, size := range work.nodes {
			for i, part := range []string{"whole", "first", "second"} {
				rows := [][]trace.Job{all, all[:len(all)/2], all[len(all)/2:]}[i]
				for _, order := range []v1alpha1.QueueOrder{v1alpha1.OrderAge, v1alpha1.OrderShortFirst} {
					b.Run(fmt.Sprintf("%s/%d/%s/%s", work.trace, size, part, order), func(b *testing.B) {
						for b.Loop() {
							waits := replay(b, rows, fixedCluster(size, order), simulate.DefaultOptions).Summary.Waits
							b.ReportMetric(waits.All.MeanSeconds/60, "mean")
							b.ReportMetric(waits.Small.MeanSeconds/60, "small")
							b.ReportMetric(waits.Gangs.MeanSeconds/60, "gangs")
							b.ReportMetric(waits.All.LongestSeconds/60, "longest")
						}
					})
				}
			}
		}
	}
}

// accuracy compares the first estimate that each job is given with its start.
type accuracy struct{ withLatest, byLatest, withLikely, nearLikely float64 }

func measureEstimates(tb testing.TB, rows []trace.Job, cluster []runtime.Object) (a accuracy) {
	tb.Helper()
	first := make([]v1alpha1.ExpectedStart, len(rows))
	options := simulate.DefaultOptions
	options.OnTicket = func(row int, ticket *v1alpha1.Ticket) {
		if first[row].Likely == nil {
			first[row].Likely = ticket.Status.ExpectedStart.Likely
		}
		if first[row].Latest == nil {
			first[row].Latest = ticket.Status.ExpectedStart.Latest
		}
		admission := ticket.Status.Admission
		if admission == nil || len(ticket.Status.Conditions) > 1 {
			return
		}
		if latest := first[row].Latest; latest != nil {
			a.withLatest++
			if !admission.AdmittedAt.After(latest.Time) {
				a.byLatest++
			}
		}
		if likely := first[row].Likely; likely != nil {
			a.withLikely++
			queuedAt := ticket.Spec.QueuedAt.Time
			if guess, wait := likely.Sub(queuedAt), admission.AdmittedAt.Sub(queuedAt); guess <= 2*wait && wait <= 2*guess {
				a.nearLikely++
			}
		}
		first[row] = v1alpha1.ExpectedStart{}
	}
	replay(tb, rows, cluster, options)
	return a
}

func withLimits(rows []trace.Job, factor float64) []trace.Job {
	rows = slices.Clone(rows)
	for i := range rows {
		rows[i].Limit = time.Duration(factor * float64(max(time.Second, rows[i].Duration))).Round(time.Second)
	}
	return rows
}

// BenchmarkEstimates gives how good expected starts are, with limits of so many times the true run time.
func BenchmarkEstimates(b *testing.B) {
	for _, factor := range []float64{0, 1, 2} {
		b.Run(fmt.Sprint("limits=", factor), func(b *testing.B) {
			rows := withLimits(example(b, "philly-gangs"), factor)
			for b.Loop() {
				a := measureEstimates(b, rows, fixedCluster(30, v1alpha1.OrderAge))
				b.ReportMetric(a.withLatest, "with-latest")
				b.ReportMetric(100*a.byLatest/max(1, a.withLatest), "%-by-latest")
				b.ReportMetric(a.withLikely, "with-likely")
				b.ReportMetric(100*a.nearLikely/max(1, a.withLikely), "%-near-likely")
			}
		})
	}
}

// These have some slack, as a small change of policy moves a mean by a tenth.
func TestWaitsOnARealTrace(t *testing.T) {
	for order, most := range map[v1alpha1.QueueOrder][3]float64{v1alpha1.OrderAge: {410, 185, 4400}, v1alpha1.OrderShortFirst: {400, 100, 4400}} {
		waits := replay(t, example(t, "philly-gangs"), fixedCluster(26, order), simulate.DefaultOptions).Summary.Waits
		got := [3]float64{waits.All.MeanSeconds / 60, waits.Small.MeanSeconds / 60, waits.All.LongestSeconds / 60}
		if got[0] > most[0] || got[1] > most[1] || got[2] > most[2] {
			t.Errorf("%s: the mean, the small jobs' mean and the longest wait are %.0f minutes, want at most %.0f", order, got, most)
		}
	}
}

func TestJobsStartByTheirFirstLatest(t *testing.T) {
	a := measureEstimates(t, withLimits(example(t, "philly-gangs")[:400], 2), fixedCluster(26, v1alpha1.OrderAge))
	if a.withLatest < 50 || a.byLatest < 0.99*a.withLatest {
		t.Errorf("%v of %v jobs started by their first latest", a.byLatest, a.withLatest)
	}
}

func TestWeightsDivideGPUHours(t *testing.T) {
	for name, c := range map[string]struct {
		nodes    int
		gpus     int64
		halfLife time.Duration
	}{"no past": {3, 1, 0}, "small jobs": {1, 1, 4 * time.Hour}, "jobs that take all": {1, 8, 4 * time.Hour}, "two at a time": {2, 8, 4 * time.Hour}, "a short half-life": {4, 8, time.Hour}} {
		t.Run(name, func(t *testing.T) {
			cluster := append(nodes(c.nodes, plugin), queue("lab", func(s *v1alpha1.QueueSpec) { s.FairShare.HalfLife = &metav1.Duration{Duration: c.halfLife} }))
			var rows []trace.Job
			for i, name := range []string{"light", "heavy"} {
				cluster = append(cluster, queue(name, func(s *v1alpha1.QueueSpec) {
					s.Parent = "lab"
					s.Weight = resource.NewQuantity(int64(i+1), resource.DecimalSI)
				}))
				for j := range 600 {
					rows = append(rows, row(0, 1200+j%7*300, 1, c.gpus, team(name)))
				}
			}
			jobs := replay(t, rows, cluster, simulate.DefaultOptions).Jobs
			// Both have a backlog until the heavy team's last job starts.
			until, seconds := *jobs[len(jobs)-1].StartSeconds, map[string]float64{}
			for _, job := range jobs {
				seconds[job.Queue] += max(0, min(until, *job.EndSeconds)-*job.StartSeconds)
			}
			if ratio := seconds["heavy"] / seconds["light"]; ratio < 1.9 || ratio > 2.1 {
				t.Errorf("GPU-hours are %.2f to 1", ratio)
			}
		})
	}
}
