package autoscalers

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// List returns the objects that Update takes, of whichever autoscalers are installed.
// Beside an error, it returns those that it could read.
func List(ctx context.Context, reader client.Reader) ([]runtime.Object, error) {
	var nodePools unstructured.UnstructuredList
	nodePools.SetGroupVersionKind(NodePoolKind.GroupVersion().WithKind("NodePoolList"))
	listErr := reader.List(ctx, &nodePools)
	if meta.IsNoMatchError(listErr) {
		listErr = nil
	}
	var objects []runtime.Object
	for i := range nodePools.Items {
		objects = append(objects, &nodePools.Items[i])
	}
	var status corev1.ConfigMap
	if err := reader.Get(ctx, StatusKey, &status); err != nil {
		return objects, cmp.Or(listErr, client.IgnoreNotFound(err))
	}
	return append(objects, &status), listErr
}

// Read updates the state from a cluster.
func (s *State) Read(ctx context.Context, reader client.Reader) error {
	objects, err := List(ctx, reader)
	for _, object := range objects {
		s.Update(object, true)
	}
	return err
}
