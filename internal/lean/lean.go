// Package lean keeps the caches of a large cluster small.
package lean

import (
	"context"
	"unique"

	"k8s.io/apimachinery/pkg/api/meta"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// Labels returns a copy of the labels that shares its strings with those of other objects.
func Labels(labels map[string]string) map[string]string {
	if len(labels) == 0 {
		return labels
	}
	result := make(map[string]string, len(labels))
	for key, value := range labels {
		result[unique.Make(key).Value()] = unique.Make(value).Value()
	}
	return result
}

// Lists returns a source for an informer that lists in pages, and transforms each page as it
// comes. Where the API server streams no lists, as on Kubernetes 1.34, an informer would hold
// every object whole before it transforms the first. transform may be nil, and must take its own results.
func Lists(source cache.ListerWatcherWithContext, transform cache.TransformFunc) cache.ListerWatcher {
	return &cache.ListWatch{
		WatchFuncWithContext: source.WatchWithContext,
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// "0" allows an answer that ignores the limit, and a stale one, which could miss the last leader's writes.
			if options.ResourceVersion == "0" {
				options.ResourceVersion = ""
			}
			page, err := source.ListWithContext(ctx, options)
			if err != nil || transform == nil {
				return page, err
			}
			return transformPage(page, transform)
		},
	}
}

func transformPage(page runtime.Object, transform cache.TransformFunc) (runtime.Object, error) {
	position, err := meta.ListAccessor(page)
	if err != nil {
		return nil, err
	}
	list := &metainternalversion.List{ListMeta: metav1.ListMeta{ResourceVersion: position.GetResourceVersion(), Continue: position.GetContinue()}}
	err = meta.EachListItemWithAlloc(page, func(item runtime.Object) error {
		transformed, err := transform(item)
		if object, ok := transformed.(runtime.Object); ok {
			item = object
		}
		list.Items = append(list.Items, item)
		return err
	})
	return list, err
}
