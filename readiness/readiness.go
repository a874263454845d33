// Package readiness is the controller for ReadinessRules: node conditions in,
// taints out.
package readiness

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Setup adds the controller to a manager whose scheme has the built-in types and
// those of v1alpha1. The controller keeps a trimmed cache of its own and does not
// touch the manager's.
func Setup(mgr manager.Manager) error {
	cache, err := newCache(mgr)
	if err != nil {
		return fmt.Errorf("creating the readiness cache: %w", err)
	}
	controller := builder.ControllerManagedBy(mgr).Named("readiness")
	for _, kind := range []client.Object{&v1alpha1.ReadinessRule{}, &corev1.Node{}, &resourcev1.ResourceSlice{}} {
		controller = controller.WatchesRawSource(source.Kind[client.Object](cache, kind, schedulePass))
	}
	r := &reconciler{
		cache:      cache,
		client:     mgr.GetClient(),
		recorder:   mgr.GetEventRecorder("gpugate.dev/readiness"),
		taintRules: &taintRuleWatch{cache: cache, mapper: mgr.GetRESTMapper()},
		backoff:    flowcontrol.NewBackOff(firstBackoff, time.Minute),
	}
	r.taintRules.controller, err = controller.Build(r)
	return err
}

// Every change asks for the same request, a pass over the whole cluster. The
// delays fold a burst of changes, or a fleet's heartbeats, into one pass.
const (
	promptly  = 50 * time.Millisecond
	leisurely = time.Second
)

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

var schedulePass = handler.Funcs{
	CreateFunc: func(_ context.Context, _ event.CreateEvent, q queue) { q.AddAfter(reconcile.Request{}, promptly) },
	DeleteFunc: func(_ context.Context, _ event.DeleteEvent, q queue) { q.AddAfter(reconcile.Request{}, promptly) },
	UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) {
		delay := promptly
		if before, ok := e.ObjectOld.(*corev1.Node); ok && !isUrgent(before, e.ObjectNew.(*corev1.Node)) {
			delay = leisurely
		}
		q.AddAfter(reconcile.Request{}, delay)
	},
}

// isUrgent reports whether a change to a node is one that jobs are likely to wait on.
func isUrgent(before, after *corev1.Node) bool {
	return len(before.Spec.Taints) != len(after.Spec.Taints) ||
		!maps.Equal(before.Annotations, after.Annotations) ||
		len(before.Status.Allocatable) != len(after.Status.Allocatable) ||
		!slices.EqualFunc(before.Status.Conditions, after.Status.Conditions, func(a, b corev1.NodeCondition) bool {
			return a.Type == b.Type && a.Status == b.Status
		})
}
