// Package node_test runs the chart under a real kubelet and containerd. They and the control plane
// share namespaces and a cgroup that are made for the test.
package node_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/atomicfile"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/nodestate"
	"github.com/gpugate/gpugate/internal/testenv"
)

// The names are those in kind/values.yaml and examples/jobs.
const (
	image        = "localhost/gpugate:kind"
	exampleImage = "nvcr.io/nvidia/cuda:12.8.1-base-ubuntu24.04"
	stateFile    = "/var/lib/gpugate/standin-state"
)

func TestTheChartOnARealNode(t *testing.T) {
	if reason := whySkipped(); reason != "" {
		t.Skip(reason)
	}
	c := startControlPlane(t)
	startContainerd(t, image, exampleImage)
	kubelet := startKubelet(t, c)
	waitForTaints(t, c, fixture.StartupTaint.Key)

	t.Log("The only node is tainted, so the controller must start under the taint that it lifts.")
	helm(t, c, "install", "gpugate", "../../deploy/chart", "--values=../../kind/values.yaml", "--take-ownership",
		"--set=probe.extraArgs={--nvml-library=/standin/libnvidia-ml.so.1,--interval=2s}")
	c.Apply(read(t, "../../kind/driver.yaml"))
	waitForTaints(t, c)
	// kind's pool is for a smaller node.
	pool := &v1alpha1.GPUPool{ObjectMeta: metav1.ObjectMeta{Name: "small"}}
	c.Update(pool, func() { pool.Spec.NodeSelector = map[string]string{corev1.LabelHostname: nodeName} })
	testenv.Eventually(t, func() error { return doctor(c, "No problems found") })

	t.Log("Each example runs, and its containers see their GPUs.")
	runExamples(t, c)

	t.Log("A kubelet's restart deletes the node's slices, and costs no job its pod.")
	holder := fixture.Job("holder", fixture.GPUs(8), runs("sleep", "infinity"))
	c.Create(fixture.GPUTemplate(8), holder)
	before := c.WaitForRunning(holder, 1)[0]
	var old, current resourcev1.ResourceSliceList
	c.List(&old)
	kubelet.Stop()
	startKubelet(t, c)
	testenv.Eventually(t, func() error {
		c.List(&current)
		return testenv.Equal("a new slice", len(current.Items) == 1 && current.Items[0].UID != old.Items[0].UID, true)
	})
	later := fixture.Job("later", fixture.GPUs(8), runs("nvidia-smi"))
	c.Create(later)
	must(t, testenv.Equal("GPUs of the later job", gpusSeen(t, c, later), 8))

	t.Log("A lost GPU taints the node, the job that has it is told, and the next job waits.")
	queue := fixture.Queue("default")
	c.Update(queue, func() { queue.Spec.ScaleUp.Method = v1alpha1.ScaleUpNone })
	healthy, device := read(t, stateFile), firstDevice(c, &before)
	must(t, atomicfile.Write(stateFile, fmt.Appendf(nil, "%s%s.lost=1\n", healthy, strings.TrimPrefix(device, "gpu-"))))
	waitForTaints(t, c, nodestate.DefaultUnhealthyTaintKey)
	c.WaitForEvent(holder, v1alpha1.ReasonGPUFailed, "(GPULost), and pod "+before.Name+" has it as device "+device)
	last := fixture.Job("last", fixture.GPUs(8), runs("nvidia-smi"))
	c.Create(last)
	c.WaitForReason(last, v1alpha1.ReasonNoFit, "unhealthy")
	must(t, testenv.Equal("pods of the waiting job", len(c.Pods(last)), 0))

	t.Log("None of this has cost a pod or restarted a container.")
	must(t, testenv.Equal("the running pod", c.WaitForRunning(holder, 1)[0].UID, before.UID))
	var pods corev1.PodList
	c.List(&pods)
	for _, pod := range pods.Items {
		for _, container := range pod.Status.ContainerStatuses {
			must(t, testenv.Equal("restarts of pod "+pod.Name, container.RestartCount, 0))
		}
	}

	t.Log("With moveOffUnhealthy the job is stopped. Once the GPU is back both jobs run, with no failure counted.")
	c.Update(queue, func() { queue.Spec.MoveOffUnhealthy = true })
	testenv.Eventually(t, func() error { return testenv.Equal("pods of the moved job", len(c.Pods(holder)), 0) })
	must(t, atomicfile.Write(stateFile, healthy))
	must(t, testenv.Equal("GPUs of the job that waited", gpusSeen(t, c, last), 8))
	c.WaitForRunning(holder, 1)
	c.Get(holder)
	must(t, testenv.Equal("failures of the moved job", holder.Status.Failed, 0))

	t.Log("doctor notices an uninstall.")
	c.Delete(holder, last)
	helm(t, c, "uninstall", "gpugate")
	testenv.Eventually(t, func() error { return doctor(c, "FOUND controller: gpugate is not installed") })
}

func runExamples(t *testing.T, c *testenv.Cluster) {
	t.Helper()
	files, err := filepath.Glob("../../examples/jobs/*.yaml")
	must(t, err)
	for _, file := range append(files, "../../examples/queue.yaml") {
		c.Apply(read(t, file))
	}
	var jobs batchv1.JobList
	c.List(&jobs)
	seen := map[string]int{}
	for _, job := range jobs.Items {
		seen[job.Name] = gpusSeen(t, c, &job)
		// Kubernetes 1.34 frees the claim behind an extended resource only when its pod is deleted.
		must(t, c.Client.Delete(t.Context(), &job, client.PropagationPolicy(metav1.DeletePropagationBackground)))
	}
	must(t, testenv.Equal("devices by job", seen, map[string]int{"train": 16, "evaluate": 1, "sweep": 7, "notebook": 1}))
}

// gpusSeen waits for the job to complete, and counts the devices that its pods have listed.
func gpusSeen(t *testing.T, c *testenv.Cluster, job *batchv1.Job) (count int) {
	t.Helper()
	testenv.Eventually(t, func() error {
		c.Get(job)
		return testenv.Equal("job "+job.Name+" is complete", job.Status.CompletionTime != nil, true)
	})
	for _, pod := range c.Pods(job) {
		count += strings.Count(podLog(t, &pod), "SIMULATED_GPU_")
	}
	return count
}

// firstDevice names one of the devices of a running pod.
func firstDevice(c *testenv.Cluster, pod *corev1.Pod) string {
	claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: *pod.Status.ResourceClaimStatuses[0].ResourceClaimName}}
	c.Get(claim)
	return claim.Status.Allocation.Devices.Results[0].Device
}

func runs(command ...string) fixture.JobOption {
	return func(job *batchv1.Job) {
		pod := &job.Spec.Template.Spec
		pod.TerminationGracePeriodSeconds = new(int64(1))
		pod.Containers[0].Image = image
		pod.Containers[0].Command = command
	}
}

func waitForTaints(t *testing.T, c *testenv.Cluster, want ...string) {
	t.Helper()
	testenv.Eventually(t, func() error {
		var node corev1.Node
		err := c.Client.Get(t.Context(), client.ObjectKey{Name: nodeName}, &node)
		var keys []string
		for _, taint := range node.Spec.Taints {
			keys = append(keys, taint.Key)
		}
		return errors.Join(err, testenv.Equal("taints", keys, want))
	})
}

func helm(t *testing.T, c *testenv.Cluster, args ...string) {
	t.Helper()
	cmd := exec.Command(os.Getenv("HELM"), append(args, "--namespace=kube-system", "--kubeconfig="+c.Kubeconfig())...)
	cmd.Env = append(os.Environ(), "HELM_CACHE_HOME="+t.TempDir(), "KUBECACHEDIR="+t.TempDir())
	run(t, cmd)
}

func doctor(c *testenv.Cluster, want string) error {
	if out, _ := c.Command("doctor").CombinedOutput(); !strings.Contains(string(out), want) {
		return fmt.Errorf("gpugate doctor does not say %q:\n%s", want, out)
	}
	return nil
}
