package controller

import (
	"context"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// syncTimeout keeps a request that hangs from holding a worker for good.
const syncTimeout = 2 * time.Minute

// workQueue takes keys from its creation on, and syncs them once it runs.
type workQueue[Key comparable] struct {
	priorityqueue.PriorityQueue[Key]
	name    string
	workers int
}

func newWorkQueue[Key comparable](name string, workers int) *workQueue[Key] {
	queue := priorityqueue.New(name, func(o *priorityqueue.Opts[Key]) {
		o.RateLimiter = workqueue.NewTypedItemExponentialFailureRateLimiter[Key](20*time.Millisecond, 15*time.Second)
	})
	return &workQueue[Key]{PriorityQueue: queue, name: name, workers: workers}
}

// newFairWorkQueue is newWorkQueue for requests that a namespace's webhooks can hold up.
func newFairWorkQueue[Key namespaced](name string, workers int) *workQueue[Key] {
	q := newWorkQueue[Key](name, workers)
	q.PriorityQueue = newFairQueue(q.PriorityQueue, workers)
	return q
}

// run calls sync for each key, and retries its errors with back-off. It returns once
// ctx has ended and so has every call.
func (q *workQueue[Key]) run(ctx context.Context, sync func(context.Context, Key) error) error {
	logger := klog.FromContext(ctx)
	c, err := controller.NewTypedUnmanaged(q.name, controller.TypedOptions[Key]{
		NewQueue: func(string, workqueue.TypedRateLimiter[Key]) workqueue.TypedRateLimitingInterface[Key] {
			return q.PriorityQueue
		},
		MaxConcurrentReconciles: q.workers,
		ReconciliationTimeout:   syncTimeout,
		RecoverPanic:            new(false),
		SkipNameValidation:      new(true),
		// controller-runtime would log every conflict as an error.
		Logger: logr.Discard(),
		Reconciler: reconcile.TypedFunc[Key](func(syncCtx context.Context, key Key) (reconcile.Result, error) {
			err := sync(klog.NewContext(syncCtx, logger), key)
			if err != nil && !apierrors.IsConflict(err) && ctx.Err() == nil {
				logger.Error(err, "A request failed and will be retried")
			}
			return reconcile.Result{}, err
		}),
	})
	if err != nil {
		return err
	}
	return c.Start(ctx)
}
