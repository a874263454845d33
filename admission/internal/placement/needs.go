package placement

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Needs is a pod's resolved pod, as far as it is known without a node.
type Needs struct {
	// Key is equal for pods whose claims are alike, and empty for a pod that gets no device from DRA.
	Key string
	// Least is a lower bound of Assignment.Usage: mode All counts one device, and
	// firstAvailable and shares of a device count nothing.
	Least v1alpha1.Usage
	// Likely is Least with each firstAvailable's first choice, and a share as a whole device.
	Likely v1alpha1.Usage
	// Claims are the pod's claims, defaulted, in the pod's order.
	Claims []Claim
	// NodeSelectors come from allocated named claims, bound volumes and allowedTopologies. Each must match.
	NodeSelectors []*corev1.NodeSelector
}

// Claim is one of a pod's claims.
type Claim struct {
	// Named is the ResourceClaim's name, or empty if it comes from a template.
	Named     string
	Allocated bool
	Spec      resourcev1.ResourceClaimSpec
}

// Needs resolves the pod's claims and volumes, and is cached. The error says why
// the pod cannot be judged even with no node at all: a missing template, claim,
// class or volume claim, CEL that does not compile, a disabled feature.
func (c *Cluster) Needs(pod *Pod) (*Needs, error) {
	resolved := c.resolve(pod)
	if resolved.err != nil {
		return nil, resolved.err
	}
	return &resolved.needs, nil
}

// summarize fills in what follows from the resolved pod's claims.
func (r *claimResolver) summarize(resolved *resolvedPod) {
	needs := &resolved.needs
	needs.Least.Resources = resolved.pod.requestList
	needs.Likely.Resources = resolved.pod.requestList
	key := sha256.New()
	for _, claim := range resolved.claims {
		summary := Claim{Allocated: claim.real.allocated, Spec: claim.spec}
		if claim.entry != nil {
			summary.Named = claim.name
			fmt.Fprint(key, claim.entry.key)
		}
		fmt.Fprintf(key, "%q%q", claim.extended, claim.encoded)
		if claim.extended != "" {
			continue
		}
		needs.Claims = append(needs.Claims, summary)
		r.classes.estimate(needs, claim)
		if claim.real.nodes != nil {
			needs.NodeSelectors = append(needs.NodeSelectors, claim.entry.object.Status.Allocation.NodeSelector)
		}
	}
	if len(resolved.claims) > 0 {
		needs.Key = hex.EncodeToString(key.Sum(nil)[:12])
	}
	// Past the budget, every further pool is taken to concern the pod.
	b := r.allocator.newBudget(context.Background(), baseSteps)
	for i, entry := range r.pools.spanning {
		if slices.ContainsFunc(resolved.claims, func(claim *podClaim) bool { return r.concerns(b, claim, entry.pool) }) {
			resolved.spanning = append(resolved.spanning, i)
		}
	}
}

// concerns reports whether the pool could change how the claim is allocated.
func (r *claimResolver) concerns(b *budget, claim *podClaim, p *pool) bool {
	return slices.ContainsFunc(slices.Concat(claim.requests...), func(choice choice) bool {
		found := r.allocator.match(b, choice.selector, p)
		// Mode All fails beside any pool that is incomplete or invalid.
		return choice.all || !p.complete || p.err != nil || found.matched > 0 || found.err != nil
	})
}
