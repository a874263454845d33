package e2e

import (
	"testing"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
)

func TestAnUrgentJobWaitsOutAKubeletRestart(t *testing.T) {
	c := testenv.Shared(t)
	queue := fixture.Queue("default")
	queue.Spec.AllowPriorityAnnotation = true
	queue.Spec.Preemption.WithinQueue = true
	running, urgent := fixture.Job("running", fixture.GPUs(8)), fixture.Job("urgent", fixture.GPUs(8))
	urgent.Annotations = map[string]string{v1alpha1.AnnotationPriority: "10"}
	c.Create(fixture.DeviceClass(fixture.GPUClass), fixture.GPUTemplate(8), queue, running)
	idle := fixture.Node{Name: "idle", GPUs: 8}
	c.AddNodes(fixture.Node{Name: "busy", GPUs: 8})
	c.StartController()
	before := c.WaitForRunning(running, 1)[0]
	// A job that has run there shows that the controller knows of the idle node's devices.
	earlier := fixture.Job("earlier", fixture.GPUs(8))
	c.AddNodes(idle)
	c.Create(earlier)
	c.WaitForRunning(earlier, 1)
	c.Finish(earlier)
	c.WaitForReason(earlier, v1alpha1.ReasonFinished)

	c.Delete(idle.Slices()[0])
	c.Create(urgent)
	c.WaitForReason(urgent, v1alpha1.ReasonWaitingForNodes, "node idle has just stopped offering its devices")
	c.Create(idle.Slices()[0])
	c.WaitForRunning(urgent, 1)
	if after := c.WaitForRunning(running, 1)[0]; after.UID != before.UID {
		t.Errorf("pod %s was replaced by %s", before.Name, after.Name)
	}
}
