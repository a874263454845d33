// Package watch turns a list and a watch into calls of a handler.
package watch

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/gpugate/gpugate/internal/lean"
)

// Source is the part of a typed or dynamic client that a watch needs.
type Source[List runtime.Object] interface {
	List(ctx context.Context, options metav1.ListOptions) (List, error)
	Watch(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error)
}

// Options say what to watch and whom to tell.
type Options struct {
	// Example is an empty object of the watched type.
	Example runtime.Object
	// Labels and Fields are selectors.
	Labels, Fields string
	// Transform may shrink or replace an object before it is kept. It must take its own results.
	Transform cache.TransformFunc
	// Set and Delete are called one at a time, in order.
	Set, Delete func(obj any)
}

// Start watches until ctx ends. The function that it returns reports whether Set
// has returned for every object of the initial list. That is more than a shared
// informer's HasSynced promises, whose handlers may still have a backlog.
func Start[List runtime.Object](ctx context.Context, source Source[List], o Options) cache.InformerSynced {
	narrow := func(options metav1.ListOptions) metav1.ListOptions {
		options.LabelSelector, options.FieldSelector = o.Labels, o.Fields
		return options
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: lean.Lists(&cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				return source.List(ctx, narrow(options))
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
				return source.Watch(ctx, narrow(options))
			},
		}, o.Transform),
		ObjectType: o.Example,
		Transform:  o.Transform,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: o.Set,
			UpdateFunc: func(old, current any) {
				// After a gap in the watch, a replaced object looks like an update.
				before, _ := old.(metav1.Object)
				after, _ := current.(metav1.Object)
				if before != nil && after != nil && before.GetUID() != after.GetUID() {
					o.Delete(old)
				}
				o.Set(current)
			},
			DeleteFunc: func(obj any) {
				if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
					obj = tombstone.Obj
				}
				o.Delete(obj)
			},
		},
	})
	go informer.RunWithContext(ctx)
	return informer.HasSynced
}
