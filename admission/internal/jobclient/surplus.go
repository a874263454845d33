package jobclient

import (
	"context"
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// DeleteSurplus deletes pods of a batch Job as its controller does when parallelism falls. It
// counts no pod that lacks its finalizer, so none of them is a failure.
func (c *Client) DeleteSurplus(ctx context.Context, pods []*corev1.Pod) error {
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			continue
		}
		api := c.core.Pods(pod.Namespace)
		untrack := fmt.Appendf(nil, `{"metadata":{"uid":%q,"$deleteFromPrimitiveList/finalizers":[%q]}}`, pod.UID, batchv1.JobTrackingFinalizer)
		_, err := api.Patch(ctx, pod.Name, types.StrategicMergePatchType, untrack, metav1.PatchOptions{})
		if err == nil {
			err = api.Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID)))
		}
		if client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("deleting surplus pod %s/%s: %w", pod.Namespace, pod.Name, err)
		}
	}
	return nil
}
