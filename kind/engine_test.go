package kind

import (
	"context"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/standin"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/kind/internal/driver"
)

// useFakeDocker puts testdata/bin/docker first on PATH, with its containers in dir.
func useFakeDocker(t *testing.T, dir string) {
	t.Helper()
	bin, err := filepath.Abs("testdata/bin")
	must(t, err)
	t.Setenv("PATH", bin+string(os.PathListSeparator)+os.Getenv("PATH"))
	t.Setenv("FAKE_ENGINE", dir)
	// kind would pass these settings on to its containers.
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"} {
		t.Setenv(name, "")
		t.Setenv(strings.ToLower(name), "")
	}
}

// engine makes the fake containers into nodes of a sandbox, in the place of kubeadm and the kubelet.
type engine struct {
	t       *testing.T
	cluster *testenv.Cluster
	dir     string
	library string
}

func newEngine(t *testing.T, c *testenv.Cluster) *engine {
	t.Helper()
	e := &engine{t: t, cluster: c, dir: t.TempDir()}
	useFakeDocker(t, e.dir)
	server, err := url.Parse(c.Config().Host)
	must(t, err)
	version, err := c.Clientset.Discovery().ServerVersion()
	must(t, err)
	t.Setenv("FAKE_KUBECONFIG", c.Kubeconfig())
	t.Setenv("FAKE_PORT", server.Port())
	t.Setenv("FAKE_VERSION", version.GitVersion)
	e.library, err = standin.Build(t.Context(), t.TempDir())
	must(t, err)
	return e
}

func (e *engine) read(container, file string) string {
	e.t.Helper()
	content, err := os.ReadFile(filepath.Join(e.dir, container, file))
	must(e.t, err)
	return string(content)
}

// during runs one of Cluster's methods, and meanwhile boots each container that it joins.
func (e *engine) during(method func(context.Context) error) {
	e.t.Helper()
	done := make(chan error, 1)
	go func() { done <- method(e.t.Context()) }()
	must(e.t, wait.PollUntilContextTimeout(e.t.Context(), 50*time.Millisecond, 5*time.Minute, true, func(context.Context) (bool, error) {
		select {
		case err := <-done:
			return true, err
		default:
		}
		// The driver and the probe come with the install, of which the driver is the last part.
		if e.cluster.Client.Get(e.t.Context(), client.ObjectKey{Namespace: "gpugate-probe", Name: "gpugate-kind-driver"}, &appsv1.DaemonSet{}) != nil {
			return false, nil
		}
		markers, err := filepath.Glob(filepath.Join(e.dir, "*", "joined"))
		for _, marker := range markers {
			must(e.t, os.Remove(marker))
			e.boot(filepath.Base(filepath.Dir(marker)))
		}
		return false, err
	}))
}

func (e *engine) boot(name string) {
	t, c := e.t, e.cluster
	t.Helper()
	must(t, testenv.Equal("image on "+name, e.read(name, "image"), image+"\n"))
	node := e.registration(name)
	c.AddNodes(node)

	// t.TempDir would make the sockets' paths too long.
	root, err := os.MkdirTemp("/tmp", "node")
	must(t, err)
	config, err := clientcmd.BuildConfigFromFlags("", c.KubeconfigFor("gpugate-probe", "gpugate-kind-driver"))
	must(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		if err := driver.Run(t.Context(), kubernetes.NewForConfigOrDie(config), driver.Options{Node: name, Root: root}); err != nil {
			t.Errorf("driver of %s: %v", name, err)
		}
	})
	t.Cleanup(func() {
		running.Wait()
		must(t, os.RemoveAll(root))
	})

	probe := exec.Command(testenv.Binary(t, "gpugate-probe"), "run", "--node-name="+name, "--kubeconfig="+c.Kubeconfig(),
		"--nvml-library="+e.library, "--state-dir="+root, "--metrics-bind-address=0", "--health-probe-bind-address=0")
	probe.Env = append(os.Environ(), standin.StateEnv+"="+filepath.Join(root, driver.StateFile))
	testenv.Run(t, probe)
}

// registration reads the node that the container's kubeadm configuration would register.
func (e *engine) registration(name string) fixture.Node {
	e.t.Helper()
	node := fixture.Node{Name: name}
	for document := range strings.SplitSeq(e.read(name, "kubeadm.conf"), "---\n") {
		var config struct {
			Kind             string
			NodeRegistration struct {
				Taints           []corev1.Taint
				KubeletExtraArgs any
			}
		}
		must(e.t, yaml.Unmarshal([]byte(document), &config))
		if config.Kind != "JoinConfiguration" {
			continue
		}
		var nodeLabels any
		switch args := config.NodeRegistration.KubeletExtraArgs.(type) {
		case object: // kind uses kubeadm's v1beta3 before Kubernetes 1.36.
			nodeLabels = args["node-labels"]
		case []any:
			for _, arg := range args {
				if arg := arg.(object); arg["name"] == "node-labels" {
					nodeLabels = arg["value"]
				}
			}
		}
		set, err := labels.ConvertSelectorToLabelsMap(nodeLabels.(string))
		must(e.t, err)
		node.Labels, node.Taints = set, config.NodeRegistration.Taints
	}
	must(e.t, testenv.Equal("taints that "+name+" registers with", node.Taints, []corev1.Taint{fixture.StartupTaint}))

	if kubeadm := os.Getenv("KUBEADM"); kubeadm != "" {
		if out, err := exec.Command(kubeadm, "config", "validate", "--config", filepath.Join(e.dir, name, "kubeadm.conf")).CombinedOutput(); err != nil {
			e.t.Errorf("kubeadm refuses the configuration of %s: %v\n%s", name, err, out)
		}
	}
	return node
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
