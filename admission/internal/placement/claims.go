package placement

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// claimEntry is a real ResourceClaim.
type claimEntry struct {
	key       types.NamespacedName
	object    *resourcev1.ResourceClaim
	allocated []allocatedDevice
	// pods use the allocation. It is empty if anything but pods does.
	pods []types.NamespacedName
}

// allocatedDevice is one device, or a share of it, given to a claim.
type allocatedDevice struct {
	pool     poolID
	name     string
	shared   bool
	consumed map[resourcev1.QualifiedName]resource.Quantity
}

func (c *Cluster) replaceClaim(key types.NamespacedName, claim *resourcev1.ResourceClaim) bool {
	old := c.claims[key]
	if old == nil && claim == nil {
		return false
	}
	if old != nil && claim != nil && sameClaim(old.object, claim) {
		old.object = claim
		return false
	}
	matters := false
	if old != nil {
		matters = mattersToOthers(old.object)
		c.unlinkClaim(old)
	}
	var next *claimEntry
	if claim != nil {
		matters = matters || mattersToOthers(claim)
		next = &claimEntry{key: key, object: claim}
		if claim.Status.Allocation != nil {
			next.allocated = c.allocator.allocatedDevices(claim.Status.Allocation)
			next.pods = podsUsing(claim)
		}
		c.linkClaim(next)
	}
	if c.awaited.claimFrees(key, old, next) {
		c.noteFreed()
	}
	c.version++
	return matters
}

func sameClaim(a, b *resourcev1.ResourceClaim) bool {
	return (a.DeletionTimestamp == nil) == (b.DeletionTimestamp == nil) && ownerPod(a) == ownerPod(b) &&
		slices.Equal(a.Status.ReservedFor, b.Status.ReservedFor) &&
		equality.Semantic.DeepEqual(a.Status.Allocation, b.Status.Allocation) && equality.Semantic.DeepEqual(&a.Spec, &b.Spec)
}

// mattersToOthers is false for a claim that was made for one pod and holds nothing yet.
func mattersToOthers(claim *resourcev1.ResourceClaim) bool {
	return claim.Status.Allocation != nil || claim.GenerateName == "" || ownerPod(claim) == ""
}

func ownerPod(claim *resourcev1.ResourceClaim) string {
	if owner := metav1.GetControllerOfNoCopy(claim); owner != nil && owner.Kind == "Pod" {
		return owner.Name
	}
	return ""
}

func podsUsing(claim *resourcev1.ResourceClaim) []types.NamespacedName {
	var pods []types.NamespacedName
	namespace := keyOf(claim).Namespace
	for _, consumer := range claim.Status.ReservedFor {
		if consumer.APIGroup != corev1.GroupName || consumer.Resource != "pods" {
			return nil
		}
		pods = append(pods, types.NamespacedName{Namespace: namespace, Name: consumer.Name})
	}
	if name := ownerPod(claim); len(pods) == 0 && name != "" {
		pods = append(pods, types.NamespacedName{Namespace: namespace, Name: name})
	}
	return pods
}

func (c *Cluster) linkClaim(claim *claimEntry) {
	c.claims[claim.key] = claim
	for _, device := range claim.allocated {
		if pool := c.pools.entry(device.pool); !slices.Contains(pool.claims, claim) {
			pool.claims = append(pool.claims, claim)
		}
	}
	for _, pod := range claim.pods {
		c.claimsOf[pod] = append(c.claimsOf[pod], claim)
	}
	c.touchClaim(claim)
}

func (c *Cluster) unlinkClaim(claim *claimEntry) {
	c.touchClaim(claim)
	delete(c.claims, claim.key)
	c.abandoned.Delete(claim)
	for _, device := range claim.allocated {
		if pool := c.pools.entries[device.pool]; pool != nil {
			pool.claims = without(pool.claims, claim)
			c.pools.forgetIfUnused(pool)
		}
	}
	for _, pod := range claim.pods {
		c.claimsOf[pod] = without(c.claimsOf[pod], claim)
		if len(c.claimsOf[pod]) == 0 {
			delete(c.claimsOf, pod)
		}
	}
}

// touchClaim notes a change in what the claim holds, or in who keeps it allocated.
func (c *Cluster) touchClaim(claim *claimEntry) {
	c.version++
	c.abandoned.Delete(claim)
	if len(claim.pods) > 0 && !slices.ContainsFunc(claim.pods, func(pod types.NamespacedName) bool { return c.pods[pod] != nil }) {
		c.abandoned.Insert(claim)
	}
	for _, device := range claim.allocated {
		entry := c.pools.entries[device.pool]
		entry.state = nil
		if entry.pool != nil && entry.pool.node != "" {
			c.touch(entry.pool.node)
		}
	}
}

// ConsumersOf returns whom a claim was reserved for when it was last set.
func (c *Cluster) ConsumersOf(claim *resourcev1.ResourceClaim) []resourcev1.ResourceClaimConsumerReference {
	if entry := c.claims[keyOf(claim)]; entry != nil {
		return entry.object.Status.ReservedFor
	}
	return nil
}

// HasAbandonedClaims reports whether some claim is still allocated although its
// pods have all ended or are gone. Kubernetes is about to free such a claim.
func (c *Cluster) HasAbandonedClaims() bool { return len(c.abandoned) > 0 }

// allocatedDevices lists what an allocation occupies. Admin access occupies nothing.
func (a *allocator) allocatedDevices(allocation *resourcev1.AllocationResult) []allocatedDevice {
	allocated := make([]allocatedDevice, 0, len(allocation.Devices.Results))
	for _, result := range allocation.Devices.Results {
		if ptr.Deref(result.AdminAccess, false) {
			continue
		}
		device := allocatedDevice{pool: poolID{result.Driver, result.Pool}, name: result.Device}
		if result.ShareID != nil && a.features.ConsumableCapacity {
			device.shared = true
			device.consumed = result.ConsumedCapacity
		}
		allocated = append(allocated, device)
	}
	return allocated
}
