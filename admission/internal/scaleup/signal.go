package scaleup

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/names"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// LabelSignal holds the key of the signal that an object belongs to.
const LabelSignal = "gpugate.dev/signal"

// Signal is one standing request to the autoscaler: for a pool, shared by all
// jobs that wait for it, or for a single job.
type Signal struct {
	Key string
	// Pool is the GPUPool that is asked to grow, if one is.
	Pool   string
	Groups []Group
	// Request, if set, sends the groups as a ProvisioningRequest and not as pods.
	Request  *Request
	Excluded Exclusion
	Settings Settings
}

// Group is a number of like placeholders.
type Group struct {
	Count int
	// Spec holds only what matters to scheduling.
	Spec   corev1.PodSpec
	Claims []Claim
	// Repels tags the group's pods so that no two with one tag share a node.
	Repels []string
}

// Claim is a claim that placeholders make.
type Claim struct {
	// Shared, if set, names the one claim that all placeholders use.
	Shared string
	Spec   resourcev1.ResourceClaimSpec
}

// UnboundKey is the key of the signal that keeps the nodes of pods that are not bound yet.
const UnboundKey = "unbound-pods"

// PoolKey is the key of a pool's signal.
func PoolKey(pool string) string { return "pool-" + names.Hash(pool) }

// JobKey is the key of a job's own signal.
func JobKey(job types.UID) string { return "job-" + names.Hash(job) }

// KeyOfName returns the key of the signal that an object is named after.
func KeyOfName(name string) string {
	parts := strings.SplitN(name, "-", 3)
	return strings.Join(parts[:min(2, len(parts))], "-")
}

// Size counts the signal's placeholders.
func (s *Signal) Size() int {
	var size int
	for _, group := range s.Groups {
		size += group.Count
	}
	return size
}

// Objects is a signal as the API server holds it. Each name is derived from the
// object's content, so that sending a signal twice cannot double it.
type Objects struct {
	Templates    []*resourcev1.ResourceClaimTemplate
	Claims       []*resourcev1.ResourceClaim
	PodTemplates []*corev1.PodTemplate
	Pods         []*corev1.Pod
}

// Objects returns the objects of a signal, which may be nil. A ProvisioningRequest
// itself comes from RequestObject.
func (s *Signal) Objects() Objects {
	var objects Objects
	switch {
	case s == nil:
	case s.Request != nil:
		objects, _ = s.requestObjects()
	default:
		hashes := sets.New[string]()
		for i := range s.Groups {
			s.addPods(&objects, i, hashes)
		}
	}
	return objects
}

func (s *Signal) addPods(objects *Objects, index int, hashes sets.Set[string]) {
	group := s.Groups[index]
	spec := group.podSpec(s.Settings)
	for i, claim := range group.Claims {
		reference := corev1.PodResourceClaim{Name: fmt.Sprintf("claim-%d", i)}
		if claim.Shared != "" {
			reference.ResourceClaimName = new(s.addClaim(objects, claim, claim.Shared))
		} else {
			template := &resourcev1.ResourceClaimTemplate{ObjectMeta: s.meta(names.Hash(index, i, claim))}
			template.Spec.Spec = claim.Spec
			objects.Templates = append(objects.Templates, template)
			reference.ResourceClaimTemplateName = &template.Name
		}
		spec.ResourceClaims = append(spec.ResourceClaims, reference)
	}
	// The gate keeps the pod from ever being bound or given a device.
	spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: v1alpha1.LabelPlaceholder}}

	hash := names.Hash(spec, group.Repels, s.Settings.Labels)
	for hashes.Has(hash) {
		hash = names.Hash(hash)
	}
	hashes.Insert(hash)
	for i := range group.Count {
		pod := &corev1.Pod{ObjectMeta: s.meta(fmt.Sprintf("%s-%d", hash, i)), Spec: spec}
		group.tag(pod.Labels)
		objects.Pods = append(objects.Pods, s.Excluded.Amend(pod))
	}
}

// addClaim adds the claim unless one of that identity is there, and returns its name.
func (s *Signal) addClaim(objects *Objects, claim Claim, identity string) string {
	meta := s.meta(names.Hash(identity, claim.Spec))
	for _, existing := range objects.Claims {
		if existing.Name == meta.Name {
			return meta.Name
		}
	}
	objects.Claims = append(objects.Claims, &resourcev1.ResourceClaim{ObjectMeta: meta, Spec: claim.Spec})
	return meta.Name
}

func (s *Signal) meta(suffix string) metav1.ObjectMeta {
	labels := overlay(s.Settings.Labels, map[string]string{v1alpha1.LabelPlaceholder: "true", LabelSignal: s.Key})
	if s.Pool != "" {
		labels[v1alpha1.LabelPool] = s.Pool
	}
	return metav1.ObjectMeta{Name: s.Key + "-" + suffix, Labels: labels}
}
