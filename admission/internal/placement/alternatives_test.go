package placement

import (
	"fmt"
	"testing"

	resourcev1 "k8s.io/api/resource/v1"
)

func TestAnInfeasibleAlternativeDoesNotHideTheNext(t *testing.T) {
	orTwo := func(first string) *resourcev1.ResourceClaimTemplate {
		return template(fmt.Sprintf(`requests: [{name: r, firstAvailable: [
			{name: many, deviceClassName: gpu.nvidia.com, %s}, {name: few, deviceClassName: gpu.nvidia.com, count: 2}]}]`, first))
	}
	selected := func(expression string) *resourcev1.ResourceClaimTemplate {
		return orTwo(fmt.Sprintf("count: 32, selectors: [{cel: {expression: %q}}]", expression))
	}
	small, large := gpuNode("a", 24), gpuNode("a", 32)
	shared := slice("s", "p", "nodeName: a, "+devices("allowMultipleAllocations: true"))
	runPlaceCases(t, []placeCase{
		{name: "too few devices", cluster: objects(small, orTwo("count: 32")), pod: customPod(), on: "a"},
		{name: "too few are free", cluster: objects(large, allocated("x", "a", 0), orTwo("count: 32")), pod: customPod(), on: "a"},
		{name: "too few match", cluster: objects(small, selected("device.driver != ''")), pod: customPod(), on: "a"},
		{name: "beside a shared device", cluster: objects(small, shared, orTwo("count: 32")), pod: customPod(), on: "a"},
		{name: "one that fits stays first", cluster: objects(small, orTwo("count: 23")), pod: customPod(), count: 2, noFit: "1 of 2"},
		{name: "one whose selector fails stops the pod", pod: customPod(), invalid: "no such key",
			cluster: objects(small, selected("device.attributes['gpu.nvidia.com'].missing == 1"))},
	})
}
