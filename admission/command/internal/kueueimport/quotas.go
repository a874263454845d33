package kueueimport

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/admission/internal/names"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/gpureport"
)

// The Queue CRD's limits.
const (
	maxQuotas    = 32
	maxQuotaName = 128
)

type flavorResource struct{ flavor, resource string }

func (a flavorResource) compare(b flavorResource) int {
	return cmp.Or(cmp.Compare(a.resource, b.resource), cmp.Compare(a.flavor, b.flavor))
}

// amounts is a member's quota. A Cohort's nominal includes that of all below it.
type amounts struct {
	nominal            resource.Quantity
	borrowing, lending *resource.Quantity
}

// quotaMaker turns quotas by flavor into quotas by node labels.
//
// Kueue charges a pod to one flavor, and admits nothing that has no quota. A Queue charges it to
// every entry that selects its node, and does not limit what none selects.
type quotaMaker struct {
	*setup
	amounts map[*member]map[flavorResource]amounts
	// all has what any member has, sorted.
	all []flavorResource
	// coarse leaves out the flavors of all but extended resources, to save entries.
	coarse bool
}

func newQuotaMaker(s *setup, members []*member) (*quotaMaker, error) {
	q := &quotaMaker{setup: s, amounts: map[*member]map[flavorResource]amounts{}}
	for _, m := range members {
		if err := q.collect(m); err != nil {
			return nil, fmt.Errorf("%s: %w", m, err)
		}
	}
	slices.SortFunc(q.all, flavorResource.compare)
	q.all = slices.Compact(q.all)

	tooLarge := func(m *member) bool { return len(q.of(m)) > maxQuotas }
	if i := slices.IndexFunc(members, tooLarge); i >= 0 {
		q.coarse = true
		s.note(members[i].kind, members[i].name, "a Queue has at most %d quotas, so in all Queues only extended resources are limited by flavor, and others in total", maxQuotas)
	}
	if i := slices.IndexFunc(members, tooLarge); i >= 0 {
		return nil, fmt.Errorf("%s needs %d quotas, and a Queue has at most %d: import it with fewer flavors", members[i], len(q.of(members[i])), maxQuotas)
	}
	return q, nil
}

// collect adds a member's own quotas to it and to its ancestors.
func (q *quotaMaker) collect(m *member) error {
	if weight := m.FairSharing.Weight; weight != nil && weight.Sign() < 0 {
		return fmt.Errorf("its weight is %s, and must not be negative", weight)
	}
	own := map[flavorResource]resourceQuota{}
	for _, group := range m.ResourceGroups {
		for _, flavor := range group.Flavors {
			if q.flavors[flavor.Name] == nil {
				q.note("ResourceFlavor", flavor.Name, "it is not given, and is taken to cover all nodes")
			}
			for _, r := range flavor.Resources {
				key := flavorResource{flavor.Name, r.Name}
				_, repeated := own[key]
				if err := r.validate(repeated); err != nil {
					return fmt.Errorf("the quota for %q of flavor %q %w", r.Name, flavor.Name, err)
				}
				own[key] = r
			}
		}
	}
	for key, r := range own {
		if key.resource == string(corev1.ResourcePods) {
			q.note(m.kind, m.name, "the quota on pods has no counterpart: use a ResourceQuota")
			continue
		}
		q.all = append(q.all, key)
		for owner := m; owner != nil; owner = owner.parent {
			if q.amounts[owner] == nil {
				q.amounts[owner] = map[flavorResource]amounts{}
			}
			a := q.amounts[owner][key]
			a.nominal.Add(*r.NominalQuota)
			if owner == m {
				a.borrowing = r.BorrowingLimit
				a.lending = r.LendingLimit
			}
			q.amounts[owner][key] = a
		}
	}
	return nil
}

func (r resourceQuota) validate(repeated bool) error {
	switch {
	case r.Name == "" || len(r.Name) > maxQuotaName:
		return fmt.Errorf("needs a name of 1 to %d characters", maxQuotaName)
	case repeated:
		return errors.New("is given twice")
	case r.NominalQuota == nil:
		return errors.New("has no nominalQuota")
	case slices.ContainsFunc([]*resource.Quantity{r.NominalQuota, r.BorrowingLimit, r.LendingLimit}, func(q *resource.Quantity) bool { return q != nil && q.Sign() < 0 }):
		return errors.New("is negative")
	}
	return nil
}

func isExtended(name string) bool { return quota.IsAccelerator(corev1.ResourceName(name)) }

func (q *quotaMaker) labelsOf(key flavorResource) labels.Set {
	if flavor := q.flavors[key.flavor]; flavor != nil && (!q.coarse || isExtended(key.resource)) {
		return flavor.NodeLabels
	}
	return nil
}

// of returns a member's quotas.
func (q *quotaMaker) of(m *member) (quotas []v1alpha1.Quota) {
	add := func(entry v1alpha1.Quota) {
		if !slices.ContainsFunc(quotas, func(other v1alpha1.Quota) bool { return other.EffectiveName() == entry.EffectiveName() }) {
			quotas = append(quotas, entry)
		}
	}
	own := slices.SortedFunc(maps.Keys(q.amounts[m]), flavorResource.compare)
	for _, key := range own {
		add(q.sum(m, q.newEntry(key), own))
	}

	// The rest keeps jobs from what Kueue gave them no quota for. Every pod that matters asks for one of these resources.
	for _, key := range q.all {
		if !isExtended(key.resource) && key.resource != string(corev1.ResourceCPU) {
			continue
		}
		like := slices.DeleteFunc(slices.Clone(own), func(other flavorResource) bool { return other.resource != key.resource })
		total := q.sum(m, q.newEntry(flavorResource{resource: key.resource}), like)
		total.Min = nil
		total.LendingLimit = nil
		mayOverlap := func(other flavorResource) bool { return !labels.Conflicts(q.labelsOf(key), q.labelsOf(other)) }
		switch {
		case len(like) == 0 && (m.clusterQueue == nil || !isExtended(key.resource)):
		case len(like) == 0:
			total.Max = &resource.Quantity{}
			add(total)
		case m.clusterQueue != nil && !slices.ContainsFunc(like, mayOverlap):
			foreign := q.newEntry(key)
			foreign.Max = &resource.Quantity{}
			add(foreign)
		case total.Max != nil:
			add(total)
		}
	}
	return quotas
}

// newEntry has no amounts. Flavors with the same labels share the name of the first, in every Queue.
func (q *quotaMaker) newEntry(key flavorResource) v1alpha1.Quota {
	entry := v1alpha1.Quota{Resource: key.resource, NodeSelector: q.labelsOf(key)}
	if len(entry.NodeSelector) > 0 {
		first := q.all[slices.IndexFunc(q.all, func(other flavorResource) bool {
			return other.resource == key.resource && labels.Equals(q.labelsOf(other), entry.NodeSelector)
		})]
		entry.Name = first.flavor + ":" + key.resource
		if len(entry.Name) > maxQuotaName {
			entry.Name = names.LabelValue(entry.Name)
		}
	}
	for _, mapping := range q.config.Resources.DeviceClassMappings {
		if mapping.Name == key.resource {
			entry.DeviceClasses = mapping.DeviceClassNames
		}
	}
	if entry.DeviceClasses == nil && key.resource == "nvidia.com/gpu" {
		entry.DeviceClasses = []string{gpureport.Driver}
	}
	return entry
}

// sum fills in an entry with the quotas of all flavors whose nodes it selects.
func (q *quotaMaker) sum(m *member, entry v1alpha1.Quota, keys []flavorResource) v1alpha1.Quota {
	var nominal, most, lent resource.Quantity
	limited := true
	for _, key := range keys {
		if key.resource != entry.Resource || !labels.SelectorFromValidatedSet(entry.NodeSelector).Matches(q.labelsOf(key)) {
			continue
		}
		a := q.amounts[m][key]
		nominal.Add(a.nominal)
		most.Add(a.nominal)
		lent.Add(ptr.Deref(a.lending, a.nominal))
		if m.parent != nil {
			most.Add(ptr.Deref(a.borrowing, resource.Quantity{}))
			limited = limited && a.borrowing != nil
		}
	}
	// A root has a min too, which keeps other trees from reclaiming from it.
	if !nominal.IsZero() {
		entry.Min = &nominal
	}
	if limited {
		entry.Max = &most
	}
	if m.parent != nil && lent.Cmp(nominal) < 0 {
		entry.LendingLimit = &lent
	}
	return entry
}

// noteOverlaps names the flavors whose quotas sum adds to another's.
func (q *quotaMaker) noteOverlaps(m *member) {
	for key := range q.amounts[m] {
		for other := range q.amounts[m] {
			wider, narrower := ptr.Deref(q.flavors[key.flavor], resourceFlavor{}).NodeLabels, ptr.Deref(q.flavors[other.flavor], resourceFlavor{}).NodeLabels
			if key != other && key.resource == other.resource && labels.SelectorFromValidatedSet(wider).Matches(labels.Set(narrower)) &&
				(len(wider) < len(narrower) || key.flavor < other.flavor) {
				q.note("ResourceFlavor", key.flavor, "its nodes include those of %s, so its quotas are the sum of both", other.flavor)
			}
		}
	}
}
