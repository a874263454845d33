package sandbox_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
)

func TestAKubeletsRestartWithdrawsDevicesAndKeepsPods(t *testing.T) {
	c := testenv.Shared(t)
	dra := fixture.Pool{Name: "dra", Node: fixture.Node{GPUs: 2}, Warm: 1}
	plugin := fixture.Pool{Name: "plugin", Node: fixture.Node{GPUs: 4, DevicePlugin: true}, Warm: 1}
	job := fixture.Job("busy", fixture.Unqueued, fixture.GPUs(2))
	c.Create(fixture.DeviceClass(fixture.GPUClass), fixture.GPUTemplate(2), job)
	c.AddPools(dra, plugin)
	pod := c.WaitForRunning(job, 1)[0]

	restart := func(gap string, wantGPUs int64, wantAnnotated bool) {
		t.Helper()
		for _, node := range append(c.PoolNodes(dra), c.PoolNodes(plugin)...) {
			c.Update(&node, func() { metav1.SetMetaDataAnnotation(&node.ObjectMeta, fixture.RestartKubeletAnnotation, gap) })
		}
		testenv.Eventually(t, func() error {
			var slices resourcev1.ResourceSliceList
			c.List(&slices)
			gpus := c.PoolNodes(plugin)[0].Status.Allocatable.Name(fixture.GPUResource, "").Value()
			for _, slice := range slices.Items {
				gpus += int64(len(slice.Spec.Devices))
			}
			annotated := metav1.HasAnnotation(c.PoolNodes(dra)[0].ObjectMeta, fixture.RestartKubeletAnnotation)
			return testenv.Equal("GPUs and annotation", []any{gpus, annotated}, []any{wantGPUs, wantAnnotated})
		})
	}
	restart("1h", 0, true)
	restart("0s", 6, false)
	if after := c.WaitForRunning(job, 1)[0]; after.UID != pod.UID {
		t.Errorf("pod %s was replaced by %s", pod.Name, after.Name)
	}
}

func TestAProbeReportsOnceALateNetworkIsUp(t *testing.T) {
	c := testenv.Shared(t)
	pool := fixture.Pool{Name: "late", Node: fixture.Node{GPUs: 1}, Warm: 1, NetworkAfter: 3 * time.Second}
	began := time.Now()
	c.AddPools(pool)
	testenv.Eventually(t, func() error {
		var status corev1.ConditionStatus
		for _, condition := range c.PoolNodes(pool)[0].Status.Conditions {
			if condition.Type == v1alpha1.ConditionGPUReady {
				status = condition.Status
			}
		}
		return testenv.Equal("GPUReady", status, corev1.ConditionTrue)
	})
	if took := time.Since(began); took < pool.NetworkAfter {
		t.Errorf("the probe reported after %s, before the network was up", took)
	}
}
