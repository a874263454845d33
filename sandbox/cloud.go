package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gpugate/gpugate/internal/manifest"
	"github.com/gpugate/gpugate/internal/standin"
	"github.com/gpugate/gpugate/sandbox/internal/autoscaler"
	"github.com/gpugate/gpugate/sandbox/internal/cloud"
)

const (
	cloudTick     = 200 * time.Millisecond
	autoscalerEnv = "CLUSTER_AUTOSCALER_BIN"
)

// AutoscalerOptions configure an autoscaler. Durations default to Cluster Autoscaler's own,
// except for the scan interval.
type AutoscalerOptions struct {
	// ScanInterval defaults to a second.
	ScanInterval time.Duration
	// ScaleDownAfter is how long a node must be unneeded before it is removed.
	ScaleDownAfter time.Duration
	// Backoff is how long a pool is left alone after one of its machines has failed.
	Backoff time.Duration
	// StartupTaintPrefixes tell the autoscaler of startup taints, which a managed one cannot be told.
	StartupTaintPrefixes []string
	// ProvisioningRequests installs that CRD and serves it.
	ProvisioningRequests bool
}

// StartCloud gives the cluster's MachineSets their nodes, each of which runs the gpugate-probe
// binary at the given path. It needs a C compiler. Call stop before the cluster's Stop: it ends
// the probes, and returns the error of the cloud's last step if that failed.
func (c *Cluster) StartCloud(ctx context.Context, probe string) (stop func() error, err error) {
	library, err := standin.Build(ctx, c.dir)
	if err != nil {
		return nil, err
	}
	simulated := &cloud.Cloud{
		Client: c.client, Kubeconfig: c.Kubeconfig(), Probe: probe, Library: library, Dir: filepath.Join(c.dir, "machines"),
	}
	return background(func(ctx context.Context) error {
		defer simulated.Close()
		return c.repeat(ctx, "cloud", cloudTick, simulated.Step)
	}), nil
}

// StartAutoscaler starts the real Cluster Autoscaler if CLUSTER_AUTOSCALER_BIN names its binary,
// and otherwise a simulated one. Call stop before the cluster's Stop.
func (c *Cluster) StartAutoscaler(ctx context.Context, options AutoscalerOptions) (stop func() error, err error) {
	options.ScanInterval = cmp.Or(options.ScanInterval, time.Second)
	options.ScaleDownAfter = cmp.Or(options.ScaleDownAfter, 10*time.Minute)
	options.Backoff = cmp.Or(options.Backoff, 5*time.Minute)
	if options.ProvisioningRequests {
		if err := manifest.Apply(ctx, c.client, autoscaler.ProvisioningRequestCRD); err != nil {
			return nil, err
		}
	}

	binary := os.Getenv(autoscalerEnv)
	if binary == "" {
		simulated := autoscaler.New(c.client, autoscaler.Options(options))
		return background(func(ctx context.Context) error {
			return c.repeat(ctx, "autoscaler", options.ScanInterval, simulated.Scan)
		}), nil
	}
	p, err := autoscaler.StartReal(binary, c.Kubeconfig(), filepath.Join(c.dir, "autoscaler.log"), autoscaler.Options(options))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", autoscalerEnv, err)
	}
	return sync.OnceValue(func() error {
		defer p.Kill()
		return p.Exited()
	}), nil
}

// repeat calls step until ctx ends, and logs its errors beside the kubeconfig. A single error is
// expected now and then, such as a conflict; only one that was never got over is returned.
func (c *Cluster) repeat(ctx context.Context, name string, interval time.Duration, step func(context.Context) error) error {
	log, err := os.OpenFile(filepath.Join(c.dir, name+".log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()

	const tolerated = 5
	var (
		failures int
		last     error
	)
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		switch err := step(ctx); {
		case err == nil:
			failures = 0
		case !errors.Is(err, context.Canceled):
			failures++
			last = err
			fmt.Fprintln(log, time.Now().Format(time.TimeOnly), err)
		}
	}, interval)
	if failures > tolerated {
		return fmt.Errorf("simulated %s: %w", name, last)
	}
	return nil
}
