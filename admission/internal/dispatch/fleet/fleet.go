// Package fleet connects a manager to its WorkerClusters and carries out Orders on
// them. Each worker has goroutines and a queue of its own, so none waits for another.
package fleet

import (
	"context"
	"maps"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/gpugate/gpugate/admission/internal/clients"
	"github.com/gpugate/gpugate/admission/internal/config"
	"github.com/gpugate/gpugate/admission/internal/dispatch"
	"github.com/gpugate/gpugate/admission/internal/watch"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

const (
	fieldManager = "gpugate"
	// jobsAtOnce is how many jobs are worked on side by side in one cluster.
	jobsAtOnce = 8
	// jobTimeout bounds the requests for one job.
	jobTimeout = time.Minute
	// firstRetry and lastRetry bound the wait before a job is tried again.
	firstRetry, lastRetry = 50 * time.Millisecond, 15 * time.Second
)

// Listener hears from the workers. It is called from many goroutines, and must not block.
type Listener interface {
	SetWorker(name string, worker dispatch.Worker)
	// SetWorkersListed follows SetWorker for each WorkerCluster that was there at the start.
	SetWorkersListed()
	DeleteWorker(name string)
	SetCopy(job types.UID, worker string, c dispatch.Copy)
}

// Fleet is a manager's workers.
type Fleet struct {
	home      *clients.Set
	namespace string
	config    config.Dispatch
	listener  Listener
	// statuses has the jobs whose own status may be out of date.
	statuses workqueue.TypedRateLimitingInterface[types.UID]

	mu     sync.Mutex
	orders map[types.UID]*dispatch.Order
	// byKey may have two jobs of one name, while the copy of a deleted one stops.
	byKey    map[dispatch.Key]map[types.UID]*dispatch.Order
	sessions map[string]*session
	// copied has the status of each job's chosen copy.
	copied map[types.UID]dispatch.Status
}

// New returns a fleet that finds its Secrets in the namespace.
func New(home *clients.Set, namespace string, config config.Dispatch, listener Listener) *Fleet {
	return &Fleet{
		home: home, namespace: namespace, config: config, listener: listener,
		statuses: newQueue[types.UID](),
		orders:   map[types.UID]*dispatch.Order{},
		byKey:    map[dispatch.Key]map[types.UID]*dispatch.Order{},
		sessions: map[string]*session{},
		copied:   map[types.UID]dispatch.Status{},
	}
}

// Submit takes the orders that changed. Nil withdraws one.
func (f *Fleet) Submit(orders map[types.UID]*dispatch.Order) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for uid, order := range orders {
		before := f.orders[uid]
		if before != nil {
			delete(f.orders, uid)
			if delete(f.byKey[before.Key], uid); len(f.byKey[before.Key]) == 0 {
				delete(f.byKey, before.Key)
			}
			if order == nil || order.Choice != before.Choice || order.Stop {
				delete(f.copied, uid)
			}
		}
		if order != nil {
			if f.byKey[order.Key] == nil {
				f.byKey[order.Key] = map[types.UID]*dispatch.Order{}
			}
			f.orders[uid], f.byKey[order.Key][uid] = order, order
			f.statuses.Add(uid)
		}
		for name, s := range f.sessions {
			for _, o := range []*dispatch.Order{before, order} {
				if o.Concerns(name) {
					s.queue.Add(o.Key)
				}
			}
		}
	}
}

func (f *Fleet) ordersFor(key dispatch.Key) map[types.UID]*dispatch.Order {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.byKey[key])
}

// Run runs until ctx ends. Submit the orders of all jobs first: a copy that has
// none is removed.
func (f *Fleet) Run(ctx context.Context) {
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithName("dispatch"))
	links := &links{fleet: f, running: map[string]*link{}}
	defer links.wait()

	resource := []schema.GroupVersionResource{v1alpha1.GroupVersion.WithResource("workerclusters")}
	start := func(ctx context.Context, _ schema.GroupVersionResource) cache.InformerSynced {
		return watch.Start(ctx, f.home.WorkerClusters(), watch.Options{
			Example: &v1alpha1.WorkerCluster{},
			Set:     func(obj any) { links.set(ctx, obj.(*v1alpha1.WorkerCluster)) },
			Delete:  func(obj any) { links.delete(obj.(metav1.Object).GetName()) },
		})
	}
	var synced cache.InformerSynced
	retry(ctx, "Cannot tell whether WorkerClusters are served", func() (err error) {
		synced, err = watch.WhileServed(ctx, f.home.Kube.Discovery(), resource, start)
		return err
	})
	go func() {
		// A list that is forbidden never comes, and jobs must not keep their workers for that.
		patience, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		if synced != nil {
			cache.WaitForCacheSync(patience.Done(), synced)
			f.listener.SetWorkersListed()
		}
	}()
	work(ctx, "gpugate-dispatch-status", f.statuses, f.writeStatus)
}

// retry calls try until it succeeds or ctx ends.
func retry(ctx context.Context, complaint string, try func() error) {
	_ = wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		err := try()
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, complaint)
		}
		return err == nil, nil
	})
}

func newQueue[Key comparable]() workqueue.TypedRateLimitingInterface[Key] {
	return workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[Key](firstRetry, lastRetry))
}

// work syncs each key of the queue, and again after an error, until ctx ends.
func work[Key comparable](ctx context.Context, name string, queue workqueue.TypedRateLimitingInterface[Key], do func(context.Context, Key) error) {
	logger := klog.FromContext(ctx)
	// Only a missing name or reconciler, or a second start, would be an error.
	workers, err := controller.NewTypedUnmanaged(name, controller.TypedOptions[Key]{
		NewQueue: func(string, workqueue.TypedRateLimiter[Key]) workqueue.TypedRateLimitingInterface[Key] { return queue },
		Reconciler: reconcile.TypedFunc[Key](func(jobCtx context.Context, key Key) (reconcile.Result, error) {
			if ctx.Err() != nil {
				return reconcile.Result{}, nil
			}
			err := do(jobCtx, key)
			if apierrors.IsConflict(err) || ctx.Err() != nil {
				return reconcile.Result{RequeueAfter: firstRetry}, nil
			}
			return reconcile.Result{}, err
		}),
		LogConstructor: func(key *Key) klog.Logger {
			if key == nil {
				return logger.V(4)
			}
			return logger.WithValues("job", *key)
		},
		MaxConcurrentReconciles: jobsAtOnce,
		ReconciliationTimeout:   jobTimeout,
		RecoverPanic:            new(false),
		// Every session has a controller of the same name.
		SkipNameValidation: new(true),
	})
	utilruntime.Must(err)
	utilruntime.Must(workers.Start(ctx))
}
