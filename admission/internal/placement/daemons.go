package placement

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// daemon is the pod that a DaemonSet wants on every node that suits it.
type daemon struct {
	key types.NamespacedName
	pod *Pod
	// content stands for what placement reads of the pod.
	content digest
}

func newDaemon(set *appsv1.DaemonSet) *daemon {
	key := keyOf(set)
	template := set.Spec.Template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Labels: template.Labels}, Spec: template.Spec}
	stripPod(pod)
	pod.Spec.NodeSelector = template.Spec.NodeSelector
	pod.Spec.Tolerations = append(template.Spec.Tolerations, daemonTolerations(pod.Spec.HostNetwork)...)
	return &daemon{key: key, pod: NewPod(pod), content: digestBytes(encode(pod))}
}

// daemonTolerations are those that the DaemonSet controller gives every pod.
func daemonTolerations(hostNetwork bool) []corev1.Toleration {
	var tolerations []corev1.Toleration
	add := func(effect corev1.TaintEffect, keys ...string) {
		for _, key := range keys {
			tolerations = append(tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: effect})
		}
	}
	add(corev1.TaintEffectNoExecute, corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable)
	add(corev1.TaintEffectNoSchedule, corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure, corev1.TaintNodeUnschedulable)
	if hostNetwork {
		add(corev1.TaintEffectNoSchedule, corev1.TaintNodeNetworkUnavailable)
	}
	return tolerations
}

// daemonSetOf returns the DaemonSet that controls the pod, or the zero name.
func daemonSetOf(pod *corev1.Pod) types.NamespacedName {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "DaemonSet" {
		return types.NamespacedName{Namespace: pod.Namespace, Name: owner.Name}
	}
	return types.NamespacedName{}
}

// daemonTable knows which DaemonSets' pods have yet to land on a node.
type daemonTable struct {
	filter nodeFilter
	sorted []*daemon
}

func (t *daemonTable) find(key types.NamespacedName) (index int, found bool) {
	return slices.BinarySearchFunc(t.sorted, key, func(d *daemon, key types.NamespacedName) int {
		return cmp.Or(cmp.Compare(d.key.Namespace, key.Namespace), cmp.Compare(d.key.Name, key.Name))
	})
}

// set stores a DaemonSet, or deletes it if nil. Both results are nil if its pod is as before.
func (t *daemonTable) set(key types.NamespacedName, set *appsv1.DaemonSet) (old, next *daemon) {
	i, found := t.find(key)
	if found {
		old = t.sorted[i]
	}
	if set != nil && set.DeletionTimestamp == nil {
		next = newDaemon(set)
	}
	if old == next || old != nil && next != nil && old.content == next.content {
		return nil, nil
	}
	if old != nil {
		t.sorted = slices.Delete(t.sorted, i, i+1)
	}
	if next != nil {
		t.sorted = slices.Insert(t.sorted, i, next)
	}
	return old, next
}

func (c *Cluster) replaceDaemonSet(key types.NamespacedName, set *appsv1.DaemonSet) bool {
	old, next := c.daemons.set(key, set)
	if old == next {
		return false
	}
	changed, frees := false, false
	for name, entry := range c.nodes {
		was := old != nil && c.daemons.isExpected(old, entry)
		if was || next != nil && c.daemons.isExpected(next, entry) {
			c.touch(name)
			changed = true
		}
		frees = frees || was
	}
	if frees {
		c.noteFreed()
	}
	return changed
}

// isExpected reports whether the daemon's pod has yet to land on the node, now or once the node has started.
func (t *daemonTable) isExpected(d *daemon, entry *nodeEntry) bool {
	return entry.staticInfo != nil && entry.staticInfo.tier != unusable &&
		!slices.ContainsFunc(entry.pods, func(pod *podEntry) bool { return pod.daemonSet == d.key }) &&
		t.filter.checkStatic(entry.staticInfo, d.pod).none()
}

// expectedOn returns the DaemonSets' pods that have yet to land on a real node.
func (t *daemonTable) expectedOn(name string, entry *nodeEntry) []*plannedPod {
	var planned []*plannedPod
	for i, d := range t.sorted {
		if t.isExpected(d, entry) {
			planned = append(planned, &plannedPod{kind: daemonPod, index: i, pod: d.pod, node: name})
		}
	}
	return planned
}

// landsSmaller reports whether a DaemonSet's pod that is new to a node takes less than was expected there.
func (t *daemonTable) landsSmaller(pod *podEntry) bool {
	i, found := t.find(pod.daemonSet)
	if !found {
		return false
	}
	expected := t.sorted[i].pod
	return pod.requests.lacksSomeOf(expected.requests) || len(pod.ports) < len(expected.ports) || len(expected.object.Spec.ResourceClaims) > 0
}
