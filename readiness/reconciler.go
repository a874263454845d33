package readiness

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/readiness/internal/decide"
)

const (
	// A conflict means that the cache is about to deliver a newer object.
	retryConflict  = 250 * time.Millisecond
	retryFailure   = 5 * time.Second
	writeTimeout   = 30 * time.Second
	parallelWrites = 16
	firstBackoff   = time.Second
	// deletionInterval is the least time between two deletions of stuck nodes, across all rules.
	deletionInterval = time.Minute
)

// reconciler makes passes over the cluster, one at a time, so its fields need no lock.
type reconciler struct {
	cache      client.Reader
	client     client.Client
	recorder   events.EventRecorder
	taintRules *taintRuleWatch

	memory       decide.Memory
	nextDeletion time.Time
	// written holds the results of writes that the cache has yet to show. Without
	// it a pass could miss a taint that was just added, and exceed maxUnhealthy.
	written map[string]*corev1.Node
	// backoff delays the next write to an object whose last one failed.
	backoff *flowcontrol.Backoff
	// failingFences holds, by name, the DeviceTaintRules whose last write failed.
	failingFences map[string]fenceFailure
	// fenceErrors holds, by the node's name, why a DeviceTaintRule that it needs is missing.
	fenceErrors map[string]error
	// warned holds the warnings in force, which have had their event.
	warned map[warning]bool
	// reported holds each rule's last status write, or the zero time.
	reported map[string]time.Time
	// wake is when the next pass is due if nothing changes. Zero means never.
	wake time.Time
}

// Reconcile reads the cluster, decides, and writes.
func (r *reconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	in, err := r.read(ctx)
	if err != nil {
		return reconcile.Result{}, err
	}
	plan := decide.Decide(in)
	r.memory = plan.Memory
	r.wake = plan.Wake
	r.backoff.GC()

	r.fence(ctx, plan.Fences)
	r.unfence(ctx, plan.Unfences)
	r.changeNodes(ctx, plan.Changes)
	if plan.Deletion != nil {
		r.deleteNode(ctx, *plan.Deletion)
	}
	r.warn(ctx, plan.Warnings)
	r.report(ctx, in.Rules, plan.Statuses)

	if r.wake.IsZero() {
		return reconcile.Result{}, nil
	}
	return reconcile.Result{RequeueAfter: max(time.Until(r.wake), promptly)}, nil
}

func (r *reconciler) read(ctx context.Context) (decide.Input, error) {
	var (
		rules     v1alpha1.ReadinessRuleList
		nodes     corev1.NodeList
		published resourcev1.ResourceSliceList
	)
	// The time comes first, so that no heartbeat looks older than it is.
	now := time.Now()
	if err := errors.Join(r.cache.List(ctx, &rules), r.cache.List(ctx, &nodes), r.cache.List(ctx, &published)); err != nil {
		return decide.Input{}, fmt.Errorf("reading the cache: %w", err)
	}
	ahead := map[string]*corev1.Node{}
	for i := range nodes.Items {
		cached := &nodes.Items[i]
		if written := r.written[cached.Name]; written != nil && isNewer(written, cached) {
			*cached = *written
			ahead[cached.Name] = written
		}
	}
	r.written = ahead
	taintRules, served, err := r.taintRules.list(ctx)
	if err != nil {
		return decide.Input{}, fmt.Errorf("reading DeviceTaintRules: %w", err)
	}
	return decide.Input{
		Now: now, Rules: rules.Items, Nodes: nodes.Items, Slices: published.Items,
		ServesTaintRules: served, TaintRules: taintRules, FenceErrors: r.fenceErrors,
		Memory: r.memory, NextDeletion: r.nextDeletion,
	}, nil
}

// errBackingOff is the result of a write that was not tried, because the last one failed.
var errBackingOff = errors.New("backing off")

// writeEach makes one write for each key, several at a time, and returns their errors.
// It asks for another pass for each that fails, and backs off from those that are refused.
func (r *reconciler) writeEach(ctx context.Context, keys []string, write func(ctx context.Context, i int) error) []error {
	errs := slices.Repeat([]error{errBackingOff}, len(keys))
	workqueue.ParallelizeUntil(ctx, parallelWrites, len(keys), func(i int) {
		if !r.backoff.IsInBackOffSinceUpdate(keys[i], time.Now()) {
			ctx, cancel := context.WithTimeout(ctx, writeTimeout)
			defer cancel()
			errs[i] = write(ctx, i)
		}
	})
	for i, key := range keys {
		switch err := errs[i]; {
		case ctx.Err() != nil:
			errs[i] = errBackingOff // Shutting down is no refusal.
		case err == nil:
			r.backoff.Reset(key)
		case isOutdated(err):
			r.wakeBy(time.Now().Add(retryConflict))
		case isRefusal(err):
			writeErrors.Inc()
			log.FromContext(ctx).Error(err, "Failed to write", "object", key)
			r.backoff.Next(key, time.Now())
			fallthrough
		default:
			r.wakeBy(time.Now().Add(r.backoff.Get(key)))
		}
	}
	return errs
}

// isRefusal reports whether a write was tried, and failed for a cause that may last.
func isRefusal(err error) bool {
	return err != nil && !isOutdated(err) && !errors.Is(err, errBackingOff)
}

func isNewer(a, b *corev1.Node) bool {
	order, err := resourceversion.CompareResourceVersion(a.ResourceVersion, b.ResourceVersion)
	return err == nil && order > 0
}

func (r *reconciler) wakeBy(t time.Time) {
	if r.wake.IsZero() || t.Before(r.wake) {
		r.wake = t
	}
}

// isOutdated reports whether a write failed only because the object has changed or gone.
func isOutdated(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsNotFound(err)
}
