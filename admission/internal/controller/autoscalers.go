package controller

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/gpugate/gpugate/admission/internal/watch"
	"github.com/gpugate/gpugate/internal/autoscalers"
)

// autoscalersPatience is how long admission waits for the autoscalers' objects. It can do
// without them, as it must where its role does not cover them.
const autoscalersPatience = 10 * time.Second

// watchAutoscalers follows Karpenter's NodePools and Cluster Autoscaler's status.
func (c *Controller) watchAutoscalers(ctx context.Context) (cache.InformerSynced, error) {
	status := c.handlerFor(&corev1.ConfigMap{})
	status.Fields = "metadata.name=" + autoscalers.StatusKey.Name
	statusSynced := watch.Start(ctx, c.clients.Kube.CoreV1().ConfigMaps(autoscalers.StatusKey.Namespace), status)

	nodePoolsSynced, err := watch.WhileServed(ctx, c.clients.Kube.Discovery(), []schema.GroupVersionResource{autoscalers.NodePoolResource},
		func(ctx context.Context, served schema.GroupVersionResource) cache.InformerSynced {
			return watch.Start(ctx, c.clients.Dynamic.Resource(served), c.handlerFor(&unstructured.Unstructured{}))
		})
	deadline := time.Now().Add(autoscalersPatience)
	return func() bool { return statusSynced() && nodePoolsSynced() || time.Now().After(deadline) }, err
}
