package bench

import (
	"context"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gpugate/gpugate/internal/fixture"
)

var memoryNodes = flag.Int("bench.nodes", 5000, "nodes at which memory is measured, and at a tenth; a multiple of 20")

const podsPerNode, jobsPerNode = 10, 2

// BenchmarkMemory grows one cluster to a tenth and then to its full size. At each size one
// controller admits the new jobs, and a second starts on the result, as after a failover.
func BenchmarkMemory(b *testing.B) {
	timed(b)
	r, nodes := newRig(b, apiServerOnly), *memoryNodes
	start := gpugate{}.install(r, 8*nodes)
	peak := func(from, to int) (highest float64) {
		r.addNodes(from, to)
		r.inParallel(from, to, r.populate)
		for _, role := range []string{"first", "second"} {
			start()
			r.waitForJobs(to, to)
			cpu, memory := r.usage()
			b.Logf("%d nodes, %s controller: %.0f MiB, %.1f CPU-seconds", to, role, memory, cpu)
			highest = max(highest, memory)
			r.running.Kill()
		}
		return highest
	}
	small, large := peak(0, nodes/10), peak(nodes/10, nodes)
	what := fmt.Sprintf("Peak memory at %d nodes, %d pods and %d jobs", nodes, podsPerNode*nodes, jobsPerNode*nodes)
	figure{what, "%.0f MiB", large, small, "under 1 GiB, at most 10", large < 1024 && large <= 10*small}.add(b)
}

// waitForJobs waits until the controller has loaded the cluster and has nothing left to do.
func (r *rig) waitForJobs(admitted, waiting int) {
	r.b.Helper()
	queue := fixture.Queue("bench")
	err := wait.PollUntilContextTimeout(r.b.Context(), time.Second, patience, true, func(context.Context) (bool, error) {
		r.Get(queue)
		loaded := strings.Contains(r.running.Log(), "Loaded the cluster")
		return loaded && int(queue.Status.Admitted) == admitted && int(queue.Status.Pending) == waiting, r.running.Exited()
	})
	if err != nil {
		r.b.Fatalf("%d jobs are admitted and %d wait: %v", queue.Status.Admitted, queue.Status.Pending, err)
	}
	r.waitUntilIdle()
}

// populate gives a node its pods, already bound, and adds its share of the jobs. Pods outside
// any queue take the GPUs of every other node, which leaves room for half of the jobs.
func (r *rig) populate(node int) error {
	for i := range podsPerNode {
		pod := servicePod(fmt.Sprintf("pod-%d-%d", node, i), nodeName(node))
		if node%2 == 0 && i < 2 {
			pod.Spec.ResourceClaims = fixture.Pod("", fixture.NamedClaim(pod.Name)).Spec.ResourceClaims
		}
		if err := r.create(pod); err != nil {
			return err
		}
		if len(pod.Spec.ResourceClaims) > 0 {
			if err := r.allocate(pod, 4*i); err != nil {
				return err
			}
		}
	}
	for i := range jobsPerNode {
		job := fixture.Job(fmt.Sprintf("job-%d-%d", node, i), fixture.GPUs(4), trains(node*jobsPerNode+i), gpugate{}.submit)
		if err := r.create(job); err != nil {
			return err
		}
	}
	return nil
}

func servicePod(name, node string) *corev1.Pod {
	pod := fixture.Pod(name, fixture.Limit(corev1.ResourceCPU, "1"), fixture.Limit(corev1.ResourceMemory, "1Gi"))
	pod.Labels = map[string]string{"app.kubernetes.io/name": "service", "app.kubernetes.io/instance": name, "pod-template-hash": "7d4b9c6f58"}
	pod.Spec.NodeName = node
	pod.Spec.Containers[0].Env = environment()
	return pod
}

// allocate does what the scheduler would have done for the pod's claim of four GPUs.
func (r *rig) allocate(pod *corev1.Pod, firstGPU int) error {
	claim := fixture.Claim(pod.Name, fixture.GPUClass, 4)
	if err := r.create(claim); err != nil {
		return err
	}
	allocation := &resourcev1.AllocationResult{}
	for i := range 4 {
		allocation.Devices.Results = append(allocation.Devices.Results, resourcev1.DeviceRequestAllocationResult{
			Request: claim.Spec.Devices.Requests[0].Name, Driver: fixture.GPUDriver, Pool: pod.Spec.NodeName, Device: fmt.Sprint("gpu-", firstGPU+i),
		})
	}
	claim.Status.Allocation = allocation
	claim.Status.ReservedFor = []resourcev1.ResourceClaimConsumerReference{{Resource: "pods", Name: pod.Name, UID: pod.UID}}
	return r.Client.Status().Update(r.b.Context(), claim)
}
