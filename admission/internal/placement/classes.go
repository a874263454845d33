package placement

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
)

// deviceClasses binds requests for devices to the DeviceClasses that they name.
type deviceClasses struct {
	features  Features
	allocator *allocator
	pools     *poolTable

	byName map[string]*resourcev1.DeviceClass
	// shares remembers, until Cluster.classesVersion changes, which classes may allocate
	// part of a device to a request that does not ask for one.
	shares map[string]bool
}

// compile binds a claim's requests to their classes. It returns them even with
// an error, which says why the claim could not be allocated on any node.
func (d *deviceClasses) compile(spec *resourcev1.ResourceClaimSpec) ([]deviceRequest, error) {
	requests := requestsIn(spec)
	var first error
	total := 0
	for i, request := range requests {
		original := &spec.Devices.Requests[i]
		if err := d.checkRequest(original); err != nil {
			first = cmp.Or(first, fmt.Errorf("request %q: %w", original.Name, err))
		}
		for j := range request {
			if err := d.bindChoice(&request[j]); err != nil {
				first = cmp.Or(first, fmt.Errorf("request %q: %w", request[j].name, err))
			}
		}
		total += request.least()
	}
	if total > resourcev1.AllocationResultsMaxSize {
		first = cmp.Or(first, fmt.Errorf("it asks for %d devices, and a claim holds at most %d", total, resourcev1.AllocationResultsMaxSize))
	}
	for i, constraint := range spec.Devices.Constraints {
		switch {
		case constraint.MatchAttribute == nil && constraint.DistinctAttribute == nil:
			first = cmp.Or(first, fmt.Errorf("constraint %d is empty", i))
		case constraint.DistinctAttribute != nil && !d.features.allocator.ConsumableCapacity:
			first = cmp.Or(first, disabled("distinctAttribute", "DRAConsumableCapacity"))
		}
	}
	return requests, first
}

func (d *deviceClasses) checkRequest(request *resourcev1.DeviceRequest) error {
	switch features := d.features.allocator; {
	case (request.Exactly == nil) == (len(request.FirstAvailable) == 0):
		return errors.New("it must have one of exactly and firstAvailable")
	case request.Exactly == nil && !features.PrioritizedList:
		return disabled("firstAvailable", "DRAPrioritizedList")
	case request.Exactly != nil && request.Exactly.AdminAccess != nil && !features.AdminAccess:
		return disabled("adminAccess", "DRAAdminAccess")
	case request.Exactly != nil && len(request.Exactly.DerivedAttributes) > 0 && !features.DerivedAttributes:
		return disabled("derivedAttributes", "DRADerivedAttributes")
	}
	return nil
}

func (d *deviceClasses) bindChoice(choice *choice) error {
	class := d.byName[choice.class]
	if class == nil {
		return fmt.Errorf("DeviceClass %q does not exist", choice.class)
	}
	choice.classSelector = newSelector(class.Spec.Selectors)
	choice.selector = newSelector(slices.Concat(class.Spec.Selectors, choice.selectors))
	if err := d.allocator.compiles(class.Spec.Selectors); err != nil {
		return fmt.Errorf("DeviceClass %q: %w", class.Name, err)
	}
	if choice.share && !d.features.allocator.ConsumableCapacity {
		return disabled("capacity", "DRAConsumableCapacity")
	}
	return cmp.Or(choice.err, d.allocator.compiles(choice.selectors))
}

// providing returns the class that stands behind an extended resource: the newest, then the first by name.
func (d *deviceClasses) providing(name corev1.ResourceName) *resourcev1.DeviceClass {
	if !d.features.extendedResources {
		return nil
	}
	if class, ok := strings.CutPrefix(string(name), resourcev1.ResourceDeviceClassPrefix); ok {
		return d.byName[class]
	}
	var best *resourcev1.DeviceClass
	for _, class := range d.byName {
		if provided := class.Spec.ExtendedResourceName; provided == nil || *provided != string(name) {
			continue
		}
		if best == nil || cmp.Or(best.CreationTimestamp.Compare(class.CreationTimestamp.Time), cmp.Compare(class.Name, best.Name)) < 0 {
			best = class
		}
	}
	return best
}

func (d *deviceClasses) sharesByDefault(class string) bool {
	shares, known := d.shares[class]
	if !known {
		shares = d.features.allocator.ConsumableCapacity && d.pools.somePoolHas(d.allocator.unlimited(), d.byName[class], (*pool).sharesByDefault)
		d.shares[class] = shares
	}
	return shares
}
