// Package resourcequota says whether pods fit under their namespace's ResourceQuotas. It counts the
// pods itself, as a quota's status lags behind one that has ended.
package resourcequota

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/gpugate/gpugate/internal/podstate"
)

// Tracker follows the ResourceQuotas and the pods of all namespaces.
type Tracker struct {
	// devicesOf counts the devices of a pod's own claims, by class.
	devicesOf  func(*corev1.Pod) map[string]resource.Quantity
	namespaces map[string]*namespace
}

type namespace struct {
	quotas map[string]*corev1.ResourceQuota
	pods   map[types.UID]*corev1.Pod
	// usage is by pod and used is by quota. Both are filled in as they are needed.
	usage map[*corev1.Pod]amounts
	used  map[string]amounts
}

// amounts are in thousandths, by the names that a quota may use.
type amounts map[corev1.ResourceName]float64

func thousandths(quantity resource.Quantity) float64 {
	return math.Round(1000 * quantity.AsApproximateFloat64())
}

// NewTracker returns a tracker that knows of nothing.
func NewTracker(devicesOf func(*corev1.Pod) map[string]resource.Quantity) *Tracker {
	return &Tracker{devicesOf: devicesOf, namespaces: map[string]*namespace{}}
}

// change applies a change to a namespace, and forgets one that is left empty.
func (t *Tracker) change(name string, apply func(*namespace)) {
	ns := t.namespaces[name]
	if ns == nil {
		ns = &namespace{quotas: map[string]*corev1.ResourceQuota{}, pods: map[types.UID]*corev1.Pod{}, usage: map[*corev1.Pod]amounts{}}
		t.namespaces[name] = ns
	}
	ns.used = nil
	apply(ns)
	if len(ns.quotas)+len(ns.pods) == 0 {
		delete(t.namespaces, name)
	}
}

// SetQuota records a quota or its deletion, and reports whether the limits have changed.
func (t *Tracker) SetQuota(quota *corev1.ResourceQuota, exists bool) (changed bool) {
	t.change(quota.Namespace, func(ns *namespace) {
		before := ns.quotas[quota.Name]
		changed = !exists || before == nil || !equality.Semantic.DeepEqual(before.Spec, quota.Spec)
		delete(ns.quotas, quota.Name)
		if exists {
			ns.quotas[quota.Name] = quota
		}
	})
	return changed
}

// SetPod records a pod or its deletion, and reports whether that frees some of a quota.
func (t *Tracker) SetPod(pod *corev1.Pod, exists bool) (freed bool) {
	t.change(pod.Namespace, func(ns *namespace) {
		before := ns.pods[pod.UID]
		delete(ns.usage, before)
		delete(ns.pods, pod.UID)
		if exists && !podstate.HasEnded(pod) {
			ns.pods[pod.UID] = pod
		} else {
			freed = before != nil && len(ns.quotas) > 0
		}
	})
	return freed
}

// Limits reports whether the namespace has a quota.
func (t *Tracker) Limits(name string) bool {
	ns := t.namespaces[name]
	return ns != nil && len(ns.quotas) > 0
}

// Pods are a number of like pods that will be made or, if it is negative, that will be gone.
type Pods struct {
	Pod   *corev1.Pod
	Count int
}

// Shortage says which quota has no room for the wanted pods once the others have come or gone,
// or returns the empty string.
func (t *Tracker) Shortage(name string, wanted, others []Pods) string {
	if !t.Limits(name) {
		return ""
	}
	ns := t.namespaces[name]
	for _, key := range slices.Sorted(maps.Keys(ns.quotas)) {
		quota := ns.quotas[key]
		used, needed, coming := t.usedOf(ns, quota), t.sum(quota, wanted), t.sum(quota, others)
		for _, limited := range slices.Sorted(maps.Keys(quota.Spec.Hard)) {
			hard, taken := quota.Spec.Hard[limited], used[limited]+coming[limited]
			if needed[limited] > 0 && taken+needed[limited] > thousandths(hard) {
				format := func(amount float64) string {
					return resource.NewMilliQuantity(int64(min(amount, 1<<62)), hard.Format).String()
				}
				// It begins as the API server's refusal does, which people search for.
				return fmt.Sprintf("exceeded quota: ResourceQuota %s of the namespace has no room: %s of %s %s are in use, and the job needs %s",
					quota.Name, format(taken), hard.String(), limited, format(needed[limited]))
			}
		}
	}
	return ""
}

func (t *Tracker) usedOf(ns *namespace, quota *corev1.ResourceQuota) amounts {
	if ns.used == nil {
		ns.used = map[string]amounts{}
	}
	if ns.used[quota.Name] == nil {
		used := amounts{}
		for _, pod := range ns.pods {
			if ns.usage[pod] == nil {
				ns.usage[pod] = t.usageOf(pod)
			}
			used.add(quota, pod, ns.usage[pod], 1)
		}
		ns.used[quota.Name] = used
	}
	return ns.used[quota.Name]
}

func (t *Tracker) sum(quota *corev1.ResourceQuota, all []Pods) amounts {
	total := amounts{}
	for _, pods := range all {
		total.add(quota, pods.Pod, t.usageOf(pods.Pod), pods.Count)
	}
	return total
}

func (a amounts) add(quota *corev1.ResourceQuota, pod *corev1.Pod, usage amounts, count int) {
	if covers(quota, pod) {
		for name := range quota.Spec.Hard {
			a[name] += float64(count) * usage[name]
		}
	}
}

func (t *Tracker) usageOf(pod *corev1.Pod) amounts {
	usage := amounts{corev1.ResourcePods: 1000, "count/pods": 1000}
	for name, quantity := range resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{}) {
		usage["limits."+name] = thousandths(quantity)
		// A template may leave it to the API server to copy a limit to the request.
		usage["requests."+name] = thousandths(quantity)
	}
	for name, quantity := range resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}) {
		usage["requests."+name] = thousandths(quantity)
	}
	for _, name := range slices.Collect(maps.Keys(usage)) {
		if plain, ok := strings.CutPrefix(string(name), "requests."); ok && !strings.Contains(plain, "/") {
			usage[corev1.ResourceName(plain)] = usage[name]
		}
	}
	if len(pod.Spec.ResourceClaims) > 0 {
		for class, count := range t.devicesOf(pod) {
			usage[corev1.ResourceName(class+corev1.ResourceClaimsPerClass)] = thousandths(count)
		}
	}
	return usage
}

// covers reports whether a pod is within a quota's scopes. One that is not known here is left to the dry run.
func covers(quota *corev1.ResourceQuota, pod *corev1.Pod) bool {
	var requirements []corev1.ScopedResourceSelectorRequirement
	for _, scope := range quota.Spec.Scopes {
		requirements = append(requirements, corev1.ScopedResourceSelectorRequirement{ScopeName: scope, Operator: corev1.ScopeSelectorOpExists})
	}
	if selector := quota.Spec.ScopeSelector; selector != nil {
		requirements = append(requirements, selector.MatchExpressions...)
	}
	return !slices.ContainsFunc(requirements, func(r corev1.ScopedResourceSelectorRequirement) bool { return !meets(pod, r) })
}

func meets(pod *corev1.Pod, r corev1.ScopedResourceSelectorRequirement) bool {
	switch class := pod.Spec.PriorityClassName; r.ScopeName {
	case corev1.ResourceQuotaScopeTerminating, corev1.ResourceQuotaScopeNotTerminating:
		return (pod.Spec.ActiveDeadlineSeconds != nil) == (r.ScopeName == corev1.ResourceQuotaScopeTerminating)
	case corev1.ResourceQuotaScopeBestEffort, corev1.ResourceQuotaScopeNotBestEffort:
		requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
		return (requests.Cpu().IsZero() && requests.Memory().IsZero()) == (r.ScopeName == corev1.ResourceQuotaScopeBestEffort)
	case corev1.ResourceQuotaScopePriorityClass:
		if r.Operator == corev1.ScopeSelectorOpIn || r.Operator == corev1.ScopeSelectorOpNotIn {
			return slices.Contains(r.Values, class) == (r.Operator == corev1.ScopeSelectorOpIn)
		}
		return (class != "") == (r.Operator == corev1.ScopeSelectorOpExists)
	default:
		return false
	}
}
