package controller

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/gpugate/gpugate/admission/internal/dispatch"
	"github.com/gpugate/gpugate/admission/internal/engine"
)

var workerReachable = prometheus.NewGaugeVec(prometheus.GaugeOpts{
	Name: "gpugate_worker_reachable", Help: "Whether a WorkerCluster answers.",
}, []string{"worker"})

func init() { metrics.Registry.MustRegister(workerReachable) }

// workerHandler passes the state of workers and their copies on to the engine.
type workerHandler struct{ updates *updateQueue }

func (h workerHandler) SetWorker(name string, worker dispatch.Worker) {
	// A worker is neither reachable nor down until the first try has ended.
	if worker.Reachable {
		workerReachable.WithLabelValues(name).Set(1)
	} else if !worker.DownSince.IsZero() {
		workerReachable.WithLabelValues(name).Set(0)
	}
	h.updates.add(func(e *engine.Engine) { e.SetWorker(name, worker) })
}

func (h workerHandler) SetWorkersListed() { h.updates.add((*engine.Engine).SetWorkersListed) }

func (h workerHandler) DeleteWorker(name string) {
	workerReachable.DeleteLabelValues(name)
	h.updates.add(func(e *engine.Engine) { e.DeleteWorker(name, time.Now()) })
}

func (h workerHandler) SetCopy(job types.UID, worker string, c dispatch.Copy) {
	h.updates.add(func(e *engine.Engine) { e.SetCopy(job, worker, c) })
}
