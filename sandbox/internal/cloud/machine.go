package cloud

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/internal/clusterapi"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/process"
	"github.com/gpugate/gpugate/internal/serviceproxy"
	"github.com/gpugate/gpugate/internal/standin"
)

// stage is the last step of its boot that a machine has completed.
type stage int

const (
	ordered stage = iota
	joined
	driverLoaded
	advertised
)

type machine struct {
	clusterapi.Machine
	number int
	// warm machines were there before the story began: they skip every wait and the startup taint.
	warm  bool
	stage stage
	since time.Time
	probe *process.Process
	// proxy lies between the probe and the API server, if the pool's network comes up late.
	proxy io.Closer

	// lostGPUs is the value of the node's annotation that the GPUs' state reflects.
	lostGPUs string
	// kubeletRestarted is when the node's devices were withdrawn, or zero while it has them.
	kubeletRestarted time.Time
}

func (m *machine) failed() bool { return m.Status.FailureMessage != "" }

func (m *machine) stopProbe() {
	if m.probe != nil {
		m.probe.Kill()
	}
	if m.proxy != nil {
		_ = m.proxy.Close()
	}
}

// boot takes the steps that are due. Each of them can be repeated after an error.
func (c *Cloud) boot(ctx context.Context, pool fixture.Pool, m *machine) error {
	steps := []struct {
		after time.Duration
		take  func(context.Context, fixture.Pool, *machine) error
	}{
		ordered:      {pool.JoinAfter, c.join},
		joined:       {pool.DriverAfter, c.loadDriver},
		driverLoaded: {pool.AdvertiseAfter, c.advertise},
	}
	for !m.failed() && m.stage < advertised && (m.warm || time.Since(m.since) >= steps[m.stage].after) {
		if err := steps[m.stage].take(ctx, pool, m); err != nil {
			return fmt.Errorf("machine %s: %w", m.Name, err)
		}
		m.stage++
		m.since = time.Now()
	}
	if m.probe != nil {
		return m.probe.Exited()
	}
	return nil
}

// join registers a node that is Ready although its GPUs do not work yet.
func (c *Cloud) join(ctx context.Context, pool fixture.Pool, m *machine) error {
	spec := pool.NodeNamed(m.Name)
	node := spec.Node()
	node.Spec.ProviderID = "simulated://" + m.Name
	hasGPUs := node.Labels[fixture.GPUPresentLabel] != ""
	if m.warm {
		// Cluster Autoscaler copies its template only from a node that has been Ready for a minute.
		node.Status.Conditions[0].LastTransitionTime = metav1.NewTime(time.Now().Add(-time.Hour))
		if err := c.createSlices(ctx, spec); err != nil {
			return err
		}
	} else if hasGPUs {
		node.Spec.Taints = append(node.Spec.Taints, *cmp.Or(pool.StartupTaint, &fixture.StartupTaint))
		for name := range spec.ExtendedResources() {
			delete(node.Status.Capacity, name)
			delete(node.Status.Allocatable, name)
		}
	}

	patch := fmt.Appendf(nil, `{"spec":{"providerID":%q},"status":{"nodeRef":{"kind":"Node","name":%q}}}`, node.Spec.ProviderID, node.Name)
	if err := c.Client.Patch(ctx, &m.Machine, client.RawPatch(types.MergePatchType, patch)); err != nil {
		return err
	}
	if err := c.Client.Create(ctx, node); client.IgnoreAlreadyExists(err) != nil || !hasGPUs {
		return client.IgnoreAlreadyExists(err)
	}
	return c.startProbe(pool, m)
}

func (c *Cloud) startProbe(pool fixture.Pool, m *machine) (err error) {
	dir := filepath.Join(c.Dir, m.Name)
	if err := cmp.Or(os.RemoveAll(dir), os.MkdirAll(dir, 0o750)); err != nil {
		return err
	}
	kubeconfig := c.Kubeconfig
	if pool.NetworkAfter > 0 {
		kubeconfig = filepath.Join(dir, "kubeconfig")
		if m.proxy, err = serviceproxy.ForKubeconfig(c.Kubeconfig, kubeconfig, pool.NetworkAfter); err != nil {
			return err
		}
	}
	cmd := exec.Command(c.Probe, "run", "--node-name="+m.Name, "--kubeconfig="+kubeconfig, "--nvml-library="+c.Library,
		"--state-dir="+dir, "--startup-interval=1s", "--metrics-bind-address=0", "--health-probe-bind-address=0")
	cmd.Env = append(os.Environ(), standin.StateEnv+"="+c.gpuStateFile(m))
	m.probe, err = process.Start(cmd, filepath.Join(dir, "probe.log"))
	return err
}

func (c *Cloud) gpuStateFile(m *machine) string { return filepath.Join(c.Dir, m.Name, "gpus") }

func (c *Cloud) loadDriver(_ context.Context, pool fixture.Pool, m *machine) error {
	if m.probe == nil {
		return nil
	}
	return gpuState(pool, m).Write(c.gpuStateFile(m))
}

// gpuState is what the machine's GPUs are like when it has booted.
func gpuState(pool fixture.Pool, m *machine) standin.State {
	state := pool.NodeNamed(m.Name).NVML()
	if slices.Contains(pool.Broken, m.number) {
		state.GPUs[len(state.GPUs)-1].Lost = true
	}
	return state
}

// advertise does the work of the DRA drivers and the device plugin.
func (c *Cloud) advertise(ctx context.Context, pool fixture.Pool, m *machine) error {
	spec := pool.NodeNamed(m.Name)
	if err := c.setResources(ctx, spec, spec.ExtendedResources()); err != nil {
		return err
	}
	return c.createSlices(ctx, spec)
}

func (c *Cloud) setResources(ctx context.Context, spec fixture.Node, resources corev1.ResourceList) error {
	if len(resources) == 0 {
		return nil
	}
	patch, err := json.Marshal(map[string]any{"status": map[string]any{"capacity": resources, "allocatable": resources}})
	if err != nil {
		return err
	}
	return c.Client.Status().Patch(ctx, spec.Node(), client.RawPatch(types.MergePatchType, patch))
}

func (c *Cloud) deleteSlices(ctx context.Context, m *machine) error {
	return c.Client.DeleteAllOf(ctx, &resourcev1.ResourceSlice{}, client.MatchingFields{resourcev1.ResourceSliceSelectorNodeName: m.Name})
}

func (c *Cloud) createSlices(ctx context.Context, spec fixture.Node) error {
	for _, slice := range spec.Slices() {
		if err := c.Client.Create(ctx, slice); client.IgnoreAlreadyExists(err) != nil {
			return err
		}
	}
	return nil
}

func (c *Cloud) terminate(ctx context.Context, m *machine) error {
	m.stopProbe()
	return errors.Join(
		client.IgnoreNotFound(c.Client.Delete(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.Name}})),
		c.deleteSlices(ctx, m),
		client.IgnoreNotFound(c.Client.Delete(ctx, &m.Machine)),
	)
}
