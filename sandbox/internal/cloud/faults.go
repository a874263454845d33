package cloud

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/internal/fixture"
)

// loseGPUs makes the machine's GPUs follow its node's annotation.
func (c *Cloud) loseGPUs(pool fixture.Pool, m *machine, node metav1.Object) error {
	lost := node.GetAnnotations()[fixture.LostGPUsAnnotation]
	if lost == m.lostGPUs || m.probe == nil {
		return nil
	}
	state := gpuState(pool, m)
	for field := range strings.FieldsSeq(strings.ReplaceAll(lost, ",", " ")) {
		index, err := strconv.Atoi(field)
		if err != nil || index < 0 || index >= len(state.GPUs) {
			return fmt.Errorf("node %s: annotation %s: %q is not a GPU from 0 to %d", m.Name, fixture.LostGPUsAnnotation, field, len(state.GPUs)-1)
		}
		state.GPUs[index].Lost = true
	}
	if err := state.Write(c.gpuStateFile(m)); err != nil {
		return err
	}
	m.lostGPUs = lost
	return nil
}

// restartKubelet withdraws the machine's devices for as long as its node's annotation says. Its pods keep running.
func (c *Cloud) restartKubelet(ctx context.Context, pool fixture.Pool, m *machine, node metav1.Object) (err error) {
	var gap time.Duration
	text, asked := node.GetAnnotations()[fixture.RestartKubeletAnnotation]
	if asked {
		if gap, err = time.ParseDuration(text); err != nil {
			return fmt.Errorf("node %s: annotation %s: %w", m.Name, fixture.RestartKubeletAnnotation, err)
		}
	}
	switch restarting := !m.kubeletRestarted.IsZero(); {
	case asked && !restarting:
		return c.withdrawDevices(ctx, pool, m)
	case restarting && time.Since(m.kubeletRestarted) >= gap:
		return c.restoreDevices(ctx, pool, m)
	default:
		return nil
	}
}

// withdrawDevices does what a kubelet does as it starts, before its plugins have registered again.
func (c *Cloud) withdrawDevices(ctx context.Context, pool fixture.Pool, m *machine) error {
	spec := pool.NodeNamed(m.Name)
	none := spec.ExtendedResources()
	for name := range none {
		none[name] = resource.Quantity{}
	}
	if err := c.setResources(ctx, spec, none); err != nil {
		return err
	}
	if err := c.deleteSlices(ctx, m); err != nil {
		return err
	}
	m.kubeletRestarted = time.Now()
	return nil
}

func (c *Cloud) restoreDevices(ctx context.Context, pool fixture.Pool, m *machine) error {
	if err := c.advertise(ctx, pool, m); err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:null}}}`, fixture.RestartKubeletAnnotation)
	if err := c.Client.Patch(ctx, pool.NodeNamed(m.Name).Node(), client.RawPatch(types.MergePatchType, patch)); err != nil {
		return err
	}
	m.kubeletRestarted = time.Time{}
	return nil
}
