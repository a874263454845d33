package scaleup

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/nodestate"
)

func TestOnlyANodeLikeTheDeclaredShapeCompletesIt(t *testing.T) {
	ofType := func(name, instanceType string, gpus int) Member {
		labels := map[string]string{corev1.LabelInstanceTypeStable: instanceType}
		return member(nodestate.Usable, fixture.Node{Name: name, GPUs: gpus, Labels: labels})
	}
	tests := []struct {
		name    string
		members []Member
		want    string
	}{
		{"a smaller node", []Member{ofType("a", "small", 1)}, ""},
		{"a like node among smaller ones", []Member{ofType("a", "small", 1), ofType("b", "small", 1), ofType("c", "large", 8)}, "large"},
	}
	for _, test := range tests {
		p := NewPool(h100.GPUPool(), test.members, nil, nil)
		if got := p.Shape.Labels[corev1.LabelInstanceTypeStable]; got != test.want || p.GPUs() != 8 {
			t.Errorf("%s: the shape is of type %q with %d GPUs, want %q with 8", test.name, got, p.GPUs(), test.want)
		}
	}
}

func TestASecondSmallerNodeChangesARememberedShape(t *testing.T) {
	remembered := ShapeOf(ready("old", 8))
	one := NewPool(undeclared(), []Member{ready("a", 4)}, remembered, nil)
	two := NewPool(undeclared(), []Member{ready("a", 4), ready("b", 4)}, remembered, nil)
	if diff := cmp.Diff([]int64{8, 4}, []int64{one.GPUs(), two.GPUs()}); diff != "" {
		t.Errorf("GPUs with one such node and with two (-want +got):\n%s", diff)
	}
}

func TestAStoredShapeWithNoGPUsIsForgotten(t *testing.T) {
	spoiled := ShapeOf(member(nodestate.Usable, fixture.Node{Name: "a", OtherDevices: map[string]int{computeDomainDriver: 2}}))
	if p := NewPool(undeclared(), nil, spoiled, nil); p.Shape != nil {
		t.Errorf("the shape is %+v, want none", p.Shape)
	}
}
