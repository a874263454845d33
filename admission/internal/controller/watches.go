package controller

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	provisioningv1 "k8s.io/autoscaler/cluster-autoscaler/apis/provisioningrequest/autoscaling.x-k8s.io/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/admission/internal/watch"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/stored"
)

// taintRuleVersions are the versions that DeviceTaintRules have had. The fields
// that placement reads are the same in all.
var taintRuleVersions = []schema.GroupVersionResource{
	{Group: resourcev1.GroupName, Version: "v1", Resource: "devicetaintrules"},
	{Group: resourcev1.GroupName, Version: "v1beta2", Resource: "devicetaintrules"},
	{Group: resourcev1.GroupName, Version: "v1alpha3", Resource: "devicetaintrules"},
}

func (c *Controller) startWatches(ctx context.Context) ([]cache.InformerSynced, error) {
	core, dra := c.clients.Kube.CoreV1(), c.clients.Kube.ResourceV1()
	synced := []cache.InformerSynced{
		watch.Start(ctx, core.Nodes(), c.handlerFor(&corev1.Node{})),
		watch.Start(ctx, core.Pods(""), c.handlerFor(&corev1.Pod{})),
		watch.Start(ctx, core.Namespaces(), c.handlerFor(&corev1.Namespace{})),
		watch.Start(ctx, core.ResourceQuotas(""), c.handlerFor(&corev1.ResourceQuota{})),
		watch.Start(ctx, c.clients.Kube.PolicyV1().PodDisruptionBudgets(""), c.handlerFor(&policyv1.PodDisruptionBudget{})),
		watch.Start(ctx, core.PersistentVolumes(), c.handlerFor(&corev1.PersistentVolume{})),
		watch.Start(ctx, core.PersistentVolumeClaims(""), c.handlerFor(&corev1.PersistentVolumeClaim{})),
		watch.Start(ctx, c.clients.Kube.StorageV1().StorageClasses(), c.handlerFor(&storagev1.StorageClass{})),
		watch.Start(ctx, c.clients.Kube.AppsV1().DaemonSets(""), c.handlerFor(&appsv1.DaemonSet{})),
		watch.Start(ctx, c.clients.Kube.SchedulingV1().PriorityClasses(), c.handlerFor(&schedulingv1.PriorityClass{})),
		watch.Start(ctx, dra.ResourceSlices(), c.handlerFor(&resourcev1.ResourceSlice{})),
		watch.Start(ctx, dra.ResourceClaims(""), c.handlerFor(&resourcev1.ResourceClaim{})),
		watch.Start(ctx, dra.ResourceClaimTemplates(""), c.handlerFor(&resourcev1.ResourceClaimTemplate{})),
		watch.Start(ctx, dra.DeviceClasses(), c.handlerFor(&resourcev1.DeviceClass{})),
		watch.Start(ctx, c.clients.Queues(), c.reportingFaults(ctx, c.handlerFor(&v1alpha1.Queue{}))),
		watch.Start(ctx, c.clients.GPUPools(), c.reportingFaults(ctx, c.handlerFor(&v1alpha1.GPUPool{}))),
		watch.Start(ctx, c.clients.ReadinessRules(), c.reportingFaults(ctx, c.handlerFor(&v1alpha1.ReadinessRule{}))),
		watch.Start(ctx, c.clients.Tickets(""), c.reportingFaults(ctx, c.ticketHandler())),
		watch.Start(ctx, core.PodTemplates(c.options.Namespace), c.handlerFor(&corev1.PodTemplate{})),
	}
	// The autoscaler's events only improve a message, so nothing waits for them.
	watch.Start(ctx, core.Events(c.options.Namespace), c.eventHandler())

	jobsSynced := c.jobs.Watch(ctx,
		func(job *jobs.Job) { c.updates.add(func(e *engine.Engine) { e.SetJob(job) }) },
		func(uid types.UID) { c.updates.add(func(e *engine.Engine) { e.DeleteJob(uid) }) })
	discovery := c.clients.Kube.Discovery()
	rulesSynced, err := watch.WhileServed(ctx, discovery, taintRuleVersions, c.watchTaintRules)
	if err != nil {
		return nil, err
	}
	requests := []schema.GroupVersionResource{provisioningv1.SchemeGroupVersion.WithResource("provisioningrequests")}
	requestsSynced, err := watch.WhileServed(ctx, discovery, requests, c.watchRequests)
	if err != nil {
		return nil, err
	}
	autoscalersSynced, err := c.watchAutoscalers(ctx)
	if err != nil {
		return nil, err
	}
	kueueSynced, err := c.watchKueue(ctx)
	if err != nil {
		return nil, err
	}
	return append(synced, jobsSynced, rulesSynced, requestsSynced, autoscalersSynced, kueueSynced), nil
}

// handlerFor sends objects to the engine, and gpugate's own placeholders to their writer.
func (c *Controller) handlerFor(example runtime.Object) watch.Options {
	route := func(exists bool, apply func(*engine.Engine, runtime.Object)) func(any) {
		return func(obj any) {
			if object := obj.(metav1.Object); c.signalWriter.owns(object) {
				c.signalWriter.observe(object, exists)
			} else {
				c.updates.add(func(e *engine.Engine) { apply(e, obj.(runtime.Object)) })
			}
		}
	}
	return watch.Options{Example: example, Transform: strip, Set: route(true, (*engine.Engine).Set), Delete: route(false, (*engine.Engine).Delete)}
}

func strip(obj any) (any, error) {
	if object, ok := obj.(metav1.Object); ok {
		object.SetManagedFields(nil)
		placement.Strip(obj.(runtime.Object))
	}
	return obj, nil
}

func (c *Controller) ticketHandler() watch.Options {
	return watch.Options{
		Example:   &v1alpha1.Ticket{},
		Transform: strip,
		Set: func(obj any) {
			ticket := obj.(*v1alpha1.Ticket)
			// The next write replaces the whole Ticket, and so corrects it.
			stored.ClearFault(ticket)
			known := c.jobWriter.observe(ticket, true)
			if !known {
				c.updates.add(func(e *engine.Engine) { e.Set(ticket) })
			}
		},
		Delete: func(obj any) { c.jobWriter.observe(obj.(*v1alpha1.Ticket), false) },
	}
}

func (c *Controller) eventHandler() watch.Options {
	return watch.Options{
		Example:   &corev1.Event{},
		Fields:    "involvedObject.kind=Pod",
		Transform: strip,
		Set: func(obj any) {
			event := obj.(*corev1.Event)
			if answer, ok := scaleup.AnswerOfEvent(event); ok {
				c.updates.add(func(e *engine.Engine) { e.SetAnswer(scaleup.KeyOfName(event.InvolvedObject.Name), answer) })
			}
		},
		Delete: func(any) {},
	}
}

func (c *Controller) watchTaintRules(ctx context.Context, served schema.GroupVersionResource) cache.InformerSynced {
	options := c.handlerFor(&unstructured.Unstructured{})
	options.Transform = func(obj any) (any, error) {
		generic, ok := obj.(*unstructured.Unstructured)
		if !ok {
			return obj, nil
		}
		var rule resourcev1.DeviceTaintRule
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(generic.Object, &rule); err != nil {
			return nil, err
		}
		return strip(&rule)
	}
	return watch.Start(ctx, c.clients.Dynamic.Resource(served), options)
}

func (c *Controller) watchRequests(ctx context.Context, _ schema.GroupVersionResource) cache.InformerSynced {
	setServed := func(served bool) {
		c.signalWriter.requestsServed.Store(served)
		c.updates.add(func(e *engine.Engine) { e.SetCanRequest(served) })
	}
	setServed(true)
	context.AfterFunc(ctx, func() { setServed(false) })

	return watch.Start(ctx, c.clients.ProvisioningRequests(c.options.Namespace), watch.Options{
		Example: &provisioningv1.ProvisioningRequest{},
		Labels:  scaleup.LabelSignal,
		Set: func(obj any) {
			request := obj.(*provisioningv1.ProvisioningRequest)
			key := request.Labels[scaleup.LabelSignal]
			if answer, ok := scaleup.AnswerOfRequest(request); ok {
				c.updates.add(func(e *engine.Engine) { e.SetAnswer(key, answer) })
			}
			c.signalWriter.enqueue(key)
		},
		Delete: func(obj any) { c.signalWriter.observe(obj.(metav1.Object), false) },
	})
}
