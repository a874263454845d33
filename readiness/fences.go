package readiness

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1ac "k8s.io/client-go/applyconfigurations/meta/v1"
	resourcev1ac "k8s.io/client-go/applyconfigurations/resource/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/readiness/internal/decide"
)

// discoveryInterval is how soon a cluster that has come to serve DeviceTaintRules is noticed.
const discoveryInterval = time.Minute

// fencePatience is how long errors that may pass are tried again before the whole node is tainted.
const fencePatience = 30 * time.Second

// fenceFailure is a run of failed writes of one DeviceTaintRule.
type fenceFailure struct {
	err       error
	givesUpAt time.Time
}

// taintRuleWatch watches DeviceTaintRules once the cluster serves them. No pass waits
// for it, so that a missing permission costs the fences and not the node taints.
type taintRuleWatch struct {
	cache      cache.Cache
	mapper     meta.RESTMapper
	controller controller.Controller

	informer      cache.Informer
	nextDiscovery time.Time
}

// list returns gpugate's DeviceTaintRules, as far as they have been seen.
func (w *taintRuleWatch) list(ctx context.Context) (rules []resourcev1.DeviceTaintRule, served bool, err error) {
	if w.informer == nil && time.Now().After(w.nextDiscovery) {
		if err := w.start(ctx); err != nil && !meta.IsNoMatchError(err) {
			return nil, false, err
		}
		w.nextDiscovery = time.Now().Add(discoveryInterval)
	}
	if w.informer == nil || !w.informer.HasSynced() {
		return nil, w.informer != nil, nil
	}
	var list resourcev1.DeviceTaintRuleList
	err = w.cache.List(ctx, &list, client.MatchingLabels{v1alpha1.LabelFence: "true"})
	return list.Items, true, err
}

func (w *taintRuleWatch) start(ctx context.Context) error {
	kind := resourcev1.SchemeGroupVersion.WithKind("DeviceTaintRule")
	if _, err := w.mapper.RESTMapping(kind.GroupKind(), kind.Version); err != nil {
		return err
	}
	informer, err := w.cache.GetInformerForKind(ctx, kind, cache.BlockUntilSynced(false))
	if err != nil {
		return err
	}
	w.informer = informer
	return w.controller.Watch(&source.Informer{Informer: informer, Handler: schedulePass})
}

// fence writes DeviceTaintRules, and remembers the nodes on which that fails.
func (r *reconciler) fence(ctx context.Context, fences []decide.Fence) {
	var keys []string
	for _, fence := range fences {
		keys = append(keys, "devicetaintrule/"+fence.Name)
	}
	errs := r.writeEach(ctx, keys, func(ctx context.Context, i int) error {
		return r.client.Apply(ctx, taintRuleOf(fences[i]), client.FieldOwner("gpugate-readiness"), client.ForceOwnership)
	})
	r.noteFenceErrors(fences, errs, time.Now())
}

// noteFenceErrors gives up fencing on a node at once if a write is refused, and otherwise after fencePatience.
func (r *reconciler) noteFenceErrors(fences []decide.Fence, errs []error, now time.Time) {
	failing, failed := map[string]fenceFailure{}, map[string]error{}
	for i, fence := range fences {
		node, err := fence.Node.Name, errs[i]
		failure, known := r.failingFences[fence.Name]
		if err == nil || !known && errors.Is(err, errBackingOff) {
			continue
		}
		if !known {
			failure.givesUpAt = now.Add(fencePatience)
		}
		if !errors.Is(err, errBackingOff) {
			failure.err = fmt.Errorf("writing the DeviceTaintRule for %s: %w", fence.Device, err)
		}
		failing[fence.Name] = failure
		switch {
		case r.fenceErrors[node] != nil:
			failed[node] = r.fenceErrors[node]
		case apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || !now.Before(failure.givesUpAt):
			failed[node] = failure.err
		default:
			r.wakeBy(failure.givesUpAt)
		}
	}
	if !maps.Equal(failed, r.fenceErrors) {
		r.wakeBy(now)
	}
	r.failingFences = failing
	r.fenceErrors = failed
}

func taintRuleOf(fence decide.Fence) *resourcev1ac.DeviceTaintRuleApplyConfiguration {
	spec := fence.Spec()
	selector, taint := spec.DeviceSelector, spec.Taint
	return resourcev1ac.DeviceTaintRule(fence.Name).
		WithLabels(map[string]string{v1alpha1.LabelFence: "true"}).
		WithOwnerReferences(metav1ac.OwnerReference().WithAPIVersion("v1").WithKind("Node").WithName(fence.Node.Name).WithUID(fence.Node.UID)).
		WithSpec(resourcev1ac.DeviceTaintRuleSpec().
			WithDeviceSelector(resourcev1ac.DeviceTaintSelector().WithDriver(*selector.Driver).WithPool(*selector.Pool).WithDevice(*selector.Device)).
			WithTaint(resourcev1ac.DeviceTaint().WithKey(taint.Key).WithValue(taint.Value).WithEffect(taint.Effect)))
}

func (r *reconciler) unfence(ctx context.Context, rules []*resourcev1.DeviceTaintRule) {
	var keys []string
	for _, rule := range rules {
		keys = append(keys, "devicetaintrule/"+rule.Name)
	}
	r.writeEach(ctx, keys, func(ctx context.Context, i int) error {
		return client.IgnoreNotFound(r.client.Delete(ctx, rules[i].DeepCopy()))
	})
}
