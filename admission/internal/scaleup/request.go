package scaleup

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	provisioningv1 "k8s.io/autoscaler/cluster-autoscaler/apis/provisioningrequest/autoscaling.x-k8s.io/v1"

	"github.com/gpugate/gpugate/admission/internal/names"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// MaxPodSets is the most that a ProvisioningRequest may have.
const MaxPodSets = 32

const (
	defaultClass = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
	labelNeed    = "gpugate.dev/need"
)

// Request is how a signal is sent as a ProvisioningRequest.
type Request struct {
	Class      string
	Parameters map[string]string
	// Need identifies what the job lacks. It stays the same while the nodes that
	// were asked for arrive, although the signal's groups shrink.
	Need string
}

// NewRequest returns the Request of a queue for a need.
func NewRequest(policy v1alpha1.ScaleUpPolicy, need ...any) *Request {
	class := cmp.Or(policy.ProvisioningClassName, defaultClass)
	return &Request{Class: class, Parameters: policy.Parameters, Need: names.Hash(class, policy.Parameters, need)}
}

// PodSets counts the pod sets that the signal takes as a ProvisioningRequest.
func (s *Signal) PodSets() int {
	var count int
	for _, group := range s.Groups {
		sets, _ := group.split()
		count += sets
	}
	return count
}

// split gives each pod with claims a pod set of its own. The autoscaler cannot
// follow a claim template here, and pods that named one claim would share it.
func (g *Group) split() (sets, podsPerSet int) {
	if len(g.Claims) > 0 || g.Count == 0 {
		return g.Count, 1
	}
	return 1, g.Count
}

func (s *Signal) requestObjects() (Objects, []provisioningv1.PodSet) {
	var objects Objects
	var podSets []provisioningv1.PodSet
	for index, group := range s.Groups {
		sets, podsPerSet := group.split()
		for set := range sets {
			spec := group.podSpec(s.Settings)
			s.Excluded.addTo(&spec, 0)
			for i, claim := range group.Claims {
				name := s.addClaim(&objects, claim, cmp.Or(claim.Shared, fmt.Sprint(index, "/", set, "/", i)))
				spec.ResourceClaims = append(spec.ResourceClaims, corev1.PodResourceClaim{Name: fmt.Sprintf("claim-%d", i), ResourceClaimName: &name})
			}
			template := &corev1.PodTemplate{ObjectMeta: s.meta(names.Hash(index, set, spec))}
			template.Template.Spec = spec
			template.Template.Labels = overlay(s.Settings.Labels, map[string]string{LabelSignal: s.Key})
			group.tag(template.Template.Labels)
			objects.PodTemplates = append(objects.PodTemplates, template)
			podSets = append(podSets, provisioningv1.PodSet{PodTemplateRef: provisioningv1.Reference{Name: template.Name}, Count: int32(podsPerSet)})
		}
	}
	return objects, podSets
}

// RequestObject returns the ProvisioningRequest of a signal, which may be nil, or
// nil if it needs none.
func (s *Signal) RequestObject() *provisioningv1.ProvisioningRequest {
	if s == nil || s.Request == nil || s.Size() == 0 {
		return nil
	}
	_, podSets := s.requestObjects()
	request := &provisioningv1.ProvisioningRequest{ObjectMeta: s.meta(names.Hash(s.Request.Need, podSets))}
	request.SetGroupVersionKind(provisioningv1.SchemeGroupVersion.WithKind("ProvisioningRequest"))
	request.Labels[labelNeed] = s.Request.Need
	request.Spec = provisioningv1.ProvisioningRequestSpec{ProvisioningClassName: s.Request.Class, PodSets: podSets}
	for key, value := range s.Request.Parameters {
		if request.Spec.Parameters == nil {
			request.Spec.Parameters = map[string]provisioningv1.Parameter{}
		}
		request.Spec.Parameters[key] = provisioningv1.Parameter(value)
	}
	return request
}

// StillServes reports whether an existing request should stand. One whose booking
// has ended is replaced by one for only what is still missing.
func (s *Signal) StillServes(existing *provisioningv1.ProvisioningRequest) bool {
	conditions := existing.Status.Conditions
	return s != nil && s.Request != nil && existing.Labels[labelNeed] == s.Request.Need &&
		!meta.IsStatusConditionTrue(conditions, provisioningv1.BookingExpired) &&
		!meta.IsStatusConditionTrue(conditions, provisioningv1.CapacityRevoked)
}
