package kind

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/internal/standin"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/kind/internal/driver"
	"github.com/gpugate/gpugate/sandbox"
)

// gates are those that clusterConfig gives Kubernetes, and values.yaml the controller.
var gates = []string{"--feature-gates=DRAExtendedResource=true"}

func TestMain(m *testing.M) {
	testenv.Main(m, sandbox.Options{
		DefaultRunTime: time.Second,
		Flags:          map[string][]string{"kube-apiserver": gates, "kube-scheduler": gates, "kube-controller-manager": gates},
	})
}

func testCluster(t *testing.T) Cluster {
	return Cluster{Name: "test", Source: "..", Kubeconfig: filepath.Join(t.TempDir(), "kubeconfig"), Out: io.Discard}
}

func wantError(t *testing.T, method func(context.Context) error, want string) {
	t.Helper()
	if err := method(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestWithoutAnEngine(t *testing.T) {
	for name, setUp := range map[string]func(*testing.T){
		"no client": func(t *testing.T) { t.Setenv("PATH", t.TempDir()) },
		"no daemon": func(t *testing.T) { useFakeDocker(t, filepath.Join(t.TempDir(), "missing")) },
	} {
		t.Run(name, func(t *testing.T) {
			setUp(t)
			c := testCluster(t)
			for _, method := range []func(context.Context) error{c.Up, c.Scale, c.Reset, c.Demo, c.Down} {
				wantError(t, method, "`make demo`")
			}
		})
	}
}

func TestWithoutACluster(t *testing.T) {
	useFakeDocker(t, t.TempDir())
	c := testCluster(t)
	wantError(t, c.Scale, "`make kind-up`")
	wantError(t, c.Reset, "`make kind-up`")
	must(t, c.Down(t.Context()))
	c.Source = t.TempDir()
	wantError(t, c.Up, "--source")
}

// Docker, kubeadm and the kubelets are stood in for. kind's library, the control plane, the
// controller, the probe and the driver are real.
func TestLifeOfACluster(t *testing.T) {
	api := testenv.Shared(t)
	e, c := newEngine(t, api), testCluster(t)
	api.StartController(gates...)
	wantNodes := func(want ...string) {
		t.Helper()
		var nodes corev1.NodeList
		api.List(&nodes)
		containers, err := os.ReadDir(e.dir)
		must(t, err)
		var names []string
		for _, node := range nodes.Items {
			names = append(names, node.Name)
		}
		must(t, testenv.Equal("nodes", names, want))
		must(t, testenv.Equal("containers, with the control plane's", len(containers), len(want)+1))
	}

	e.during(c.Up)
	e.during(c.Up)
	wantNodes("test-worker")
	checkDaemonSets(t, api)
	wantNoProblems(t, api)
	if config := e.read("test-control-plane", "kubeadm.conf"); !strings.Contains(config, "failCgroupV1: false") {
		t.Errorf("the kubelets would refuse cgroup v1:\n%s", config)
	}

	e.during(c.Scale)
	wantNodes("test-h100-1", "test-worker")
	wantNoProblems(t, api)
	ours := strings.Fields(e.read("test-h100-1", "arguments"))
	for argument := range strings.FieldsSeq(strings.ReplaceAll(e.read("test-worker", "arguments"), "test-worker", "test-h100-1")) {
		if !slices.Contains(ours, argument) {
			t.Errorf("kind starts a worker with %q, and Scale does not", argument)
		}
	}

	wantError(t, c.Demo, "`make kind-reset`")
	e.during(c.Reset)
	wantNodes("test-worker")
	must(t, c.Down(t.Context()))
	containers, err := os.ReadDir(e.dir)
	must(t, err)
	must(t, testenv.Equal("containers", len(containers), 0))
}

func TestDemo(t *testing.T) {
	api := testenv.Shared(t)
	e, c := newEngine(t, api), testCluster(t)
	c.Out = t.Output()
	api.StartController(gates...)
	e.during(c.Demo)

	t.Log("The examples run after the demo, though two have the names of its jobs.")
	files, err := filepath.Glob("../examples/jobs/*.yaml")
	must(t, err)
	for _, file := range append(files, "../examples/queue.yaml") {
		stream, err := os.ReadFile(file)
		must(t, err)
		api.Apply(stream)
	}
	var jobs batchv1.JobList
	api.List(&jobs)
	must(t, testenv.Equal("jobs", len(jobs.Items), len(files)))
	testenv.Eventually(t, func() error {
		api.List(&jobs)
		for _, job := range jobs.Items {
			if job.Status.CompletionTime == nil {
				return fmt.Errorf("job %s has not completed", job.Name)
			}
		}
		return nil
	})
}

func wantNoProblems(t *testing.T, api *testenv.Cluster) {
	t.Helper()
	// The chart's Deployment has no pods here, and the process that stands for it takes no lease.
	if out, err := api.Command("doctor", "--skip=controller").CombinedOutput(); err != nil {
		t.Errorf("gpugate doctor: %v\n%s", err, out)
	}
}

// checkDaemonSets compares the YAML files with the constants that they repeat.
func checkDaemonSets(t *testing.T, api *testenv.Cluster) {
	t.Helper()
	var sets appsv1.DaemonSetList
	api.List(&sets)
	wantMounts := map[string][]string{
		"gpugate-kind-driver": {driver.StateFile, driver.SMIFile, driver.PluginDir, driver.RegistryDir, driver.CDIDir},
		"gpugate-probe":       {driver.StateFile},
	}
	must(t, testenv.Equal("DaemonSets", len(sets.Items), len(wantMounts)))
	for _, set := range sets.Items {
		container := set.Spec.Template.Spec.Containers[0]
		must(t, testenv.Equal("image of "+set.Name, container.Image, image))
		for _, path := range wantMounts[set.Name] {
			if !slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return strings.HasPrefix(path+"/", m.MountPath+"/") }) {
				t.Errorf("%s does not mount %s", set.Name, path)
			}
		}
		if state := (corev1.EnvVar{Name: standin.StateEnv, Value: driver.StateFile}); set.Name == "gpugate-probe" && !slices.Contains(container.Env, state) {
			t.Errorf("the probe lacks %s=%s", state.Name, state.Value)
		}
	}
}
