package scaleup

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/gpugate/gpugate/admission/internal/quota"
)

// defaultImage is never pulled, since a placeholder never binds.
const defaultImage = "registry.k8s.io/pause:3.10"

// Settings are what a cluster's policies may demand of placeholders.
type Settings struct {
	Image string `json:"image,omitempty"`
	// Requests are also the limits. They apply where a placeholder has none of its own.
	Requests          corev1.ResourceList `json:"requests,omitempty"`
	Labels            map[string]string   `json:"labels,omitempty"`
	PriorityClassName string              `json:"priorityClassName,omitempty"`
}

// Validate refuses what would change a placeholder's meaning.
func (s Settings) Validate() error {
	for _, key := range slices.Sorted(maps.Keys(s.Labels)) {
		if strings.Contains(key, "gpugate.dev/") {
			return fmt.Errorf("labels: %s is under gpugate's own prefix", key)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Requests)) {
		if quantity := s.Requests[name]; quota.IsAccelerator(name) || quantity.Sign() < 0 {
			return fmt.Errorf("requests: %s must be an amount of cpu, memory or ephemeral-storage that is not negative", name)
		}
	}
	return metav1validation.ValidateLabels(s.Labels, field.NewPath("labels")).ToAggregate()
}

// apply makes a pod that passes the restricted Pod Security level and common policies,
// and has no access to anything.
func (s Settings) apply(spec *corev1.PodSpec) {
	if len(spec.Containers) == 0 {
		spec.Containers = make([]corev1.Container, 1)
	}
	container := &spec.Containers[0]
	container.Name = "placeholder"
	container.Image = cmp.Or(s.Image, defaultImage)
	resources := &container.Resources
	resources.Requests = overlay(s.Requests, resources.Requests)
	for name := range s.Requests {
		resources.Limits = overlay(resources.Limits, corev1.ResourceList{name: resources.Requests[name]})
	}
	// Policies ask for both probes, and some that the two differ.
	probe := func(port int32) *corev1.Probe {
		return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(port)}}}
	}
	container.LivenessProbe = probe(1)
	container.ReadinessProbe = probe(2)
	container.SecurityContext = &corev1.SecurityContext{
		AllowPrivilegeEscalation: new(false),
		ReadOnlyRootFilesystem:   new(true),
		Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
	}
	spec.SecurityContext = &corev1.PodSecurityContext{
		RunAsNonRoot:   new(true),
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
	spec.PriorityClassName = s.PriorityClassName
	spec.AutomountServiceAccountToken = new(false)
	spec.EnableServiceLinks = new(false)
	spec.TerminationGracePeriodSeconds = new(int64(0))
}
