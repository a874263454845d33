package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/manifest"
	"github.com/gpugate/gpugate/internal/process"
	"github.com/gpugate/gpugate/internal/testenv"
)

// The demo checks the order of its own events, and exits 0 only if they all happened.
func TestDemoGrowsAPoolFromZero(t *testing.T) {
	sim, tmp := startSim(t, "demo")
	if err := sim.Wait(); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"job train: ScalingUp", "notebook is running", "node h100-3 joins", "node h100-3: GPUReady=True",
		"node h100-3: taint lifted", "the placeholders are gone", "to node h100-3", "train is complete", "OK: exactly 3 nodes",
	} {
		if !strings.Contains(sim.Log(), want) {
			t.Errorf("the timeline lacks %q", want)
		}
	}
	expectNoTraceOfSim(t, tmp)
}

func TestExampleJobsRunOnUpAndCtrlCLeavesNothing(t *testing.T) {
	sim, tmp := startSim(t, "up", "--boot-time=0s", "--driver-time=0s", "--run-time=1s")
	var kubeconfig []string
	testenv.Eventually(t, func() error {
		if kubeconfig = regexp.MustCompile(`export KUBECONFIG=(\S+)\n`).FindStringSubmatch(sim.Log()); kubeconfig == nil {
			return fmt.Errorf("no kubeconfig was printed (%w)", sim.Exited())
		}
		return nil
	})
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig[1])
	if err != nil {
		t.Fatal(err)
	}
	c, err := fixture.NewClient(config)
	if err != nil {
		t.Fatal(err)
	}

	run := func(program string, args ...string) (string, error) {
		out, err := exec.CommandContext(t.Context(), testenv.Binary(t, program), append(args, "--kubeconfig="+kubeconfig[1])...).CombinedOutput()
		return string(out), err
	}
	if out, err := run("gpugate", "doctor"); err != nil {
		t.Errorf("doctor on a fresh sandbox: %v\n%s", err, out)
	}
	for args, want := range map[string]string{"small 1": "from 0 to 0", "small x": `no GPU "x"`, "large": "not found", "small": "GPU 0 is lost"} {
		if out, _ := run("gpugate-sim", append([]string{"break-gpu"}, strings.Fields(args)...)...); !strings.Contains(out, want) {
			t.Errorf("break-gpu %s: got %q, want %q", args, out, want)
		}
	}

	files, _ := filepath.Glob("../../examples/jobs/*.yaml")
	for _, file := range append(files, "../../examples/queue.yaml", "../../examples/mig-from-zero/pool.yaml") {
		stream, err := os.ReadFile(file)
		if err == nil {
			err = manifest.Apply(t.Context(), c, stream)
		}
		if err != nil {
			t.Fatalf("%s: %v", file, err)
		}
	}
	testenv.Eventually(t, func() error {
		var jobs batchv1.JobList
		if err := c.List(t.Context(), &jobs); err != nil || len(jobs.Items) == 0 {
			return fmt.Errorf("no jobs: %w", err)
		}
		for _, job := range jobs.Items {
			if job.Status.CompletionTime == nil {
				return fmt.Errorf("job %s has not completed", job.Name)
			}
		}
		return nil
	})

	waitForTaints := func(want int) {
		t.Helper()
		testenv.Eventually(t, func() error {
			var node corev1.Node
			err := c.Get(t.Context(), client.ObjectKey{Name: "small"}, &node)
			return errors.Join(err, testenv.Equal("taints of node small", len(node.Spec.Taints), want))
		})
	}
	waitForTaints(1)
	if out, err := run("gpugate-sim", "repair-gpus", "small"); err != nil {
		t.Errorf("repair-gpus: %v\n%s", err, out)
	}
	waitForTaints(0)

	if err := syscall.Kill(sim.PID(), syscall.SIGINT); err != nil {
		t.Fatal(err)
	}
	if err := sim.Wait(); err != nil {
		t.Error(err)
	}
	expectNoTraceOfSim(t, tmp)
}

// startSim runs gpugate-sim away from the checkout, with a temporary directory of its own.
func startSim(t *testing.T, args ...string) (sim *process.Process, tmp string) {
	testenv.SkipIfShort(t)
	testenv.Binary(t, "gpugate")
	testenv.Binary(t, "gpugate-probe")
	cmd := exec.Command(testenv.Binary(t, "gpugate-sim"), args...)
	cmd.Dir = t.TempDir()
	cmd.Env = append(os.Environ(), "TMPDIR="+cmd.Dir)
	return testenv.Run(t, cmd), cmd.Dir
}

// expectNoTraceOfSim knows the sandbox's processes by their working directory, on Linux.
func expectNoTraceOfSim(t *testing.T, tmp string) {
	t.Helper()
	testenv.Eventually(t, func() error {
		if files, err := os.ReadDir(tmp); err != nil || len(files) > 0 {
			return fmt.Errorf("files are left: %v (%w)", files, err)
		}
		links, _ := filepath.Glob("/proc/[0-9]*/cwd")
		for _, link := range links {
			if dir, _ := os.Readlink(link); strings.HasPrefix(dir, tmp) {
				return fmt.Errorf("process %s is left", filepath.Dir(link))
			}
		}
		return nil
	})
}
