package explain

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// leftoverAge is more than any explain takes.
const leftoverAge = 4 * answerTimeout

var temporaryLabels = labels.Set{"app.kubernetes.io/managed-by": "gpugate-explain"}

// temporaries are the objects that are created for one question.
type temporaries struct {
	client   client.Client
	warnings io.Writer
	objects  []client.Object
}

// create names the object and creates it, unless the user could not delete it again.
func (t *temporaries) create(ctx context.Context, obj client.Object) error {
	obj.SetName(standInPrefix + rand.String(6))
	obj.SetLabels(labels.Merge(obj.GetLabels(), temporaryLabels))
	if err := t.client.Delete(ctx, obj, client.DryRunAll); client.IgnoreNotFound(err) != nil {
		return err
	}
	// Once sent, a request is seen through, so that it cannot arrive after the deletion.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerTimeout)
	defer cancel()
	err := t.client.Create(ctx, obj)
	// After any error but a refusal, the object may exist.
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); !ok || refusal.Status().Code >= 500 {
		t.objects = append(t.objects, obj)
	}
	return err
}

// addLeftovers adds what an explain that was killed has left in the stand-in's namespace, as far
// as that may be listed. Ages go by the stand-in's creation time, and so by the server's clock.
func (t *temporaries) addLeftovers(ctx context.Context, standIn *object) {
	for _, kind := range []schema.GroupVersionKind{resourcev1.SchemeGroupVersion.WithKind("ResourceClaimTemplate"), standIn.GroupVersionKind()} {
		var list metav1.PartialObjectMetadataList
		list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		if t.client.List(ctx, &list, client.InNamespace(standIn.GetNamespace()), client.MatchingLabels(temporaryLabels)) != nil {
			continue
		}
		for _, item := range list.Items {
			if strings.HasPrefix(item.Name, standInPrefix) && standIn.GetCreationTimestamp().Sub(item.CreationTimestamp.Time) > leftoverAge {
				item.SetGroupVersionKind(kind)
				t.objects = append(t.objects, &item)
			}
		}
	}
}

// deleteAll goes on after an interrupt.
func (t *temporaries) deleteAll(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerTimeout)
	defer cancel()
	for _, obj := range slices.Backward(t.objects) {
		if err := t.client.Delete(ctx, obj, client.PropagationPolicy(metav1.DeletePropagationBackground)); client.IgnoreNotFound(err) != nil {
			fmt.Fprintf(t.warnings, "Warning: %s is left in namespace %s, and never runs: %v\n", obj.GetName(), obj.GetNamespace(), err)
		}
	}
}
