package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	provisioningv1 "k8s.io/autoscaler/cluster-autoscaler/apis/provisioningrequest/autoscaling.x-k8s.io/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"k8s.io/utils/keymutex"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/admission/internal/clients"
	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
)

const (
	signalWorkers      = 4
	placeholdersAtOnce = 8
)

// unschedulable makes a gated pod count for autoscalers, which skip those that are merely gated.
var unschedulable = []byte(`{"status":{"conditions":[{"type":"PodScheduled","status":"False","reason":"Unschedulable",` +
	`"message":"gpugate placeholder: it asks the autoscaler for a node, and never runs"}]}}`)

// signalWriter keeps the objects of each signal as the engine wants them. It reads
// from the API server and not from a cache, since one placeholder too many is a node.
type signalWriter struct {
	clients        *clients.Set
	namespace      string
	updates        *updateQueue
	queue          *workQueue[string]
	keys           keymutex.KeyMutex
	requestsServed atomic.Bool

	mu     sync.Mutex
	wanted map[string]*scaleup.Signal
	// dirty are the keys that may have objects which are no longer wanted.
	dirty sets.Set[string]
}

func newSignalWriter(set *clients.Set, namespace string, updates *updateQueue) *signalWriter {
	return &signalWriter{
		clients: set, namespace: namespace, updates: updates,
		queue: newWorkQueue[string]("gpugate-signals", signalWorkers), keys: keymutex.NewHashed(256),
		wanted: map[string]*scaleup.Signal{}, dirty: sets.New[string](),
	}
}

func (w *signalWriter) run(ctx context.Context) error {
	return w.queue.run(ctx, func(ctx context.Context, key string) error {
		err := w.write(ctx, key, true)
		if cause, known := refusalIn(err); known {
			w.updates.add(func(e *engine.Engine) { e.SetUnsent(key, cause) })
		}
		return err
	})
}

// refusalIn returns the API server's words if it refused a write, and none if it took it.
// An error that a retry is likely to get over tells neither.
func refusalIn(err error) (cause string, known bool) {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered {
		return "", err == nil
	}
	// A pod that is not found was deleted before it could be marked.
	podIsGone := apierrors.IsNotFound(err) && status.ErrStatus.Details != nil && status.ErrStatus.Details.Kind == "pods"
	passes := podIsGone || apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) || apierrors.IsTooManyRequests(err) ||
		apierrors.IsTimeout(err) || apierrors.IsServerTimeout(err) || apierrors.IsServiceUnavailable(err)
	return status.Error(), !passes
}

func (w *signalWriter) submit(changes map[string]*scaleup.Signal) {
	for key, signal := range changes {
		w.mu.Lock()
		if signal == nil {
			delete(w.wanted, key)
		} else {
			w.wanted[key] = signal
		}
		w.mu.Unlock()
		w.enqueue(key)
	}
}

func (w *signalWriter) enqueue(key string) {
	w.markDirty(key)
	w.queue.Add(key)
}

func (w *signalWriter) markDirty(key string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.dirty.Insert(key)
}

// owns reports whether the object is part of a signal.
func (w *signalWriter) owns(obj metav1.Object) bool {
	return obj.GetNamespace() == w.namespace && obj.GetLabels()[scaleup.LabelSignal] != ""
}

// observe syncs the signal of an object that went missing or is no longer wanted.
func (w *signalWriter) observe(obj metav1.Object, exists bool) {
	key := obj.GetLabels()[scaleup.LabelSignal]
	w.mu.Lock()
	wanted := w.wanted[key] != nil
	w.mu.Unlock()
	if exists != wanted {
		w.enqueue(key)
	}
}

// withdraw returns once the signal has no objects beyond those that are wanted.
func (w *signalWriter) withdraw(ctx context.Context, key string) error {
	return w.write(ctx, key, false)
}

// withdrawOrphans makes one try to withdraw every dirty signal.
func (w *signalWriter) withdrawOrphans(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	w.mu.Lock()
	keys := w.dirty.UnsortedList()
	w.mu.Unlock()
	workqueue.ParallelizeUntil(ctx, signalWorkers, len(keys), func(i int) {
		if err := w.withdraw(ctx, keys[i]); err != nil {
			klog.FromContext(ctx).Error(err, "Cannot remove orphaned placeholders yet")
		}
	})
}

func (w *signalWriter) write(ctx context.Context, key string, create bool) error {
	w.keys.LockKey(key)
	defer func() { _ = w.keys.UnlockKey(key) }()

	w.mu.Lock()
	signal, dirty := w.wanted[key], w.dirty.Has(key)
	w.dirty.Delete(key)
	w.mu.Unlock()
	if !dirty && (!create || signal == nil) {
		return nil
	}

	missing, err := w.deleteSurplus(ctx, key, signal)
	if err != nil {
		// The caller retries, with back-off.
		w.markDirty(key)
		return fmt.Errorf("removing the placeholders of %s: %w", key, err)
	}
	// New objects come only after the old are gone: old and new together would buy twice.
	if create {
		for _, step := range missing {
			if err := step(ctx); err != nil {
				return fmt.Errorf("creating the placeholders of %s: %w", key, err)
			}
		}
	}
	return nil
}

// deleteSurplus returns the steps that create what is missing, in the order in
// which objects refer to each other.
func (w *signalWriter) deleteSurplus(ctx context.Context, key string, signal *scaleup.Signal) ([]func(context.Context) error, error) {
	core, dra := w.clients.Kube.CoreV1(), w.clients.Kube.ResourceV1()
	selector := metav1.ListOptions{LabelSelector: scaleup.LabelSignal + "=" + key}
	objects := signal.Objects()

	createRequest := func(context.Context) error { return nil }
	if w.requestsServed.Load() {
		requests := w.clients.ProvisioningRequests(w.namespace)
		existing, err := requests.List(ctx, selector)
		if client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		if err == nil && slices.ContainsFunc(existing.Items, func(r provisioningv1.ProvisioningRequest) bool { return signal.StillServes(&r) }) {
			return nil, nil
		}
		for i := 0; err == nil && i < len(existing.Items); i++ {
			if err := client.IgnoreNotFound(requests.Delete(ctx, existing.Items[i].Name, metav1.DeleteOptions{})); err != nil {
				return nil, err
			}
		}
		if request := signal.RequestObject(); request != nil {
			createRequest = func(ctx context.Context) error {
				_, err := requests.Create(ctx, request, metav1.CreateOptions{})
				return err
			}
		}
	}

	createPods, podsErr := prune(ctx, core.Pods(w.namespace), selector, objects.Pods, upkeep[*corev1.Pod]{
		isOutdated: func(pod *corev1.Pod) bool { return signal.Excluded.Amend(pod) == nil },
		finish: func(ctx context.Context, pod *corev1.Pod) error {
			return w.finishPlaceholder(ctx, pod, signal.Excluded)
		},
	})
	createPodTemplates, podTemplatesErr := prune(ctx, core.PodTemplates(w.namespace), selector, objects.PodTemplates, upkeep[*corev1.PodTemplate]{})
	createClaims, claimsErr := prune(ctx, dra.ResourceClaims(w.namespace), selector, objects.Claims, upkeep[*resourcev1.ResourceClaim]{})
	createTemplates, templatesErr := prune(ctx, dra.ResourceClaimTemplates(w.namespace), selector, objects.Templates, upkeep[*resourcev1.ResourceClaimTemplate]{})
	return []func(context.Context) error{createTemplates, createClaims, createPodTemplates, createPods, createRequest},
		errors.Join(podsErr, podTemplatesErr, claimsErr, templatesErr)
}

// finishPlaceholder excludes the nodes that the pod does not exclude yet, and then shows it to the autoscaler.
func (w *signalWriter) finishPlaceholder(ctx context.Context, pod *corev1.Pod, excluded scaleup.Exclusion) error {
	pods := w.clients.Kube.CoreV1().Pods(w.namespace)
	if amended := excluded.Amend(pod); amended != nil && !maps.Equal(amended.Annotations, pod.Annotations) {
		patch, err := client.MergeFrom(pod).Data(amended)
		if err != nil {
			return err
		}
		if _, err := pods.Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Reason == corev1.PodReasonUnschedulable }) {
		return nil
	}
	_, err := pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, unschedulable, metav1.PatchOptions{}, "status")
	return err
}

// upkeep is for objects whose name does not say all about them. Either field may be nil.
type upkeep[T any] struct {
	// isOutdated reports whether an object of a wanted name has to be made anew.
	isOutdated func(T) bool
	// finish is passed every wanted object, once it exists.
	finish func(context.Context, T) error
}

type resourceClient[T metav1.Object, List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Create(context.Context, T, metav1.CreateOptions) (T, error)
	Delete(context.Context, string, metav1.DeleteOptions) error
}

// prune deletes the selected objects that are not wanted. It returns a function that creates those that are missing.
func prune[T metav1.Object, List runtime.Object](ctx context.Context, api resourceClient[T, List], selector metav1.ListOptions,
	wanted []T, upkeep upkeep[T],
) (func(context.Context) error, error) {
	list, err := api.List(ctx, selector)
	if err != nil {
		return nil, err
	}
	existing := map[string]T{}
	if err := meta.EachListItem(list, func(item runtime.Object) error {
		existing[item.(T).GetName()] = item.(T)
		return nil
	}); err != nil {
		return nil, err
	}
	surplus := sets.KeySet(existing)
	for _, obj := range wanted {
		if current, exists := existing[obj.GetName()]; exists && upkeep.isOutdated != nil && upkeep.isOutdated(current) {
			delete(existing, obj.GetName())
		} else {
			surplus.Delete(obj.GetName())
		}
	}

	create := func(ctx context.Context) error {
		return inParallel(ctx, wanted, func(obj T) (err error) {
			current, exists := existing[obj.GetName()]
			if !exists {
				current, err = api.Create(ctx, obj, metav1.CreateOptions{})
			}
			if err != nil || upkeep.finish == nil {
				return err
			}
			return upkeep.finish(ctx, current)
		})
	}
	return create, inParallel(ctx, slices.Collect(maps.Keys(surplus)), func(name string) error {
		return client.IgnoreNotFound(api.Delete(ctx, name, metav1.DeleteOptions{}))
	})
}

// inParallel returns the first error, and starts no more calls after one.
func inParallel[T any](ctx context.Context, items []T, do func(T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(placeholdersAtOnce)
	for _, item := range items {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return do(item)
		})
	}
	return group.Wait()
}
