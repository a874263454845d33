package e2e

import (
	"testing"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

func TestPartitionsWhoseCountersShareTheirSliceAreAllocated(t *testing.T) {
	gate := []string{"--feature-gates=DRAPartitionableDevices=true"}
	c := testenv.Start(t, sandbox.Options{Flags: map[string][]string{"kube-apiserver": gate, "kube-scheduler": gate}})
	if serverMinor(t, c) > 34 {
		t.Skip("only Kubernetes 1.34 accepts such a slice")
	}
	c.AddNodes(fixture.Node{Name: "a"})
	const half = "attributes: {type: {string: gpu}}, consumesCounters: [{counterSet: card, counters: {memory: {value: 40Gi}}}]"
	c.Apply([]byte(`apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: a}
spec: {driver: ` + fixture.GPUDriver + `, nodeName: a, pool: {name: a, generation: 1, resourceSliceCount: 1},
  sharedCounters: [{name: card, counters: {memory: {value: 80Gi}}}],
  devices: [{name: p0, ` + half + `}, {name: p1, ` + half + `}, {name: p2, ` + half + `}]}`))
	c.Create(queueThatBuysNothing(), fixture.DeviceClass(fixture.GPUClass), fixture.GPUTemplate(1))
	c.StartController()

	halves, third := fixture.Job("halves", fixture.GPUs(1), fixture.Pods(2)), fixture.Job("third", fixture.GPUs(1))
	c.Create(halves)
	c.WaitForRunning(halves, 2)
	c.Create(third)
	c.WaitForReason(third, v1alpha1.ReasonNoFit)
}
