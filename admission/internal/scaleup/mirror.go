package scaleup

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	resourcehelpers "k8s.io/component-helpers/resource"

	"github.com/gpugate/gpugate/admission/internal/names"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Mirror makes placeholders that need what a job's pods need, for the
// autoscaler to choose the pool and the number. It copies from an allow-list, so
// nothing else of the job reaches gpugate's namespace.
type Mirror struct {
	Key         string
	StartupKeys []string
	// Within, if set, are labels that new nodes must have.
	Within map[string]string
	// Outside are sets of labels, each of which rules a node out.
	Outside    []map[string]string
	Autoscaler v1alpha1.Autoscaler
	// SameLabel, if set, keeps all placeholders under one value of it.
	SameLabel string
	// Served reports whether existing nodes have devices of a class.
	Served func(class string) bool
	// ClassBehind returns the DeviceClass that provides an extended resource, or ""
	// if none does or a device plugin does too.
	ClassBehind func(corev1.ResourceName) string
}

// Group mirrors count pods of one shape.
func (m *Mirror) Group(pod *corev1.Pod, needs *placement.Needs, count int) Group {
	requests := resourcehelpers.PodRequests(pod, resourcehelpers.PodResourcesOptions{})
	claims := slices.Concat(needs.Claims, m.takeOutDevices(requests))
	limits := maps.Clone(requests)
	// Only these may be requested without an equal limit.
	maps.DeleteFunc(limits, func(name corev1.ResourceName, _ resource.Quantity) bool {
		return name == corev1.ResourceCPU || name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage
	})

	group := Group{Count: count, Claims: m.claims(claims), Repels: m.repels(pod)}
	spec := &group.Spec
	spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests, Limits: limits}}}
	spec.NodeSelector = labels.Merge(pod.Spec.NodeSelector, m.Within)
	spec.Tolerations = slices.Concat(pod.Spec.Tolerations, tolerate(m.StartupKeys))

	for _, selector := range nodeSelectorsOf(pod, needs) {
		requireOneOf(spec, selector.NodeSelectorTerms)
	}
	for _, ruledOut := range m.Outside {
		requireOneOf(spec, anyLabelDiffers(ruledOut))
	}
	if m.SameLabel != "" {
		if spec.Affinity == nil {
			spec.Affinity = &corev1.Affinity{}
		}
		spec.Affinity.PodAffinity = &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
			LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{LabelSignal: m.Key}},
			TopologyKey:   m.SameLabel,
		}}}
	}
	return group
}

// takeOutDevices turns requests that DRA serves into claims. The autoscaler gives
// such a request no devices, so it would fit any number of them on one node.
func (m *Mirror) takeOutDevices(requests corev1.ResourceList) (claims []placement.Claim) {
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		if class, count := m.ClassBehind(name), requests[name]; class != "" && !count.IsZero() {
			delete(requests, name)
			request := resourcev1.DeviceRequest{Name: "devices", Exactly: &resourcev1.ExactDeviceRequest{
				DeviceClassName: class, AllocationMode: resourcev1.DeviceAllocationModeExactCount, Count: count.Value(),
			}}
			claims = append(claims, placement.Claim{Spec: resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{request}}}})
		}
	}
	return claims
}

func nodeSelectorsOf(pod *corev1.Pod, needs *placement.Needs) []*corev1.NodeSelector {
	selectors := slices.Clone(needs.NodeSelectors)
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		selectors = append(selectors, affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	return slices.DeleteFunc(selectors, func(s *corev1.NodeSelector) bool { return s == nil || len(s.NodeSelectorTerms) == 0 })
}

// LabelsRead returns the node labels that decide where a pod may go, sorted.
func LabelsRead(pod *corev1.Pod, needs *placement.Needs) []string {
	keys := slices.AppendSeq(topologyKeys(pod), maps.Keys(pod.Spec.NodeSelector))
	for _, selector := range nodeSelectorsOf(pod, needs) {
		for _, term := range selector.NodeSelectorTerms {
			for _, expression := range term.MatchExpressions {
				keys = append(keys, expression.Key)
			}
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func anyLabelDiffers(from map[string]string) []corev1.NodeSelectorTerm {
	var terms []corev1.NodeSelectorTerm
	for _, key := range slices.Sorted(maps.Keys(from)) {
		terms = append(terms, corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: key, Operator: corev1.NodeSelectorOpNotIn, Values: []string{from[key]}},
		}})
	}
	return terms
}

// repels stands in for host ports, which the restricted Pod Security level
// forbids, and for anti-affinity to the job's own labels, which are not copied.
func (m *Mirror) repels(pod *corev1.Pod) []string {
	var tags []string
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, port := range container.Ports {
			if port.HostPort != 0 {
				tags = append(tags, strings.ToLower(fmt.Sprintf("port-%d%s", port.HostPort, port.Protocol)))
			}
		}
	}
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.PodAntiAffinity != nil {
		for _, term := range affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
			selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
			if err == nil && term.TopologyKey == corev1.LabelHostname && selector.Matches(labels.Set(pod.Labels)) {
				tags = append(tags, "apart-"+names.Hash(pod.Namespace, selector.String()))
			}
		}
	}
	slices.Sort(tags)
	return slices.Compact(tags)
}

// claims leaves out those whose devices no node has, if another remains: one
// claim that its template cannot serve makes the autoscaler buy nothing.
func (m *Mirror) claims(claims []placement.Claim) []Claim {
	var all, served []Claim
	for _, claim := range claims {
		if claim.Allocated {
			continue
		}
		spec, classes := withoutPrivileges(claim.Spec)
		if len(spec.Devices.Requests) == 0 {
			continue
		}
		mirrored := Claim{Shared: claim.Named, Spec: spec}
		all = append(all, mirrored)
		if slices.ContainsFunc(classes, m.Served) {
			served = append(served, mirrored)
		}
	}
	if len(served) > 0 {
		return served
	}
	return all
}

// withoutPrivileges drops opaque configuration, and requests for admin access,
// which take no device away from anyone. It also returns the classes that remain.
func withoutPrivileges(original resourcev1.ResourceClaimSpec) (resourcev1.ResourceClaimSpec, []string) {
	var spec resourcev1.ResourceClaimSpec
	var classes, dropped []string
	for _, request := range original.Devices.Requests {
		if exactly := request.Exactly; exactly != nil {
			if exactly.AdminAccess != nil && *exactly.AdminAccess {
				dropped = append(dropped, request.Name)
				continue
			}
			classes = append(classes, exactly.DeviceClassName)
		}
		for _, alternative := range request.FirstAvailable {
			classes = append(classes, alternative.DeviceClassName)
		}
		spec.Devices.Requests = append(spec.Devices.Requests, request)
	}
	for _, constraint := range original.Devices.Constraints {
		forAll := len(constraint.Requests) == 0
		constraint.Requests = slices.DeleteFunc(slices.Clone(constraint.Requests), func(name string) bool { return slices.Contains(dropped, name) })
		if forAll || len(constraint.Requests) > 0 {
			spec.Devices.Constraints = append(spec.Devices.Constraints, constraint)
		}
	}
	return spec, classes
}
