package jobs

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/internal/fixture"
)

// BenchmarkKeepASweep decodes and reads Jobs that have 40 variables and differ in their arguments.
func BenchmarkKeepASweep(b *testing.B) {
	r, err := NewReader(BuiltinKinds(), nil)
	if err != nil {
		b.Fatal(err)
	}
	model := fixture.Job("sweep", fixture.GPUs(1), fixture.Limit(corev1.ResourceCPU, "8"))
	container := &model.Spec.Template.Spec.Containers[0]
	for i := range 40 {
		container.Env = append(container.Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: strings.Repeat("x", 40)})
	}
	liveHeap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}

	before := liveHeap()
	var kept []*Job
	for b.Loop() {
		container.Args = []string{fmt.Sprint("--seed=", len(kept))}
		data, err := model.Marshal()
		if err != nil {
			b.Fatal(err)
		}
		var decoded batchv1.Job
		if err := decoded.Unmarshal(data); err != nil {
			b.Fatal(err)
		}
		kept = append(kept, r.Batch(&decoded))
	}
	b.ReportMetric((liveHeap()-before)/float64(len(kept)), "kept-B/job")
	runtime.KeepAlive(kept)
}
