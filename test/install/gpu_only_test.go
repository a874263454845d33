package install_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/nodestate"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

func TestControllerRunsOnTaintedGPUNodesAndLetsThemDrain(t *testing.T) {
	c := testenv.Start(t, sandbox.Options{Controllers: []string{"deployment-controller", "replicaset-controller", "disruption-controller"}})
	drain := func(node fixture.Node) {
		t.Helper()
		pods := runningPods(t, c, "controller", node.Name, 2)
		cordoned := node.Node()
		c.Update(cordoned, func() { cordoned.Spec.Unschedulable = true })
		for _, pod := range pods {
			testenv.Eventually(t, func() error {
				return c.Client.SubResource("eviction").Create(t.Context(), &pod, &policyv1.Eviction{})
			})
		}
		runningPods(t, c, "controller", node.Name, 0)
	}

	starting := fixture.Node{Name: "starting", GPUs: 8, Taints: []corev1.Taint{{Key: "example.com/starting", Effect: corev1.TaintEffectNoExecute}}}
	c.AddNodes(starting)
	c.Apply(render(t, c, "readiness: {defaultRule: {spec: {taint: {key: example.com/starting, effect: NoExecute}}}}"))
	drain(starting)

	unhealthy := fixture.Node{Name: "unhealthy", GPUs: 8, Taints: []corev1.Taint{{Key: nodestate.DefaultUnhealthyTaintKey, Effect: corev1.TaintEffectNoSchedule}}}
	c.AddNodes(unhealthy)
	runningPods(t, c, "controller", unhealthy.Name, 2)

	t.Log("Given another node for each replica, it leaves the GPU nodes alone.")
	c.AddNodes(fixture.Node{Name: "gpu", GPUs: 8}, fixture.Node{Name: "system-a"}, fixture.Node{Name: "system-b"})
	drain(unhealthy)
	runningPods(t, c, "controller", "system-a", 1)
	runningPods(t, c, "controller", "system-b", 1)
}
