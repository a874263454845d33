package engine

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// shortage is why a class did not fit, in a form that can be checked again by counting. In a
// full cluster most events help hardly any class, and a search for each would be slow.
type shortage struct {
	request *request
	least   *quota.Charge
	victims victimsKey
	// ofQuota is false if the class had quota, and lacked nodes.
	ofQuota bool
	// poolRefused is true if only a pool with room could give it new ones.
	poolRefused bool
	hasLimits   bool
}

// shortageOf returns nil for an outcome that counting cannot confirm.
func shortageOf(round *round, r *request, o *outcome) *shortage {
	if o.action != noFit || o.misfit == nil || o.misfit.isFinal() || o.misfit.overQuota != o.misfit.beyondQuota {
		return nil
	}
	return &shortage{
		request: r, least: r.least(), victims: victimsKey{r.queue, r.job.ticket.Priority()},
		ofQuota: o.misfit.beyondQuota, poolRefused: o.misfit.poolRefused, hasLimits: shortestLimit(round, r) > 0,
	}
}

// bounds are the most that the jobs of a cycle could get, until it next gives something away.
type bounds struct {
	// capacity is by whether reservations give way.
	capacity map[bool]capacity
	victims  map[victimsKey]*victims

	somePoolHasRoom bool
}

type victimsKey struct {
	queue    *quota.Queue
	priority int32
}

// victims is what a job could free within its own queue.
type victims struct {
	devicesByNode map[string]int
	charges       []*quota.Charge
}

// persists reports whether planning the class again would be in vain. Where that is wrong, as
// when its claim template is gone, the next refresh of its message corrects it.
func (s *shortage) persists(c *cycle) bool {
	r := s.request
	if c.tree.Queue(r.queue.Name) != r.queue {
		return false
	}
	guarantor := r.queue.Guarantor()
	isWithin := guarantor != nil && c.ledger.Within(guarantor, s.least)
	if guarantor != nil && r.queue.Spec.Preemption.Reclaim && (isWithin || len(c.victimsOf(s.victims).charges) > 0) {
		return false
	}
	most, victims := c.mostCapacity(guarantor != nil || s.hasLimits), c.victimsOf(s.victims)
	if s.ofQuota {
		ledger := most.ledger.Fork()
		for _, charge := range victims.charges {
			ledger.Remove(charge)
		}
		return len(ledger.Exceeded(s.least)) > 0
	}
	return !s.mayGetNodes(c) && slices.ContainsFunc(r.podSets, func(set placement.PodSet) bool {
		return most.view.MostPods(set.Pod, victims.devicesByNode, set.Min) < set.Min
	})
}

func (s *shortage) mayGetNodes(c *cycle) bool {
	switch {
	case len(c.growth.assumed)+len(c.pools.starting) > 0:
		return true
	case s.request.scaleUpMethod() == v1alpha1.ScaleUpNone:
		return false
	case !s.poolRefused && c.pools.probe == nil:
		return true
	}
	return c.currentBounds().somePoolHasRoom
}

func (c *cycle) currentBounds() *bounds {
	if c.bounds == nil {
		c.bounds = &bounds{capacity: map[bool]capacity{}, victims: map[victimsKey]*victims{}}
		c.bounds.somePoolHasRoom = slices.ContainsFunc(c.pools.pools, func(pool *scaleup.Pool) bool {
			room, _ := pool.Room(scaleup.Domain{}, scaleup.Asked{}, 1)
			return room > 0
		})
	}
	return c.bounds
}

// mostCapacity counts on all that is about to be free.
func (c *cycle) mostCapacity(withReserved bool) capacity {
	known := c.currentBounds().capacity
	if _, ok := known[withReserved]; !ok {
		most := c.soonCapacity()
		if withReserved {
			most.ledger = most.ledger.Fork()
			reserving := sets.New[types.UID]()
			for _, r := range c.reservations {
				reserving.Insert(r.job.uid)
				most.ledger.Release(r.quota)
			}
			most.view = most.view.WithoutOwners(reserving)
		}
		known[withReserved] = most
	}
	return known[withReserved]
}

// soonCapacity is the present one without the jobs that are leaving.
type soonCapacity struct {
	capacity
	// leaving counts those jobs. In a cycle they only become more.
	leaving int
}

func (c *cycle) soonCapacity() capacity {
	leaving := c.jobs.leaving
	if len(leaving) == 0 && !c.observed.cluster.HasAbandonedClaims() {
		return c.present
	}
	if c.soon == nil || c.soon.leaving != len(leaving) {
		c.soon = &soonCapacity{c.present.without(leaving.UnsortedList()), len(leaving)}
	}
	return c.soon.capacity
}

// withoutLeaving spares the jobs of a cycle from each working out the same.
func (c *cycle) withoutLeaving(from capacity, leaving []*jobState) capacity {
	if from == c.present && len(leaving) == len(c.jobs.leaving) {
		return c.soonCapacity()
	}
	return from.without(leaving)
}

func (c *cycle) victimsOf(key victimsKey) *victims {
	known := c.currentBounds().victims
	if v := known[key]; v != nil {
		return v
	}
	v := &victims{devicesByNode: map[string]int{}}
	for job := range c.jobs.admitted[key.queue.Name] {
		if !key.queue.Spec.Preemption.WithinQueue || job.ticket.Priority() >= key.priority {
			continue
		}
		v.charges = append(v.charges, job.charge)
		for _, assignment := range job.admission.assignments {
			one := quota.Charge{Items: []quota.Item{{Pods: 1, Usage: assignment.Usage}}}
			v.devicesByNode[assignment.Node] += int((one.Devices() + 999) / 1000)
		}
	}
	known[key] = v
	return v
}
