package controller

import (
	"context"
	"fmt"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/kueue"
	"github.com/gpugate/gpugate/admission/internal/kueueclient"
	"github.com/gpugate/gpugate/admission/internal/watch"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

const outsiderWorkers = 32

// watchKueue watches Kueue's objects whenever its API is there.
func (c *Controller) watchKueue(ctx context.Context) (cache.InformerSynced, error) {
	if !c.options.Config.Kueue.Enabled {
		return func() bool { return true }, nil
	}
	workloads := []schema.GroupVersionResource{kueue.GroupVersion.WithResource("workloads")}
	return watch.WhileServed(ctx, c.clients.Kube.Discovery(), workloads, func(ctx context.Context, _ schema.GroupVersionResource) cache.InformerSynced {
		// A watch that was stopped may still have updates on their way.
		add := func(update func(*engine.Engine)) {
			c.updates.add(func(e *engine.Engine) {
				if ctx.Err() == nil {
					update(e)
				}
			})
		}
		observe := func(exists bool) func(any) {
			return func(obj any) { add(func(e *engine.Engine) { e.ObserveKueue(obj.(metav1.Object), exists) }) }
		}
		var synced []cache.InformerSynced
		for _, resource := range kueue.Resources {
			synced = append(synced, watch.Start(ctx, c.clients.Dynamic.Resource(kueue.GroupVersion.WithResource(resource)), watch.Options{
				Example: &unstructured.Unstructured{}, Transform: readKueue, Set: observe(true), Delete: observe(false),
			}))
		}

		var complete atomic.Bool
		go func() {
			if cache.WaitForCacheSync(ctx.Done(), synced...) {
				add((*engine.Engine).SetKueueComplete)
			}
			complete.Store(true)
			<-ctx.Done()
			c.updates.add((*engine.Engine).ForgetKueue)
		}()
		return complete.Load
	})
}

func readKueue(obj any) (any, error) {
	if generic, ok := obj.(*unstructured.Unstructured); ok {
		return kueue.Read(generic)
	}
	return obj, nil
}

// workloadWriter writes to Kueue's Workloads.
type workloadWriter struct {
	client *kueueclient.Client
	// outsiders are to be released, and have no intent as they are in no Queue.
	outsiders *workQueue[outsider]
}

type outsider struct {
	Namespace string
	Ref       v1alpha1.JobReference
}

func (o outsider) namespace() string { return o.Namespace }

func newWorkloadWriter(client *kueueclient.Client) *workloadWriter {
	return &workloadWriter{client: client, outsiders: newFairWorkQueue[outsider]("gpugate-workloads", outsiderWorkers)}
}

func (w *workloadWriter) submit(outsiders []*jobs.Job) {
	for _, job := range outsiders {
		w.outsiders.Add(outsider{job.Namespace, job.Ref})
	}
}

func (w *workloadWriter) run(ctx context.Context) error {
	return w.outsiders.run(ctx, func(ctx context.Context, o outsider) error {
		if err := w.client.Release(ctx, &jobs.Job{Namespace: o.Namespace, Ref: o.Ref}); err != nil {
			return fmt.Errorf("releasing Workload %s/%s: %w", o.Namespace, o.Ref.Name, err)
		}
		return nil
	})
}

// step carries out Resume or Suspend, the only steps that a Workload gets.
func (w *workloadWriter) step(ctx context.Context, step engine.Step, job *jobs.Job) error {
	if step == engine.Resume {
		return w.client.Release(ctx, job)
	}
	return w.client.Deactivate(ctx, job)
}
