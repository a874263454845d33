package controller

import (
	"context"
	"fmt"
	"time"

	"github.com/gpugate/gpugate/admission/internal/clients"
	"github.com/gpugate/gpugate/admission/internal/dryrun"
	"github.com/gpugate/gpugate/admission/internal/engine"
)

const (
	dryRunWorkers = 64
	// dryRunRetryPeriod is how long a dry run is repeated while the API server gives no answer.
	dryRunRetryPeriod = 2 * time.Minute
)

// dryRunner answers the engine's requests for dry runs.
type dryRunner struct {
	clients *clients.Set
	updates *updateQueue
	queue   *workQueue[*dryRunRequest]
}

type dryRunRequest struct {
	engine.DryRun
	// firstTry is zero until a worker has taken the request.
	firstTry time.Time
}

func (r *dryRunRequest) namespace() string { return r.Namespace }

func newDryRunner(set *clients.Set, updates *updateQueue) *dryRunner {
	return &dryRunner{clients: set, updates: updates, queue: newFairWorkQueue[*dryRunRequest]("gpugate-dry-runs", dryRunWorkers)}
}

func (d *dryRunner) run(ctx context.Context) error { return d.queue.run(ctx, d.sync) }

func (d *dryRunner) submit(requests []engine.DryRun) {
	for _, request := range requests {
		d.queue.Add(&dryRunRequest{DryRun: request})
	}
}

func (d *dryRunner) sync(ctx context.Context, request *dryRunRequest) error {
	if request.firstTry.IsZero() {
		request.firstTry = time.Now()
	}
	pod, err := dryrun.Pod(ctx, d.clients.Kube, request.Namespace, request.Template)
	// An outage would pass for a refusal, and end the job's scale-up.
	if dryrun.IsOutage(err) && time.Since(request.firstTry) < dryRunRetryPeriod {
		return fmt.Errorf("dry run of a pod in namespace %s: %w", request.Namespace, err)
	}
	d.updates.add(func(e *engine.Engine) { e.SetRealPod(request.Key, pod, err, time.Now()) })
	return nil
}
