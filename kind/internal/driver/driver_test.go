package driver_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"
	registerapi "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/serviceproxy"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/kind/internal/driver"
	"github.com/gpugate/gpugate/sandbox"
)

func TestMain(m *testing.M) { testenv.Main(m, sandbox.Options{}) }

// The test takes the kubelet's side. The real scheduler allocates from what the plugin publishes.
func TestKubeletsView(t *testing.T) {
	c, ctx := testenv.Shared(t), t.Context()
	c.AddNodes(fixture.Node{Name: "a", Labels: map[string]string{driver.GPUsLabel: "2"}})
	// t.TempDir would make the sockets' paths too long.
	root, err := os.MkdirTemp("/tmp", "dra")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(root)) })
	start := func(installTime time.Duration) (stop func()) {
		ctx, cancel := context.WithCancel(ctx)
		done := make(chan error)
		go func() {
			done <- driver.Run(ctx, c.Clientset, driver.Options{Node: "a", Root: root, InstallTime: installTime})
		}()
		return func() { cancel(); must(t, <-done) }
	}
	stop := start(0)

	claim := fixture.Claim("both", fixture.GPUClass, 2)
	c.Create(fixture.DeviceClass(fixture.GPUClass), claim, fixture.Pod("user", fixture.NamedClaim(claim.Name)))
	testenv.Eventually(t, func() error {
		c.Get(claim)
		return testenv.Equal("allocated", claim.Status.Allocation != nil, true)
	})
	if _, err := os.Stat(filepath.Join(root, driver.StateFile)); err != nil {
		t.Errorf("the GPUs are published, but NVML does not work: %v", err)
	}

	dial := func(socket string) *grpc.ClientConn {
		conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	registrar := registerapi.NewRegistrationClient(dial(filepath.Join(root, driver.RegistryDir, fixture.GPUDriver+"-reg.sock")))
	info, err := registrar.GetInfo(ctx, &registerapi.InfoRequest{})
	must(t, err)
	must(t, testenv.Equal("plugin", info.Type+" "+info.Name, registerapi.DRAPlugin+" "+fixture.GPUDriver))

	elsewhere := fixture.Claim("elsewhere", fixture.GPUClass, 1)
	c.Create(elsewhere)
	c.UpdateStatus(elsewhere, func() {
		elsewhere.Status.Allocation = &resourcev1.AllocationResult{Devices: resourcev1.DeviceAllocationResult{
			Results: []resourcev1.DeviceRequestAllocationResult{{Request: "devices", Driver: fixture.GPUDriver, Pool: "b", Device: "gpu-0"}},
		}}
	})
	var claims []*drapb.Claim
	for _, claim := range []*resourcev1.ResourceClaim{claim, elsewhere} {
		claims = append(claims, &drapb.Claim{Namespace: claim.Namespace, Name: claim.Name, Uid: string(claim.UID)})
	}

	// The kubelet may repeat any call.
	plugin := drapb.NewDRAPluginClient(dial(info.Endpoint))
	for range 2 {
		response, err := plugin.NodePrepareResources(ctx, &drapb.NodePrepareResourcesRequest{Claims: claims})
		must(t, err)
		must(t, testenv.Equal("error", response.Claims[string(elsewhere.UID)].Error, "node a has no GPU b/gpu-0"))
		var env []string
		for _, device := range response.Claims[string(claim.UID)].Devices {
			env = append(env, cdiEnv(t, root)[device.CdiDeviceIds[0]]...)
		}
		must(t, testenv.Equal("environment", env, []string{"SIMULATED_GPU_0=a/gpu-0", "SIMULATED_GPU_1=a/gpu-1"}))
	}

	// A restarted plugin does not wait for an install, and frees what the one before prepared.
	stop()
	defer start(time.Hour)()
	for range 2 {
		testenv.Eventually(t, func() error {
			response, err := plugin.NodeUnprepareResources(ctx, &drapb.NodeUnprepareResourcesRequest{Claims: claims})
			if err != nil {
				return err
			}
			return testenv.Equal("errors", response.Claims[string(claim.UID)].Error+response.Claims[string(elsewhere.UID)].Error, "")
		})
	}
	must(t, testenv.Equal("CDI devices", len(cdiEnv(t, root)), 0))
}

// cdiEnv reads the CDI directory as a container runtime does, and returns each device's variables.
func cdiEnv(t *testing.T, root string) map[string][]string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(root, driver.CDIDir, "*.json"))
	must(t, err)
	env := map[string][]string{}
	for _, file := range files {
		content, err := os.ReadFile(file)
		must(t, err)
		var spec cdi.Spec
		must(t, json.Unmarshal(content, &spec))
		must(t, cdi.ValidateVersion(&spec))
		for _, device := range spec.Devices {
			env[spec.Kind+"="+device.Name] = device.ContainerEdits.Env
		}
	}
	return env
}

func TestBadLabelIsNamed(t *testing.T) {
	c := testenv.Shared(t)
	for _, value := range []string{"", "0", "eight", "1000"} {
		c.AddNodes(fixture.Node{Name: "n" + value, Labels: map[string]string{driver.GPUsLabel: value}})
		err := driver.Run(t.Context(), c.Clientset, driver.Options{Node: "n" + value, Root: t.TempDir()})
		if err == nil || !strings.Contains(err.Error(), driver.GPUsLabel) {
			t.Errorf("%q GPUs: got %v, want an error that names the label", value, err)
		}
	}
}

func TestADeadFirstConnectionIsOutlived(t *testing.T) {
	c := testenv.Shared(t)
	// The label's error shows that the driver has read its node.
	c.AddNodes(fixture.Node{Name: "a"})
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	proxy, err := serviceproxy.ForKubeconfig(c.Kubeconfig(), kubeconfig, time.Second)
	must(t, err)
	defer proxy.Close()
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	must(t, err)

	err = driver.Run(t.Context(), kubernetes.NewForConfigOrDie(config), driver.Options{Node: "a", Root: t.TempDir()})
	if err == nil || !strings.Contains(err.Error(), driver.GPUsLabel) {
		t.Errorf("got %v, want an error that names the label", err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
