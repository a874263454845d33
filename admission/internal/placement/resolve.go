package placement

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// resolvedPod is a pod with its references resolved.
type resolvedPod struct {
	pod   *Pod
	needs Needs
	err   error
	// claims are the pod's own, and then one for each extended resource that a class provides.
	claims  []*podClaim
	volumes []*podVolume
	// contested are the volumes for which it matters what other pods have done.
	contested []*podVolume
	// spanning indexes the spanning pools that may have something for the pod.
	spanning []int
	// claimSets are by the claims that need no allocation, as a bit set.
	claimSets map[uint64]*claimSet

	// sources are the objects that the resolved pod was made of, as they were at version.
	cluster *Cluster
	sources []any
	version uint64

	// workingNodes and cleanAt are what checkSelectors found last.
	workingNodes []string
	cleanAt      uint64
}

// maxClaims is the width of the bit set in resolvedPod.claimSets.
const maxClaims = 64

type podClaim struct {
	*claimSpec
	name     string
	requests []deviceRequest
	// entry and real are set for a named claim.
	entry *claimEntry
	real  claimState
	// extended is set for a claim that stands for an extended resource.
	extended corev1.ResourceName
}

// claimResolver turns a pod's references to claims and templates into requests for devices.
type claimResolver struct {
	allocator *allocator
	classes   *deviceClasses
	pools     *poolTable
	// claims is the Cluster's table, and is only read here.
	claims    map[types.NamespacedName]*claimEntry
	templates map[types.NamespacedName]*claimSpec
}

func (c *Cluster) resolve(pod *Pod) *resolvedPod {
	resolved := pod.resolved
	if resolved != nil && resolved.cluster == c && resolved.version == c.version {
		return resolved
	}
	var buffer [4]any
	sources := c.sourcesOf(pod, buffer[:0])
	if resolved == nil || resolved.cluster != c || resolved.version < c.classesVersion || !slices.Equal(resolved.sources, sources) {
		resolved = &resolvedPod{pod: pod, cluster: c, sources: slices.Clone(sources), claimSets: map[uint64]*claimSet{}}
		resolved.err = cmp.Or(pod.err, c.resolver.resolveClaims(resolved), c.storage.resolveVolumes(resolved))
		if resolved.err == nil {
			c.resolver.summarize(resolved)
		}
		pod.resolved = resolved
	}
	resolved.version = c.version
	return resolved
}

func (c *Cluster) sourcesOf(pod *Pod, sources []any) []any {
	for _, claim := range pod.object.Spec.ResourceClaims {
		if name := claim.ResourceClaimName; name != nil {
			c.awaited.claims.Insert(pod.refersTo(*name))
			entry := c.claims[pod.refersTo(*name)]
			sources = append(sources, entry)
			if entry != nil {
				// What a share is charged depends on its device.
				for _, device := range entry.allocated {
					sources = append(sources, c.pools.entries[device.pool].pool)
				}
			}
		} else if name := claim.ResourceClaimTemplateName; name != nil {
			sources = append(sources, c.resolver.templates[pod.refersTo(*name)])
		}
	}
	return c.storage.appendSources(sources, pod.object)
}

func (p *Pod) refersTo(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: p.namespace, Name: name}
}

func (r *claimResolver) resolveClaims(resolved *resolvedPod) error {
	for _, reference := range resolved.pod.object.Spec.ResourceClaims {
		var claim *podClaim
		var err error
		switch {
		case reference.ResourceClaimName != nil:
			claim, err = r.namedClaim(resolved.pod.refersTo(*reference.ResourceClaimName))
		case resolved.pod.ownClaims[reference.Name] != nil:
			claim, err = r.ownClaim(reference.Name, resolved.pod.ownClaims[reference.Name])
		case reference.ResourceClaimTemplateName != nil:
			claim, err = r.templateClaim(resolved.pod.refersTo(*reference.ResourceClaimTemplateName))
		default:
			err = fmt.Errorf("resource claim %q names neither a ResourceClaim nor a template", reference.Name)
		}
		if err != nil {
			return err
		}
		if claim.entry == nil || !slices.ContainsFunc(resolved.claims, func(other *podClaim) bool { return other.entry == claim.entry }) {
			resolved.claims = append(resolved.claims, claim)
		}
	}
	for _, request := range resolved.pod.requests {
		if class := r.classes.providing(request.name); class != nil {
			claim := &podClaim{name: string(request.name), extended: request.name}
			claim.claimSpec = newClaimSpec(&resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{
				{Name: "devices", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: class.Name, Count: request.value}},
			}}})
			// A device plugin may serve the pod elsewhere, so an error is left for the allocator to find.
			claim.requests, _ = r.classes.compile(&claim.spec)
			resolved.claims = append(resolved.claims, claim)
		}
	}
	if len(resolved.claims) > maxClaims {
		return fmt.Errorf("the pod has %d claims, and at most %d are supported", len(resolved.claims), maxClaims)
	}
	return nil
}

func (r *claimResolver) templateClaim(key types.NamespacedName) (*podClaim, error) {
	spec := r.templates[key]
	if spec == nil {
		return nil, fmt.Errorf("ResourceClaimTemplate %q does not exist in namespace %q", key.Name, key.Namespace)
	}
	requests, err := r.classes.compile(&spec.spec)
	if err != nil {
		return nil, fmt.Errorf("ResourceClaimTemplate %q: %w", key.Name, err)
	}
	return &podClaim{claimSpec: spec, name: key.Name, requests: requests}, nil
}

func (r *claimResolver) namedClaim(key types.NamespacedName) (*podClaim, error) {
	entry := r.claims[key]
	if entry == nil {
		return nil, fmt.Errorf("ResourceClaim %q does not exist in namespace %q", key.Name, key.Namespace)
	}
	if entry.object.DeletionTimestamp != nil {
		return nil, fmt.Errorf("ResourceClaim %q is being deleted", key.Name)
	}
	claim := &podClaim{claimSpec: newClaimSpec(&entry.object.Spec), name: key.Name, entry: entry}
	var err error
	claim.requests, err = r.classes.compile(&claim.spec)
	if status := &entry.object.Status; status.Allocation != nil {
		// The claim will not be allocated again, so its classes no longer matter.
		claim.real = claimState{
			allocated: true, nodes: compileNodeSelector(status.Allocation.NodeSelector), consumers: len(status.ReservedFor),
			usage: v1alpha1.ClaimUsage{Name: key.Name, Devices: r.pools.chargeReal(nil, entry)},
		}
	} else if err != nil {
		return nil, fmt.Errorf("ResourceClaim %q: %w", key.Name, err)
	}
	return claim, nil
}

func compileNodeSelector(selector *corev1.NodeSelector) *nodeaffinity.LazyErrorNodeSelector {
	if selector == nil {
		return nil
	}
	return nodeaffinity.NewLazyErrorNodeSelector(selector)
}
