package scaleup

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/nodestate"
)

var h100 = fixture.Pool{Name: "h100", Node: fixture.Node{GPUs: 8}, Max: 4}

func member(state nodestate.State, node fixture.Node) Member {
	return NewMember(node.Node(), state, node.Slices())
}

func ready(name string, gpus int) Member {
	return member(nodestate.Usable, fixture.Node{Name: name, GPUs: gpus})
}

func undeclared() *v1alpha1.GPUPool {
	object := h100.GPUPool()
	object.Spec.Node = nil
	return object
}

func devicesOfNewNode(p *Pool) map[string]int {
	counts := map[string]int{}
	if p.Shape != nil {
		for _, slice := range p.NewNode(0, Domain{}).Slices {
			counts[slice.Spec.Driver] += len(slice.Spec.Devices)
		}
	}
	return counts
}

func TestShapeOfAPool(t *testing.T) {
	const gpu, nic = fixture.GPUDriver, "nic.example.com"
	type counts = map[string]int
	tests := []struct {
		name       string
		object     *v1alpha1.GPUPool
		members    []Member
		remembered *v1alpha1.NodeShape
		reason     string
		want       counts
	}{
		{name: "nothing is known", object: undeclared(), reason: v1alpha1.ReasonNoShape, want: counts{}},
		{name: "a starting node teaches nothing", object: undeclared(), reason: v1alpha1.ReasonNoShape, want: counts{},
			members: []Member{member(nodestate.Starting, fixture.Node{Name: "a", GPUs: 8})}},
		{name: "learned", object: undeclared(), members: []Member{ready("a", 8)}, reason: v1alpha1.ReasonLearned, want: counts{gpu: 8}},
		{name: "remembered at zero", object: undeclared(), remembered: ShapeOf(ready("a", 8)), reason: v1alpha1.ReasonLearned, want: counts{gpu: 8}},
		{name: "a node with no devices yet erases nothing", object: undeclared(), remembered: ShapeOf(ready("a", 8)),
			members: []Member{ready("b", 0)}, reason: v1alpha1.ReasonLearned, want: counts{gpu: 8}},
		{name: "a damaged node does not define the pool", object: undeclared(), members: []Member{ready("a", 7), ready("b", 8)},
			reason: v1alpha1.ReasonMixedShapes, want: counts{gpu: 8}},
		{name: "the declaration wins, and gains other drivers", object: h100.GPUPool(), reason: v1alpha1.ReasonDeclared, want: counts{gpu: 8, nic: 2},
			members: []Member{member(nodestate.Usable, fixture.Node{Name: "a", GPUs: 4, OtherDevices: counts{nic: 2}})}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			p := NewPool(test.object, test.members, test.remembered, nil)
			if p.Condition.Reason != test.reason {
				t.Errorf("got the condition %+v, want the reason %s", p.Condition, test.reason)
			}
			if diff := cmp.Diff(test.want, devicesOfNewNode(p)); diff != "" {
				t.Errorf("devices of a new node (-want +got):\n%s", diff)
			}
		})
	}
}

func TestLearnedShapeKeepsNothingOfOneNode(t *testing.T) {
	node := func(name string, taints ...corev1.Taint) Member {
		return member(nodestate.Usable, fixture.Node{
			Name: name, MIG: map[string]int{"1g.10gb": 2}, Taints: taints,
			Labels: map[string]string{"rack": "rack-of-" + name, "instance": name, "network": "fast"},
		})
	}
	common := corev1.Taint{Key: "team", Effect: corev1.TaintEffectNoSchedule}
	shape := NewPool(undeclared(), []Member{node("a", common, corev1.Taint{Key: "repair", Effect: corev1.TaintEffectNoSchedule}), node("b", common)}, nil, nil).Shape

	for label, want := range map[string]string{corev1.LabelHostname: "", "rack": "", "instance": "", "network": "fast"} {
		if got := shape.Labels[label]; got != want {
			t.Errorf("label %s is %q, want %q", label, got, want)
		}
	}
	if diff := cmp.Diff([]corev1.Taint{common}, shape.Taints); diff != "" {
		t.Errorf("taints (-want +got):\n%s", diff)
	}
	first, second := shape.Devices[0].Attributes, shape.Devices[1].Attributes
	if uuid := *first["uuid"].String; strings.HasPrefix(uuid, "MIG-") || uuid == *second["uuid"].String {
		t.Errorf("the slices' UUIDs are %q and %q, want distinct stand-ins", uuid, *second["uuid"].String)
	}
	if a, b := *first["parentUUID"].String, *second["parentUUID"].String; a != b {
		t.Errorf("slices of one GPU have the parents %q and %q", a, b)
	}
}

func TestBrokenAndAskedForNodesTakeRoom(t *testing.T) {
	p := NewPool(h100.GPUPool(), []Member{ready("a", 8), member(nodestate.Unhealthy, fixture.Node{Name: "b"})}, nil, nil)
	room := func(asked, want int) int {
		room, _ := p.Room(Domain{}, Asked{InPool: asked}, want)
		return room
	}
	if diff := cmp.Diff([]int{1, 2, 1, 0}, []int{room(0, 1), room(0, 9), room(1, 9), room(5, 9)}); diff != "" {
		t.Errorf("room (-want +got):\n%s", diff)
	}
}

func TestDomains(t *testing.T) {
	const zone = corev1.LabelTopologyZone
	object := h100.GPUPool()
	object.Spec.Domains = map[string][]string{"rack": {"r2", "r1"}}
	object.Spec.Node.Labels[zone] = "west"
	p := NewPool(object, nil, nil, nil)
	tests := []struct {
		name, same string
		read       []string
		want       []Domain
	}{
		{name: "no wish", want: []Domain{{}}},
		{name: "listed values, in order", same: "rack", want: []Domain{{"rack", "r2"}, {"rack", "r1"}}},
		{name: "a zone that the job selects", read: []string{zone}, want: []Domain{{zone, "west"}}},
		{name: "a label that only booted nodes have", read: []string{fixture.GPUProductLabel}, want: []Domain{{}}},
	}
	for _, test := range tests {
		if diff := cmp.Diff(test.want, p.Domains(test.same, test.read)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", test.name, diff)
		}
	}
}
