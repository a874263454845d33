package quota

import (
	"math"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

const (
	// Unlimited is the Max of a quota that sets none.
	Unlimited = math.MaxInt64 / 2
	// maxPodCost is beyond any real pod, and keeps the sum over a job from overflowing.
	maxPodCost = 1 << 47
)

// Quota is one entry of a Queue. Amounts are in bytes for resources measured in
// bytes, and in thousandths for the rest.
type Quota struct {
	Queue    *Queue
	Name     string
	Resource corev1.ResourceName
	// Nodes holds the labels that a node must have for its pods to count.
	Nodes    map[string]string
	Min, Max int64

	// unlent is the part of Min that others may not borrow. lenders are the nearest quotas
	// below this one that have such a part, or lenders of their own.
	unlent  int64
	lenders []*Quota

	classes        sets.Set[string]
	aliases        sets.Set[corev1.ResourceName]
	anyAccelerator bool
}

func newQuota(queue *Queue, spec *v1alpha1.Quota, extendedResources map[string]string) *Quota {
	q := &Quota{
		Queue:    queue,
		Name:     spec.EffectiveName(),
		Resource: corev1.ResourceName(spec.Resource),
		Nodes:    spec.NodeSelector,
		Max:      Unlimited,
		classes:  sets.New(spec.DeviceClasses...),
	}
	for class, name := range extendedResources {
		if name == spec.Resource {
			q.classes.Insert(class)
		}
	}
	if spec.Min != nil {
		q.Min = q.amount(*spec.Min, Unlimited>>8)
	}
	if spec.LendingLimit != nil {
		q.unlent = max(0, q.Min-q.amount(*spec.LendingLimit, Unlimited))
	}
	if spec.Max != nil {
		q.Max = q.amount(*spec.Max, Unlimited)
	}
	// A class can also be requested under the names that it serves.
	q.aliases = sets.New(q.Resource)
	for class := range q.classes {
		q.aliases.Insert(corev1.ResourceName(resourcev1.ResourceDeviceClassPrefix + class))
		if name, ok := extendedResources[class]; ok {
			q.aliases.Insert(corev1.ResourceName(name))
		}
	}
	return q
}

// IsAccelerator reports whether a resource is an extended one, such as nvidia.com/gpu.
func IsAccelerator(name corev1.ResourceName) bool { return strings.Contains(string(name), "/") }

// HasAccelerator reports whether the usage includes any device.
func HasAccelerator(usage v1alpha1.Usage) bool {
	counter := Quota{anyAccelerator: true}
	return len(usage.Claims) > 0 || counter.ownCost(usage) > 0
}

// HasMoreAccelerators reports whether usage has more than allowed of any device.
func HasMoreAccelerators(usage, allowed v1alpha1.Usage) bool {
	for name, quantity := range usage.Resources {
		if IsAccelerator(name) && quantity.Cmp(allowed.Resources[name]) > 0 {
			return true
		}
	}
	for class, count := range usage.Devices {
		if count.Cmp(allowed.Devices[class]) > 0 {
			return true
		}
	}
	return len(usage.Claims) > len(allowed.Claims)
}

// CountsDevices reports whether the quota is of an extended resource or of device classes.
func (q *Quota) CountsDevices() bool { return IsAccelerator(q.Resource) || q.classes.Len() > 0 }

// Covers reports whether pods on a node with these labels count against the quota.
func (q *Quota) Covers(nodeLabels map[string]string) bool {
	return labels.ValidatedSetSelector(q.Nodes).Matches(labels.Set(nodeLabels))
}

// ownCost prices a pod without its named claims.
func (q *Quota) ownCost(usage v1alpha1.Usage) int64 {
	cost := q.deviceCost(usage.Devices)
	for name, quantity := range usage.Resources {
		if q.aliases.Has(name) || q.anyAccelerator && IsAccelerator(name) {
			cost += q.amount(quantity, maxPodCost)
		}
	}
	return min(cost, maxPodCost)
}

func (q *Quota) deviceCost(devices map[string]resource.Quantity) int64 {
	var cost int64
	for class, count := range devices {
		if q.anyAccelerator || q.classes.Has(class) {
			cost += q.amount(count, maxPodCost)
		}
	}
	return cost
}

func (q *Quota) inBytes() bool {
	return q.Resource == corev1.ResourceMemory || q.Resource == corev1.ResourceEphemeralStorage ||
		strings.HasPrefix(string(q.Resource), corev1.ResourceHugePagesPrefix)
}

func (q *Quota) amount(quantity resource.Quantity, ceiling int64) int64 {
	scale, perUnit := resource.Milli, int64(1000)
	if q.inBytes() {
		scale, perUnit = 0, 1
	}
	if quantity.CmpInt64(ceiling/perUnit) >= 0 {
		return ceiling
	}
	return max(0, quantity.ScaledValue(scale))
}

// Amount converts a quantity of the quota's resource.
func (q *Quota) Amount(quantity resource.Quantity) int64 { return q.amount(quantity, Unlimited>>8) }

// Quantity converts an amount back.
func (q *Quota) Quantity(amount int64) resource.Quantity {
	if q.inBytes() {
		return *resource.NewQuantity(amount, resource.BinarySI)
	}
	return *resource.NewMilliQuantity(amount, resource.DecimalSI)
}

// Format prints an amount.
func (q *Quota) Format(amount int64) string {
	quantity := q.Quantity(amount)
	return quantity.String()
}
