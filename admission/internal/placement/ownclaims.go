package placement

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// WithClaimsOf returns the pod with the claims that were made for an existing one, where
// those are not what their template says now. Otherwise it returns the pod itself.
func (c *Cluster) WithClaimsOf(pod *Pod, existing *corev1.Pod) *Pod {
	own := map[string]*claimSpec{}
	for _, status := range existing.Status.ResourceClaimStatuses {
		claim := c.claims[pod.refersTo(ptr.Deref(status.ResourceClaimName, ""))]
		for _, reference := range pod.object.Spec.ResourceClaims {
			if claim == nil || reference.Name != status.Name || reference.ResourceClaimTemplateName == nil {
				continue
			}
			spec := newClaimSpec(&claim.object.Spec)
			if template := c.resolver.templates[pod.refersTo(*reference.ResourceClaimTemplateName)]; template == nil || template.encoded != spec.encoded {
				own[reference.Name] = spec
			}
		}
	}
	if len(own) == 0 {
		return pod
	}
	claimed := NewPod(pod.object)
	claimed.ownClaims = own
	return claimed
}

func (r *claimResolver) ownClaim(name string, spec *claimSpec) (*podClaim, error) {
	requests, err := r.classes.compile(&spec.spec)
	return &podClaim{claimSpec: spec, name: name, requests: requests}, err
}
