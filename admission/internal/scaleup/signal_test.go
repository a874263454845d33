package scaleup

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	provisioningv1 "k8s.io/autoscaler/cluster-autoscaler/apis/provisioningrequest/autoscaling.x-k8s.io/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/nodestate"
)

func podsOf(groups ...Group) []*corev1.Pod {
	return (&Signal{Key: "job-1", Groups: groups}).Objects().Pods
}

func namesOf(pods []*corev1.Pod) sets.Set[string] {
	names := sets.New[string]()
	for _, pod := range pods {
		names.Insert(pod.Name)
	}
	return names
}

func claimOf(class string) placement.Claim {
	return placement.Claim{Spec: fixture.Claim("", class, 1).Spec}
}

func newMirror() *Mirror {
	return &Mirror{
		Key:    "job-1",
		Served: func(class string) bool { return class == fixture.GPUClass },
		ClassBehind: func(name corev1.ResourceName) string {
			return map[corev1.ResourceName]string{fixture.GPUResource: fixture.GPUClass}[name]
		},
	}
}

func TestPlaceholderNames(t *testing.T) {
	p := NewPool(h100.GPUPool(), nil, nil, nil)
	group := func(count int) Group { return p.NodeGroup(count, Domain{}, nil) }
	if two, three := namesOf(podsOf(group(2))), namesOf(podsOf(group(3))); !three.IsSuperset(two) || three.Len() != 3 {
		t.Errorf("growing a signal renames its placeholders: %v, then %v", two, three)
	}
	if names := namesOf(podsOf(group(1), group(1), group(1))); names.Len() != 3 {
		t.Errorf("like groups share names: %v", names)
	}
	if name := podsOf(group(1))[0].Name; KeyOfName(name) != "job-1" {
		t.Errorf("the key of %s is %s, want job-1", name, KeyOfName(name))
	}
}

func TestWhereAPoolsPlaceholderFits(t *testing.T) {
	node := func(name string, taintKeys ...string) *corev1.Node {
		node := h100.NodeNamed(name).Node()
		for _, key := range taintKeys {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
		}
		return node
	}
	startup := fixture.StartupTaint.Key
	group := NewPool(h100.GPUPool(), nil, nil, nil).NodeGroup(1, Domain{}, []string{startup})
	pod := (&Signal{Groups: []Group{group}, Excluded: Exclusion{Hostnames: []string{"busy"}}}).Objects().Pods[0]
	for node, want := range map[*corev1.Node]bool{
		node("ready"):             true,
		node("starting", startup): true,
		node("busy"):              false,
		node("broken", startup, nodestate.DefaultUnhealthyTaintKey): false,
		fixture.Node{Name: "of-another-pool"}.Node():                false,
	} {
		selected, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
		if got := selected && tolerates(pod.Spec.Tolerations, node.Spec.Taints); got != want {
			t.Errorf("fits on node %s: got %t, want %t", node.Name, got, want)
		}
	}
}

func TestMirroredClaims(t *testing.T) {
	admin := claimOf(fixture.GPUClass)
	admin.Spec.Devices.Requests[0].Exactly.AdminAccess = new(true)
	allocated := claimOf(fixture.GPUClass)
	allocated.Named, allocated.Allocated = "taken", true
	gpu, channel := claimOf(fixture.GPUClass), claimOf("channel.example.com")
	tests := []struct {
		name   string
		claims []placement.Claim
		want   []resourcev1.ResourceClaimSpec
	}{
		{"admin access is dropped", []placement.Claim{admin, gpu}, []resourcev1.ResourceClaimSpec{gpu.Spec}},
		{"an allocated claim needs no device", []placement.Claim{allocated}, nil},
		{"a class that no node serves is dropped", []placement.Claim{channel, gpu}, []resourcev1.ResourceClaimSpec{gpu.Spec}},
		{"unless nothing else is left", []placement.Claim{channel}, []resourcev1.ResourceClaimSpec{channel.Spec}},
	}
	for _, test := range tests {
		var got []resourcev1.ResourceClaimSpec
		for _, claim := range newMirror().Group(fixture.Pod("pod"), &placement.Needs{Claims: test.claims}, 1).Claims {
			got = append(got, claim.Spec)
		}
		if diff := cmp.Diff(test.want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", test.name, diff)
		}
	}
}

func TestMirrorClaimsWhatDRAServesAndRequestsTheRest(t *testing.T) {
	const plugin = "example.com/adapter"
	pod := fixture.Pod("pod", fixture.Limit(fixture.GPUResource, "8"), fixture.Limit(plugin, "1"))
	pod.Spec.Containers[0].Resources.Requests = pod.Spec.Containers[0].Resources.Limits
	group := newMirror().Group(pod, &placement.Needs{}, 1)
	if diff := cmp.Diff([]Claim{{Spec: fixture.Claim("", fixture.GPUClass, 8).Spec}}, group.Claims); diff != "" {
		t.Errorf("claims (-want +got):\n%s", diff)
	}
	if limits := group.Spec.Containers[0].Resources.Limits; len(limits) != 1 || limits.Name(plugin, "").Value() != 1 {
		t.Errorf("the limits are %v, want only %s", limits, plugin)
	}
}

func TestRequestGivesEachPodItsOwnNamedClaim(t *testing.T) {
	shared := claimOf(fixture.GPUClass)
	shared.Named = "shared"
	group := newMirror().Group(fixture.Pod("pod"), &placement.Needs{Claims: []placement.Claim{claimOf(fixture.GPUClass), shared}}, 3)
	signal := &Signal{Key: "job-1", Groups: []Group{group, {Count: 5}}, Request: NewRequest(v1alpha1.ScaleUpPolicy{})}

	var counts []int32
	for _, podSet := range signal.RequestObject().Spec.PodSets {
		counts = append(counts, podSet.Count)
	}
	if want := []int32{1, 1, 1, 5}; !slices.Equal(counts, want) || signal.PodSets() != len(want) {
		t.Errorf("the pod sets have the sizes %v, want %v", counts, want)
	}
	objects := signal.Objects()
	if len(objects.Claims) != 4 || len(objects.Templates)+len(objects.Pods) > 0 {
		t.Errorf("want three claims of the pods' own and a shared one, and no claim template or pod, got %+v", objects)
	}
}

func TestRequestStandsUntilItsNeedOrBookingEnds(t *testing.T) {
	signal := func(count int, need string) *Signal {
		return &Signal{Key: "job-1", Groups: []Group{{Count: count}}, Request: NewRequest(v1alpha1.ScaleUpPolicy{}, need)}
	}
	tests := []struct {
		name      string
		now       *Signal
		condition string
		want      bool
	}{
		{"some nodes have come", signal(1, "a"), provisioningv1.Provisioned, true},
		{"another need", signal(3, "b"), provisioningv1.Provisioned, false},
		{"no need", nil, provisioningv1.Provisioned, false},
		{"expired", signal(3, "a"), provisioningv1.BookingExpired, false},
		{"revoked", signal(3, "a"), provisioningv1.CapacityRevoked, false},
	}
	for _, test := range tests {
		existing := signal(3, "a").RequestObject()
		existing.Status.Conditions = []metav1.Condition{{Type: test.condition, Status: metav1.ConditionTrue}}
		if got := test.now.StillServes(existing); got != test.want {
			t.Errorf("%s: got %t, want %t", test.name, got, test.want)
		}
	}
}
