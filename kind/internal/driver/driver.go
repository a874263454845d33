// Package driver plays NVIDIA's software on a kind node: after a while the stand-in NVML library
// starts to answer, and a DRA kubelet plugin publishes and prepares the simulated GPUs.
package driver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/dynamic-resource-allocation/resourceslice"
	"k8s.io/klog/v2"

	"github.com/gpugate/gpugate/internal/atomicfile"
	"github.com/gpugate/gpugate/internal/fixture"
)

const (
	// GPUsLabel on a node says how many whole GPUs it has.
	GPUsLabel = "sim.gpugate.dev/gpus"
	// MIGSlicesLabel is optional, and says into how many slices a further GPU is split.
	MIGSlicesLabel = "sim.gpugate.dev/mig-slices"
	// MIGProfile is that of every slice.
	MIGProfile = "1g.10gb"
)

// Where the driver's files are on a node.
const (
	// StateFile is what the stand-in library reads. The probe mounts its directory.
	StateFile   = "/var/lib/gpugate/standin-state"
	PluginDir   = kubeletplugin.KubeletPluginsDir + "/" + fixture.GPUDriver
	RegistryDir = kubeletplugin.KubeletRegistryDir
	CDIDir      = "/var/run/cdi"
	// SMIFile is mounted as nvidia-smi into each container that has a GPU.
	SMIFile = "/var/lib/gpugate/nvidia-smi"
)

// Options configure the driver of one node.
type Options struct {
	Node string
	// InstallTime is how long a new node's GPUs do not work.
	InstallTime time.Duration
	// SMI is the content of SMIFile.
	SMI []byte
	// Root is put before every path.
	Root string
}

// Run serves the node's kubelet until ctx ends.
func Run(ctx context.Context, api kubernetes.Interface, options Options) error {
	node, err := getNode(ctx, api, options.Node)
	if ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	hardware, err := hardwareOf(node)
	if err != nil {
		return err
	}
	path := func(name string) string { return filepath.Join(options.Root, name) }
	for _, dir := range []string{filepath.Dir(StateFile), PluginDir, RegistryDir, CDIDir} {
		if err := os.MkdirAll(path(dir), 0o755); err != nil {
			return err
		}
	}

	// A restart of this program is no reinstall, and keeps a fault that someone wrote into the file.
	if _, err := os.Stat(path(StateFile)); err != nil {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(options.InstallTime):
		}
		if err := hardware.NVML().Write(path(StateFile)); err != nil {
			return err
		}
	}

	if err := errors.Join(atomicfile.Write(path(SMIFile), options.SMI), os.Chmod(path(SMIFile), 0o755)); err != nil {
		return err
	}

	p := &plugin{
		node: node.Name, cdiDir: path(CDIDir), fatal: make(chan error, 1),
		devices: hardware.Slices()[0].Spec.Devices,
	}
	helper, err := kubeletplugin.Start(ctx, p,
		kubeletplugin.DriverName(fixture.GPUDriver), kubeletplugin.KubeClient(api),
		kubeletplugin.NodeName(node.Name), kubeletplugin.NodeUID(node.UID), kubeletplugin.HealthService(false),
		kubeletplugin.PluginDataDirectoryPath(path(PluginDir)), kubeletplugin.RegistrarDirectoryPath(path(RegistryDir)))
	if err != nil {
		return err
	}
	defer helper.Stop()
	pools := map[string]resourceslice.Pool{node.Name: {Slices: []resourceslice.Slice{{Devices: p.devices}}}}
	if err := helper.PublishResources(ctx, resourceslice.DriverResources{Pools: pools}); err != nil && ctx.Err() == nil {
		return err
	}
	select {
	case <-ctx.Done():
		return nil
	case err := <-p.fatal:
		return err
	}
}

// getNode waits until the API server answers. This pod may start before kube-proxy has written its
// rules, and a connection from that time stays dead, so each try is short.
func getNode(ctx context.Context, api kubernetes.Interface, name string) (node *corev1.Node, err error) {
	err = wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		node, err = api.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err == nil || apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
			return true, err
		}
		klog.ErrorS(err, "Waiting for the API server")
		return false, nil
	})
	return node, err
}

// hardwareOf reads a node's GPUs from its labels.
func hardwareOf(node *corev1.Node) (hardware fixture.Node, err error) {
	count := func(label string, most int) (int, error) {
		n, err := strconv.Atoi(node.Labels[label])
		if err != nil || n < 1 || n > most {
			return 0, fmt.Errorf("node %s: the label %s must be a number from 1 to %d, not %q", node.Name, label, most, node.Labels[label])
		}
		return n, nil
	}
	var slices int
	if metav1.HasLabel(node.ObjectMeta, MIGSlicesLabel) {
		if slices, err = count(MIGSlicesLabel, 7); err != nil {
			return hardware, err
		}
		hardware.MIG = map[string]int{MIGProfile: slices}
	}
	hardware.Name = node.Name
	hardware.GPUs, err = count(GPUsLabel, resourcev1.ResourceSliceMaxDevices-slices)
	return hardware, err
}
