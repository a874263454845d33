package controller

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/admission/internal/clients"
	"github.com/gpugate/gpugate/admission/internal/engine"
)

// statusWriter writes the status of Queues and GPUPools where the latest report
// differs from it. Each write comes back as an event and so as a new report, which
// also corrects a write that was made on a stale object.
type statusWriter struct {
	clients *clients.Set
	queue   *workQueue[struct{}]
	latest  atomic.Pointer[engine.Report]
}

func newStatusWriter(set *clients.Set) *statusWriter {
	return &statusWriter{clients: set, queue: newWorkQueue[struct{}]("gpugate-status", 1)}
}

func (w *statusWriter) run(ctx context.Context) error { return w.queue.run(ctx, w.write) }

func (w *statusWriter) submit(report engine.Report) {
	w.latest.Store(&report)
	reportCollector.set(&report)
	w.queue.Add(struct{}{})
}

func (w *statusWriter) write(ctx context.Context, _ struct{}) error {
	report := w.latest.Load()
	var errs []error
	collect := func(kind, name string, err error) {
		if client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
			errs = append(errs, fmt.Errorf("writing the status of %s %s: %w", kind, name, err))
		}
	}
	for _, r := range report.Queues {
		if !storedEquality.DeepEqual(r.Queue.Status, r.Status) {
			queue := *r.Queue
			queue.Status = r.Status
			_, err := w.clients.Queues().UpdateStatus(ctx, &queue, metav1.UpdateOptions{})
			collect("Queue", queue.Name, err)
		}
	}
	for _, r := range report.Pools {
		if !storedEquality.DeepEqual(r.Pool.Status, r.Status) {
			pool := *r.Pool
			pool.Status = r.Status
			_, err := w.clients.GPUPools().UpdateStatus(ctx, &pool, metav1.UpdateOptions{})
			collect("GPUPool", pool.Name, err)
		}
	}
	return errors.Join(errs...)
}
