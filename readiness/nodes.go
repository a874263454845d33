package readiness

import (
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/readiness/internal/decide"
)

// writeFailed is the event on a node that the API server will not let us
// change, as when a cloud's webhook guards the taints of a node pool.
const writeFailed decide.Reason = "WriteFailed"

func (r *reconciler) changeNodes(ctx context.Context, changes []decide.Change) {
	var keys []string
	for _, change := range changes {
		keys = append(keys, "node/"+change.Node.Name)
	}
	results := make([]*corev1.Node, len(changes))
	errs := r.writeEach(ctx, keys, func(ctx context.Context, i int) (err error) {
		results[i], err = r.changeNode(ctx, changes[i])
		return err
	})
	for i, change := range changes {
		if errs[i] == nil {
			r.written[change.Node.Name] = results[i]
		} else if isRefusal(errs[i]) && r.backoff.Get(keys[i]) == firstBackoff {
			r.noteFailure(ctx, change.Node, "changing the node's taints", errs[i])
		}
	}
}

// changeNode makes one write. A patch replaces the whole list of taints, so it
// must fail if the node has changed: another controller's taint would be lost.
func (r *reconciler) changeNode(ctx context.Context, change decide.Change) (*corev1.Node, error) {
	annotations := map[string]*string{}
	for key, value := range change.Annotations {
		annotations[key] = nil // Null removes the annotation.
		if value != "" {
			annotations[key] = &value
		}
	}
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{
			"resourceVersion": change.Node.ResourceVersion,
			"annotations":     annotations,
		},
		"spec": map[string]any{"taints": change.Taints},
	})
	if err != nil {
		return nil, err
	}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: change.Node.Name}}
	if err := r.client.Patch(ctx, node, client.RawPatch(types.MergePatchType, patch)); err != nil {
		return nil, err
	}
	for _, event := range change.Events {
		r.record(ctx, event)
		countAction(event)
	}
	return trimNode(node), nil
}

func (r *reconciler) deleteNode(ctx context.Context, deletion decide.Event) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()

	// The node may have become ready this very moment.
	node := deletion.Node
	err := r.client.Delete(ctx, node, client.Preconditions{UID: &node.UID, ResourceVersion: &node.ResourceVersion})
	if isOutdated(err) {
		r.wakeBy(time.Now().Add(retryConflict))
		return
	}
	// A request that failed may still have deleted the node, so it takes its turn too.
	r.nextDeletion = time.Now().Add(deletionInterval)
	r.wakeBy(r.nextDeletion)
	if err != nil {
		writeErrors.Inc()
		r.noteFailure(ctx, node, "deleting the stuck node", err)
		return
	}
	r.record(ctx, deletion)
	countAction(deletion)
}

func (r *reconciler) noteFailure(ctx context.Context, node *corev1.Node, action string, err error) {
	r.record(ctx, decide.Event{Node: node, Reason: writeFailed, Message: action + ": " + err.Error()})
}
