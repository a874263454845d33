package pinning

import (
	"cmp"
	"strings"
)

// The annotations by which a pod keeps Cluster Autoscaler and Karpenter from removing its node.
const (
	AnnotationSafeToEvict  = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	AnnotationDoNotDisrupt = "karpenter.sh/do-not-disrupt"
)

// AgainstConsolidation returns the annotations that a pod lacks for no autoscaler to evict
// it. It returns none if the pod or its job allows either autoscaler to.
func AgainstConsolidation(pod, job map[string]string) map[string]string {
	added := map[string]string{}
	for _, a := range []struct{ key, keeps, allows string }{{AnnotationSafeToEvict, "false", "true"}, {AnnotationDoNotDisrupt, "true", "false"}} {
		value := cmp.Or(pod[a.key], job[a.key], a.keeps)
		if strings.EqualFold(value, a.allows) {
			return nil
		}
		if pod[a.key] == "" {
			added[a.key] = value
		}
	}
	return added
}
