package driver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/klog/v2"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpugate/gpugate/internal/atomicfile"
	"github.com/gpugate/gpugate/internal/fixture"
)

// EnvPrefix starts the name of the variable that a container gets for each of its GPUs.
const EnvPrefix = "SIMULATED_GPU_"

const cdiKind = "sim.gpugate.dev/gpu"

// plugin keeps no state but one CDI file for each prepared claim, so every call can be repeated.
type plugin struct {
	node    string
	devices []resourcev1.Device
	cdiDir  string
	fatal   chan error
}

func (p *plugin) PrepareResourceClaims(_ context.Context, claims []*resourcev1.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	results := map[types.UID]kubeletplugin.PrepareResult{}
	for _, claim := range claims {
		devices, err := p.prepare(claim)
		results[claim.UID] = kubeletplugin.PrepareResult{Devices: devices, Err: err}
	}
	return results, nil
}

func (p *plugin) prepare(claim *resourcev1.ResourceClaim) ([]kubeletplugin.Device, error) {
	var prepared []kubeletplugin.Device
	spec := cdi.Spec{Version: "0.6.0", Kind: cdiKind, ContainerEdits: cdi.ContainerEdits{
		Mounts: []*cdi.Mount{{HostPath: SMIFile, ContainerPath: "/usr/bin/nvidia-smi", Options: []string{"ro", "bind"}}},
	}}
	for _, result := range claim.Status.Allocation.Devices.Results {
		if result.Driver != fixture.GPUDriver {
			continue
		}
		index := slices.IndexFunc(p.devices, func(device resourcev1.Device) bool { return device.Name == result.Device })
		if result.Pool != p.node || index < 0 {
			return nil, fmt.Errorf("node %s has no GPU %s/%s", p.node, result.Pool, result.Device)
		}
		name := fmt.Sprintf("%s-%d", claim.UID, len(prepared))
		spec.Devices = append(spec.Devices, cdi.Device{
			Name:           name,
			ContainerEdits: cdi.ContainerEdits{Env: []string{fmt.Sprintf("%s%d=%s/%s", EnvPrefix, index, p.node, result.Device)}},
		})
		prepared = append(prepared, kubeletplugin.Device{
			Requests: []string{result.Request}, PoolName: result.Pool, DeviceName: result.Device,
			CDIDeviceIDs: []string{cdiKind + "=" + name},
		})
	}
	if len(prepared) == 0 {
		return nil, nil
	}
	content, err := json.Marshal(spec)
	if err != nil {
		return nil, err
	}
	return prepared, atomicfile.Write(p.cdiFile(claim.UID), content)
}

func (p *plugin) UnprepareResourceClaims(_ context.Context, claims []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	results := map[types.UID]error{}
	for _, claim := range claims {
		err := os.Remove(p.cdiFile(claim.UID))
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		results[claim.UID] = err
	}
	return results, nil
}

func (p *plugin) cdiFile(claim types.UID) string {
	return filepath.Join(p.cdiDir, "gpugate-sim-"+filepath.Base(string(claim))+".json")
}

func (p *plugin) HandleError(_ context.Context, err error, message string) {
	klog.ErrorS(err, message)
	if !errors.Is(err, kubeletplugin.ErrRecoverable) {
		select {
		case p.fatal <- fmt.Errorf("%s: %w", message, err):
		default:
		}
	}
}

// WatchHealthStatus is never called, because Run turns that service off.
func (p *plugin) WatchHealthStatus(context.Context, chan<- kubeletplugin.DeviceHealthReport) error {
	return errors.ErrUnsupported
}
