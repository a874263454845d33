package node_test

import (
	"bytes"
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/internal/process"
	"github.com/gpugate/gpugate/internal/serviceproxy"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

const nodeName = "gpu-node"

// startControlPlane starts one with all of Kubernetes' controllers, which pods can reach by its Service.
func startControlPlane(t *testing.T) *testenv.Cluster {
	t.Helper()
	const gates = "--feature-gates=DRAExtendedResource=true"
	c := testenv.Start(t, sandbox.Options{NoKubelet: true, Controllers: []string{"*"}, Flags: map[string][]string{
		"kube-apiserver":          {gates, "--disable-admission-plugins="},
		"kube-scheduler":          {gates},
		"kube-controller-manager": {gates, "--use-service-account-credentials=true", "--flex-volume-plugin-dir=/var/lib/flex"},
	}})
	service, err := net.Listen("tcp", serviceIP+":443")
	must(t, err)
	t.Cleanup(func() { _ = service.Close() })
	go serviceproxy.Serve(service, strings.TrimPrefix(c.Config().Host, "https://"), 0)

	t.Cleanup(func() {
		if t.Failed() {
			reportPods(t, c)
		}
	})
	return c
}

// startContainerd starts the runtime with one image, which has all the given names.
func startContainerd(t *testing.T, images ...string) {
	t.Helper()
	must(t, os.MkdirAll("/var/lib/cni/net.d", 0o755))
	must(t, os.WriteFile("/var/lib/cni/net.d/pods.conflist", read(t, "testdata/pods.conflist"), 0o600))
	must(t, os.Symlink(os.Getenv("CNI_PATH"), "/var/lib/cni/bin"))
	containerd := testenv.Run(t, exec.Command("containerd", "--config=testdata/containerd.toml", "--log-level=warn"))
	testenv.Eventually(t, func() error {
		must(t, containerd.Exited())
		return exec.Command("ctr", "version").Run()
	})
	load := exec.Command("ctr", "--namespace=k8s.io", "images", "import", "--local", "-")
	load.Stdin = bytes.NewReader(imageArchive(t, images...))
	run(t, load)
}

// startKubelet starts that of a node with enough GPUs for each of examples/jobs.
func startKubelet(t *testing.T, c *testenv.Cluster) *process.Process {
	t.Helper()
	return testenv.Run(t, exec.Command("kubelet", "--config=testdata/kubelet.yaml", "--kubeconfig="+c.Kubeconfig(),
		"--hostname-override="+nodeName, "--node-ip="+nodeIP,
		"--node-labels=nvidia.com/gpu.present=true,sim.gpugate.dev/gpus=16,sim.gpugate.dev/mig-slices=7"))
}

func run(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
}

// podLog returns what the containers of a pod have printed.
func podLog(t *testing.T, pod *corev1.Pod) (log string) {
	t.Helper()
	files, err := filepath.Glob("/var/log/pods/*_" + string(pod.UID) + "/*/*.log")
	must(t, err)
	for _, file := range files {
		log += string(read(t, file))
	}
	return log
}

func reportPods(t *testing.T, c *testenv.Cluster) {
	t.Helper()
	// The test's context has ended.
	var pods corev1.PodList
	must(t, c.Client.List(context.Background(), &pods))
	for _, pod := range pods.Items {
		log := podLog(t, &pod)
		t.Logf("end of the log of pod %s:\n%s", pod.Name, log[max(0, len(log)-3000):])
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
