package controller

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/gpugate/gpugate/admission/internal/clients"
	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/names"
)

// sendEvent creates an event at once. client-go's recorder would drop those of a
// large backlog, and the callers see to it that none is repeated.
func sendEvent(ctx context.Context, set *clients.Set, about corev1.ObjectReference, event engine.Event) {
	at := metav1.NewTime(event.At)
	_, err := set.Kube.CoreV1().Events(cmp.Or(about.Namespace, metav1.NamespaceDefault)).Create(ctx, &corev1.Event{
		// kubectl lists events of one second by name, so names rise with time.
		ObjectMeta:     metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x", names.WithHash(about.Name, about.UID), time.Now().UnixNano())},
		InvolvedObject: about,
		Type:           event.Type,
		Reason:         event.Reason,
		Message:        event.Message,
		Source:         corev1.EventSource{Component: "gpugate"},
		FirstTimestamp: at,
		LastTimestamp:  at,
		Count:          1,
	}, metav1.CreateOptions{})
	if err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).V(2).Info("Dropped an event", "object", klog.KRef(about.Namespace, about.Name), "reason", event.Reason, "err", err)
	}
}
