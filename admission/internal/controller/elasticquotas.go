package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/admission/internal/clients"
	"github.com/gpugate/gpugate/admission/internal/elasticquota"
	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/watch"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// elasticQuotaSyncer keeps a Queue for each ElasticQuota.
type elasticQuotaSyncer struct {
	clients    *clients.Set
	namespaces []string
	// reported are the current problems, so that each is one event.
	reported sets.Set[string]

	mu      sync.Mutex
	sources map[types.UID]*elasticquota.ElasticQuota
	queues  map[string]*v1alpha1.Queue
}

// syncElasticQuotas keeps a Queue for each ElasticQuota while their CRD is installed.
// Nothing waits for it: a job whose Queue is not there yet says so.
func (c *Controller) syncElasticQuotas(ctx context.Context) error {
	namespaces := c.options.Config.ElasticQuota.Namespaces
	if len(namespaces) == 0 {
		return nil
	}
	_, err := watch.WhileServed(ctx, c.clients.Kube.Discovery(), []schema.GroupVersionResource{elasticquota.Resource},
		func(ctx context.Context, _ schema.GroupVersionResource) cache.InformerSynced {
			s := &elasticQuotaSyncer{clients: c.clients, namespaces: namespaces, sources: map[types.UID]*elasticquota.ElasticQuota{}, queues: map[string]*v1alpha1.Queue{}}
			go func() {
				if err := s.run(ctx); err != nil {
					klog.FromContext(ctx).Error(err, "Cannot sync ElasticQuotas")
				}
			}()
			return nil
		})
	return err
}

func (s *elasticQuotaSyncer) run(ctx context.Context) error {
	queue := newWorkQueue[struct{}]("gpugate-elasticquotas", 1)
	locked := func(change func(obj any)) func(any) {
		return func(obj any) {
			s.mu.Lock()
			defer s.mu.Unlock()
			change(obj)
			queue.Add(struct{}{})
		}
	}
	synced := []cache.InformerSynced{watch.Start(ctx, s.clients.Queues(), watch.Options{
		Example: &v1alpha1.Queue{},
		Set:     locked(func(obj any) { s.queues[obj.(*v1alpha1.Queue).Name] = obj.(*v1alpha1.Queue) }),
		Delete:  locked(func(obj any) { delete(s.queues, obj.(*v1alpha1.Queue).Name) }),
	})}
	for _, namespace := range s.namespaces {
		synced = append(synced, watch.Start(ctx, s.clients.Dynamic.Resource(elasticquota.Resource).Namespace(namespace), watch.Options{
			Example: &unstructured.Unstructured{},
			Set: locked(func(obj any) {
				generic := obj.(*unstructured.Unstructured)
				source, err := elasticquota.Read(generic)
				if err != nil {
					klog.FromContext(ctx).Error(err, "Cannot read an ElasticQuota", "elasticQuota", klog.KObj(generic))
					return
				}
				s.sources[source.UID] = source
			}),
			Delete: locked(func(obj any) { delete(s.sources, obj.(metav1.Object).GetUID()) }),
		}))
	}
	// A Queue is deleted for want of its ElasticQuota, so all of those must be known.
	if !cache.WaitForCacheSync(ctx.Done(), synced...) {
		queue.ShutDown()
		return nil
	}
	return queue.run(ctx, s.write)
}

func (s *elasticQuotaSyncer) write(ctx context.Context, _ struct{}) error {
	s.mu.Lock()
	plan := elasticquota.Follow(s.namespaces, slices.Collect(maps.Values(s.sources)), s.queues)
	s.mu.Unlock()

	var errs []error
	for _, write := range plan.Write {
		var err error
		if write.Queue.ResourceVersion == "" {
			_, err = s.clients.Queues().Create(ctx, write.Queue, metav1.CreateOptions{})
		} else {
			_, err = s.clients.Queues().Update(ctx, write.Queue, metav1.UpdateOptions{})
		}
		switch {
		case apierrors.IsInvalid(err):
			plan.Problems = append(plan.Problems, elasticquota.Problem{Source: write.Source, Reason: v1alpha1.ReasonInvalid, Message: err.Error()})
		case err != nil && !apierrors.IsAlreadyExists(err) && !apierrors.IsConflict(err):
			errs = append(errs, fmt.Errorf("writing Queue %s: %w", write.Queue.Name, err))
		}
	}
	for _, queue := range plan.Delete {
		errs = append(errs, client.IgnoreNotFound(s.clients.Queues().Delete(ctx, queue.Name, *metav1.NewPreconditionDeleteOptions(string(queue.UID)))))
	}

	current := sets.New[string]()
	for _, problem := range plan.Problems {
		source := problem.Source
		key := string(source.UID) + problem.Message
		current.Insert(key)
		if !s.reported.Has(key) {
			about := corev1.ObjectReference{
				APIVersion: elasticquota.Resource.GroupVersion().String(), Kind: "ElasticQuota", Namespace: source.Namespace, Name: source.Name, UID: source.UID,
			}
			sendEvent(ctx, s.clients, about, engine.Event{Type: corev1.EventTypeWarning, Reason: problem.Reason, Message: problem.Message, At: time.Now()})
		}
	}
	s.reported = current
	return errors.Join(errs...)
}
