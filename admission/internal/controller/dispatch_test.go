package controller

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/gpugate/gpugate/admission/internal/dispatch"
)

func TestWorkerReachableMetric(t *testing.T) {
	handler := workerHandler{newUpdateQueue()}
	for _, name := range []string{"up", "down", "deleted"} {
		handler.SetWorker(name, dispatch.Worker{Reachable: true})
	}
	handler.SetWorker("down", dispatch.Worker{DownSince: time.Now()})
	handler.SetWorker("connecting", dispatch.Worker{})
	handler.DeleteWorker("deleted")

	families, err := metrics.Registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]float64{}
	for _, family := range families {
		if family.GetName() != "gpugate_worker_reachable" {
			continue
		}
		for _, series := range family.GetMetric() {
			got[series.GetLabel()[0].GetValue()] = series.GetGauge().GetValue()
		}
	}
	if diff := cmp.Diff(map[string]float64{"up": 1, "down": 0}, got); diff != "" {
		t.Error(diff)
	}
}
