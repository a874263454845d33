package controller

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/watch"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/stored"
)

// reportingFaults makes a watch of one of gpugate's kinds name each object that had
// to be salvaged, in the log and in an event, once for each fault.
func (c *Controller) reportingFaults(ctx context.Context, options watch.Options) watch.Options {
	reported := map[types.UID]string{}
	set, remove := options.Set, options.Delete
	options.Set = func(obj any) {
		object := obj.(metav1.Object)
		switch fault := stored.Fault(object); fault {
		case "":
			delete(reported, object.GetUID())
		case reported[object.GetUID()]:
		default:
			reported[object.GetUID()] = fault
			c.reportFault(ctx, object, fault)
		}
		set(obj)
	}
	options.Delete = func(obj any) {
		delete(reported, obj.(metav1.Object).GetUID())
		remove(obj)
	}
	return options
}

func (c *Controller) reportFault(ctx context.Context, object metav1.Object, fault string) {
	about := corev1.ObjectReference{
		APIVersion: v1alpha1.GroupVersion.String(), Kind: stored.KindOf(object), Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(),
	}
	klog.FromContext(ctx).Error(errors.New(fault), "A stored object has a value that cannot be used", "kind", about.Kind, "object", klog.KObj(object))
	go sendEvent(ctx, c.clients, about, engine.Event{Type: corev1.EventTypeWarning, Reason: v1alpha1.ReasonInvalid, Message: fault, At: time.Now()})
}
