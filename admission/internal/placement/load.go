package placement

import (
	"cmp"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/podstate"
)

// podEntry is a real pod that has not ended. One with no node is no load,
// but its claims may be allocated already.
type podEntry struct {
	podInfo
	key   types.NamespacedName
	owner types.UID
	node  string
	// daemonSet is set if one controls the pod, and it is bound.
	daemonSet types.NamespacedName
	// volumeClaims are those that the pod mounts, if it is bound.
	volumeClaims []types.NamespacedName
}

// ownerEntry is what View.Without can take away.
type ownerEntry struct {
	since   uint64
	pods    sets.Set[*podEntry]
	planned []*plannedPod
}

// SetPod is Set for a pod. Only bound or nominated pods that have not ended are load. The
// owner, which may be empty, is what View.Without asks about.
func (c *Cluster) SetPod(pod *corev1.Pod, owner types.UID) bool {
	key := keyOf(pod)
	if podstate.HasEnded(pod) {
		return c.replacePod(key, nil)
	}
	entry := &podEntry{key: key, owner: owner, node: cmp.Or(pod.Spec.NodeName, nominatedNode(pod))}
	if entry.node != "" {
		pod = withDefaults(pod)
		entry.daemonSet = daemonSetOf(pod)
		entry.volumeClaims = volumeClaimsOf(pod)
		// The API server has validated a bound pod's selectors.
		entry.podInfo, _ = newPodInfo(pod, resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{
			UseStatusResources: true, InPlacePodLevelResourcesVerticalScalingEnabled: true,
		}))
	}
	return c.replacePod(key, entry)
}

// nominatedNode returns the node that the scheduler keeps for a pod that has preempted
// there. A pod that gpugate has nominated counts by its assignment.
func nominatedNode(pod *corev1.Pod) string {
	if len(pod.Spec.SchedulingGates) > 0 || pod.DeletionTimestamp != nil || pod.Annotations[v1alpha1.AnnotationStamp] != "" {
		return ""
	}
	return pod.Status.NominatedNodeName
}

func (c *Cluster) replacePod(key types.NamespacedName, next *podEntry) bool {
	old := c.pods[key]
	if reflect.DeepEqual(old, next) {
		return false
	}
	before := c.version
	if c.podFrees(key, old, next) {
		c.noteFreed()
	}
	if old != nil {
		c.owners[old.owner].pods.Delete(old)
		if old.node != "" {
			node := c.touch(old.node)
			node.pods = without(node.pods, old)
			c.storage.deleteUser(old)
		}
	}
	store(c.pods, key, next)
	if next != nil {
		c.owner(next.owner).pods.Insert(next)
		if next.node != "" {
			node := c.touch(next.node)
			node.pods = append(node.pods, next)
			c.storage.addUser(next)
		}
	}
	if old != nil {
		c.forgetIfIdle(old.owner)
	}
	for _, claim := range c.claimsOf[key] {
		c.touchClaim(claim)
	}
	return c.version != before
}

func (c *Cluster) owner(uid types.UID) *ownerEntry {
	entry := c.owners[uid]
	if entry == nil {
		// The entry is dated with the change that first makes it matter.
		entry = &ownerEntry{since: c.version + 1, pods: sets.New[*podEntry]()}
		c.owners[uid] = entry
	}
	return entry
}

func (c *Cluster) forgetIfIdle(uid types.UID) {
	if entry := c.owners[uid]; len(entry.pods)+len(entry.planned) == 0 {
		delete(c.owners, uid)
	}
}

func without[T comparable](list []T, element T) []T {
	return slices.DeleteFunc(list, func(e T) bool { return e == element })
}
