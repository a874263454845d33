package placement

import (
	"cmp"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// amount is a quantity as the scheduler counts it: thousandths of a CPU, whole
// units of anything else.
type amount struct {
	name  corev1.ResourceName
	value int64
}

// amounts is an immutable ResourceList. Its few entries are quicker to scan than a map is to probe.
type amounts []amount

// largestAmount keeps absurd quantities from wrapping around.
const largestAmount = math.MaxInt64 / 2

func amountsOf(list corev1.ResourceList) amounts {
	result := make(amounts, 0, len(list)+1)
	for name, quantity := range list {
		if quantity.Sign() <= 0 {
			continue
		}
		value := int64(largestAmount)
		if scale := scaleOf(name); quantity.AsApproximateFloat64() < largestAmount*math.Pow10(int(scale)) {
			value = quantity.ScaledValue(scale)
		}
		result = append(result, amount{name, value})
	}
	slices.SortFunc(result, func(a, b amount) int { return cmp.Compare(a.name, b.name) })
	return result
}

func scaleOf(name corev1.ResourceName) resource.Scale {
	if name == corev1.ResourceCPU {
		return resource.Milli
	}
	return 0
}

func (a amounts) get(name corev1.ResourceName) int64 {
	for i := range a {
		if a[i].name == name {
			return a[i].value
		}
	}
	return 0
}

// lacksSomeOf reports whether a has less of anything than other.
func (a amounts) lacksSomeOf(other amounts) bool {
	return slices.ContainsFunc(other, func(entry amount) bool { return a.get(entry.name) < entry.value })
}

// subtract changes a in place. What a lacks stays at zero.
func (a amounts) subtract(other amounts) {
	for i := range a {
		a[i].value = max(0, a[i].value-other.get(a[i].name))
	}
}

// gpus sums what a device plugin offers as GPUs or parts of them.
func (a amounts) gpus() int {
	var sum int64
	for _, entry := range a {
		if name := string(entry.name); strings.HasPrefix(name, "nvidia.com/") || strings.HasSuffix(name, "/gpu") {
			sum += min(entry.value, math.MaxInt16)
		}
	}
	return int(sum)
}

func formatAmount(name corev1.ResourceName, value int64) string {
	quantity := resource.NewScaledQuantity(value, scaleOf(name))
	if name != corev1.ResourceCPU && !strings.Contains(string(name), "/") && value%1024 == 0 {
		quantity.Format = resource.BinarySI
	}
	return quantity.String()
}

// inRange reports whether each quantity is nil or fits an int64. To compare or add
// one such as 1e999999999 takes hours.
func inRange(quantities ...*resource.Quantity) bool {
	for _, quantity := range quantities {
		if quantity == nil {
			continue
		}
		// Zero with such an exponent comes out as NaN.
		if value := quantity.AsApproximateFloat64(); math.IsNaN(value) || math.Abs(value) >= math.MaxInt64 {
			return false
		}
	}
	return true
}
