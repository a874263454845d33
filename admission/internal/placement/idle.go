package placement

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
)

// HasDevicesInUse reports whether a pod that is no DaemonSet's uses a device on the node.
func (c *Cluster) HasDevicesInUse(node string) bool {
	entry := c.nodes[node]
	return entry != nil && slices.ContainsFunc(entry.pods, func(pod *podEntry) bool {
		return pod.daemonSet == (types.NamespacedName{}) && (len(c.claimsOf[pod.key]) > 0 ||
			slices.ContainsFunc(pod.requests, func(a amount) bool { return strings.Contains(string(a.name), "/") }))
	})
}
