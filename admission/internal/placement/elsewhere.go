package placement

import "fmt"

// NeedsElsewhere is Needs for a pod that will run in another cluster, whose classes
// and volumes are unknown here. It sets only Least and Likely.
func (c *Cluster) NeedsElsewhere(pod *Pod) (*Needs, error) {
	if pod.err != nil {
		return nil, pod.err
	}
	needs := &Needs{}
	needs.Least.Resources = pod.requestList
	needs.Likely.Resources = pod.requestList
	for _, reference := range pod.object.Spec.ResourceClaims {
		name := reference.ResourceClaimTemplateName
		if name == nil {
			return nil, fmt.Errorf("resource claim %q names a ResourceClaim, which cannot move to another cluster: use a ResourceClaimTemplate", reference.Name)
		}
		template := c.resolver.templates[pod.refersTo(*name)]
		if template == nil {
			return nil, fmt.Errorf("ResourceClaimTemplate %q does not exist in namespace %q", *name, pod.namespace)
		}
		for _, request := range requestsIn(&template.spec) {
			if len(request) > 0 {
				c.classes.estimate(needs, &podClaim{requests: []deviceRequest{request}})
			}
		}
	}
	return needs, nil
}
