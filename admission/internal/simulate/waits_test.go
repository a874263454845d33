package simulate_test

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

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
