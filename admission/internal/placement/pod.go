package placement

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// Pod is a pod shape, prepared once and placed many times. Its claims and
// volumes are looked up when it is placed.
type Pod struct {
	podInfo
	object             *corev1.Pod
	requestList        corev1.ResourceList
	nodeAffinity       nodeaffinity.RequiredNodeAffinity
	affinity           []affinityTerm
	spread, softSpread []spreadConstraint
	// preferredNodes may be nil.
	preferredNodes *nodeaffinity.PreferredSchedulingTerms
	err            error

	// resolvedPod is the last resolution of the pod's references. Keeping it here
	// lets it go away with the pod.
	resolved *resolvedPod
	// ownClaims replace the templates of the claims with those names.
	ownClaims map[string]*claimSpec
}

// podInfo is what a pod on a node means to other pods.
type podInfo struct {
	namespace    string
	labels       map[string]string
	terminating  bool
	requests     amounts
	ports        []hostPort
	antiAffinity []affinityTerm
	preferred    []weightedTerm
}

// hasTerms reports whether the pod can bear on one that has no rules of its own.
func (p *podInfo) hasTerms() bool { return len(p.antiAffinity)+len(p.preferred) > 0 }

// NewPod prepares a pod, which has its namespace set. It applies the API
// server's defaults that matter here, so a bare template will do.
func NewPod(pod *corev1.Pod) *Pod {
	pod = withDefaults(pod)
	p := &Pod{object: pod, requestList: requestsOf(pod), nodeAffinity: nodeaffinity.GetRequiredNodeAffinity(pod)}
	var errs [6]error
	p.podInfo, errs[0] = newPodInfo(pod, p.requestList)
	p.spread, errs[1] = newSpreadConstraints(pod, false)
	p.softSpread, errs[2] = newSpreadConstraints(pod, true)
	if affinity := pod.Spec.Affinity; affinity != nil {
		if affinity.PodAffinity != nil {
			p.affinity, errs[3] = newAffinityTerms(pod, affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
		}
		if node := affinity.NodeAffinity; node != nil && node.RequiredDuringSchedulingIgnoredDuringExecution != nil {
			_, errs[4] = nodeaffinity.NewNodeSelector(node.RequiredDuringSchedulingIgnoredDuringExecution)
		}
		if node := affinity.NodeAffinity; node != nil && len(node.PreferredDuringSchedulingIgnoredDuringExecution) > 0 {
			p.preferredNodes, errs[5] = nodeaffinity.NewPreferredSchedulingTerms(node.PreferredDuringSchedulingIgnoredDuringExecution)
		}
	}
	p.err = errors.Join(errs[:]...)
	return p
}

// Object returns the pod with those defaults. It must not be modified.
func (p *Pod) Object() *corev1.Pod { return p.object }

func (p *Pod) namesClaims() bool {
	return slices.ContainsFunc(p.object.Spec.ResourceClaims, func(c corev1.PodResourceClaim) bool { return c.ResourceClaimName != nil })
}

func requestsOf(pod *corev1.Pod) corev1.ResourceList {
	return resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
}

// newPodInfo returns what it could make of the pod even with an error.
func newPodInfo(pod *corev1.Pod, requests corev1.ResourceList) (podInfo, error) {
	info := podInfo{
		namespace: pod.Namespace, labels: pod.Labels, terminating: pod.DeletionTimestamp != nil,
		requests: append(amountsOf(requests), amount{corev1.ResourcePods, 1}),
		ports:    hostPortsOf(pod),
	}
	if pod.Spec.Affinity == nil {
		return info, nil
	}
	var errs [2]error
	if anti := pod.Spec.Affinity.PodAntiAffinity; anti != nil {
		info.antiAffinity, errs[0] = newAffinityTerms(pod, anti.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	info.preferred, errs[1] = newWeightedTerms(pod)
	return info, errors.Join(errs[:]...)
}

func keyOf(obj metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: cmp.Or(obj.GetNamespace(), metav1.NamespaceDefault), Name: obj.GetName()}
}

// withDefaults returns a copy that shares what it need not change.
func withDefaults(original *corev1.Pod) *corev1.Pod {
	pod := *original
	pod.Namespace = keyOf(original).Namespace
	pod.Spec.Containers = defaultContainers(pod.Spec.Containers, pod.Spec.HostNetwork)
	pod.Spec.InitContainers = defaultContainers(pod.Spec.InitContainers, pod.Spec.HostNetwork)
	if pod.Spec.Resources != nil && len(pod.Spec.Resources.Limits) > 0 {
		// A pod-level limit stands in for a request only where no container makes one.
		implied := maps.Clone(pod.Spec.Resources.Limits)
		fromContainers := resourcehelper.AggregateContainerRequests(&pod, resourcehelper.PodResourcesOptions{})
		for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
			if quantity, ok := fromContainers[name]; ok {
				implied[name] = quantity
			}
		}
		resources := *pod.Spec.Resources
		resources.Requests = withMissing(resources.Requests, implied)
		pod.Spec.Resources = &resources
	}
	return &pod
}

func defaultContainers(containers []corev1.Container, hostNetwork bool) []corev1.Container {
	containers = slices.Clone(containers)
	for i := range containers {
		c := &containers[i]
		c.Resources.Requests = withMissing(c.Resources.Requests, c.Resources.Limits)
		if hostNetwork {
			c.Ports = slices.Clone(c.Ports)
			for j, port := range c.Ports {
				c.Ports[j].HostPort = cmp.Or(port.HostPort, port.ContainerPort)
			}
		}
	}
	return containers
}

func withMissing(list, defaults corev1.ResourceList) corev1.ResourceList {
	for name := range defaults {
		if _, ok := list[name]; !ok {
			merged := maps.Clone(defaults)
			maps.Copy(merged, list)
			return merged
		}
	}
	return list
}

type hostPort struct {
	ip       string
	protocol corev1.Protocol
	port     int32
}

const anyIP = "0.0.0.0"

func hostPortsOf(pod *corev1.Pod) []hostPort {
	var ports []hostPort
	add := func(container *corev1.Container) {
		for _, p := range container.Ports {
			if p.HostPort > 0 {
				ports = append(ports, hostPort{cmp.Or(p.HostIP, anyIP), cmp.Or(p.Protocol, corev1.ProtocolTCP), p.HostPort})
			}
		}
	}
	for i, c := range pod.Spec.InitContainers {
		if c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			add(&pod.Spec.InitContainers[i])
		}
	}
	for i := range pod.Spec.Containers {
		add(&pod.Spec.Containers[i])
	}
	return ports
}

func (p hostPort) conflicts(other hostPort) bool {
	return p.port == other.port && p.protocol == other.protocol && (p.ip == other.ip || p.ip == anyIP || other.ip == anyIP)
}
