package simulate_test

import (
	"slices"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gpugate/gpugate/admission/internal/simulate"
	"github.com/gpugate/gpugate/internal/fixture"
)

// BenchmarkPhillyMixed replays two weeks on 48 nodes, and then ten such fortnights
// in a row. peak-MiB is the most that the process has held so far.
func BenchmarkPhillyMixed(b *testing.B) {
	jobs := example(b, "philly-mixed")
	quota := fixture.Queue("default", fixture.MaxGPUs(48*8))
	for _, run := range []struct {
		name       string
		cluster    []runtime.Object
		fortnights int
	}{
		{"Quota", append(nodes(48, plugin), quota), 1},
		{"NoQuota", nodes(48, plugin), 1},
		{"DRA", append(nodes(48, fixture.Node{}), quota), 1},
		{"Pool", []runtime.Object{gpuPool(48), quota}, 1},
		{"QuotaTenTimes", append(nodes(48, plugin), quota), 10},
	} {
		b.Run(run.name, func(b *testing.B) {
			rows := slices.Repeat(jobs, run.fortnights)
			for i := range rows {
				rows[i].Submit += time.Duration(i/len(jobs)) * 14 * 24 * time.Hour
			}
			before, _ := usage(b)
			for b.Loop() {
				result := replay(b, rows, run.cluster, simulate.DefaultOptions)
				if result.Summary.Finished != len(rows) {
					b.Fatalf("%d of %d jobs finished", result.Summary.Finished, len(rows))
				}
				b.ReportMetric(result.Summary.Waits.All.MeanSeconds/60, "mean-wait-minutes")
			}
			after, peakMiB := usage(b)
			b.ReportMetric((after-before).Seconds()/float64(b.N), "CPU-s/op")
			b.ReportMetric(peakMiB, "peak-MiB")
		})
	}
}

func usage(b *testing.B) (cpu time.Duration, peakMiB float64) {
	var used syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &used); err != nil {
		b.Fatal(err)
	}
	return time.Duration(used.Utime.Nano() + used.Stime.Nano()), float64(used.Maxrss) / 1024
}
