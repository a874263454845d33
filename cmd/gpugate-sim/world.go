package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/demo"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/process"
	"github.com/gpugate/gpugate/internal/standin"
	"github.com/gpugate/gpugate/sandbox"
)

// small is the one node that is there from the start.
var small = fixture.Pool{Name: "small", Node: fixture.Node{GPUs: 1, CPU: "16", Memory: "64Gi"}, Warm: 1, Max: 1, Single: true}

// world is a sandbox with gpugate, a cloud and an autoscaler in it.
type world struct {
	pools      []fixture.Pool
	runTime    time.Duration
	autoscaler sandbox.AutoscalerOptions
	withChart  bool

	// These are set while the world runs.
	cluster *sandbox.Cluster
	client  client.WithWatch
}

// run starts the world, calls use and stops everything. The context of use ends if a part crashes.
func (w *world) run(ctx context.Context, progress io.Writer, use func(context.Context) error) (err error) {
	// What is missing is reported now, and not after Kubernetes has been built.
	gpugate, gpugateErr := findProgram("gpugate")
	probe, probeErr := findProgram("gpugate-probe")
	_, compilerErr := standin.Compiler()
	if err := cmp.Or(compilerErr, gpugateErr, probeErr); err != nil {
		return err
	}
	stopAtEnd := func(stop func() error) { err = errors.Join(err, stop()) }

	fmt.Fprintln(progress, "Starting etcd, kube-apiserver, kube-scheduler and kube-controller-manager on 127.0.0.1.")
	if w.cluster, err = sandbox.Start(ctx, sandbox.Options{DefaultRunTime: w.runTime, Progress: progress}); err != nil {
		return err
	}
	defer stopAtEnd(w.cluster.Stop)
	if err := w.populate(ctx); err != nil {
		return err
	}

	controller, err := process.Start(controllerCommand(gpugate, w.cluster), filepath.Join(w.logDir(), "gpugate.log"))
	if err != nil {
		return err
	}
	defer controller.Kill()
	stopCloud, err := w.cluster.StartCloud(ctx, probe)
	if err != nil {
		return err
	}
	defer stopAtEnd(stopCloud)
	stopAutoscaler, err := w.cluster.StartAutoscaler(ctx, w.autoscaler)
	if err != nil {
		return err
	}
	defer stopAtEnd(stopAutoscaler)

	autoscaler := "Simulated: the autoscaler too. Set CLUSTER_AUTOSCALER_BIN to run the real one."
	if os.Getenv("CLUSTER_AUTOSCALER_BIN") != "" {
		autoscaler = "Real: Cluster Autoscaler too."
	}
	fmt.Fprintf(progress, "Real: the control plane, gpugate and its probe. Simulated: kubelets, GPUs and the cloud.\n%s\n\n", autoscaler)

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		err := wait.PollUntilContextCancel(ctx, time.Second, false, func(context.Context) (bool, error) {
			return false, errors.Join(controller.Exited(), w.cluster.Err())
		})
		if wait.Interrupted(err) {
			return nil
		}
		return err
	})
	group.Go(func() error {
		defer cancel()
		if err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 5*time.Minute, true, w.hasSettled); err != nil {
			return fmt.Errorf("waiting for the controller and for the probe of node %s: %w", small.Name, err)
		}
		return use(ctx)
	})
	return group.Wait()
}

func (w *world) logDir() string { return filepath.Dir(w.cluster.Kubeconfig()) }

// populate adds the admin's objects, the empty pools, and the small one.
func (w *world) populate(ctx context.Context) (err error) {
	if w.client, err = fixture.NewClient(w.cluster.Config()); err != nil {
		return err
	}
	if w.withChart {
		if err := w.installChart(ctx); err != nil {
			return err
		}
	}
	objects := []client.Object{fixture.DeviceClass(fixture.MIGClass)}
	for _, pool := range append([]fixture.Pool{small}, w.pools...) {
		objects = append(objects, pool.MachineSet(), pool.GPUPool())
	}
	for _, object := range objects {
		if err := w.client.Create(ctx, object); err != nil {
			return err
		}
	}
	return demo.Setup(ctx, w.client)
}

// hasSettled reports whether the controller has seen the Queue, and the small node's probe has passed.
func (w *world) hasSettled(ctx context.Context) (bool, error) {
	queue := fixture.Queue("default")
	if err := w.client.Get(ctx, client.ObjectKeyFromObject(queue), queue); err != nil {
		return false, err
	}
	var node corev1.Node
	if err := w.client.Get(ctx, client.ObjectKey{Name: small.Name}, &node); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	return len(queue.Status.Conditions) > 0 && slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == v1alpha1.ConditionGPUReady && c.Status == corev1.ConditionTrue
	}), nil
}

// findProgram looks beside this program, where `make` and `go install` put its siblings, and then on PATH.
func findProgram(name string) (string, error) {
	if self, err := os.Executable(); err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), name)); err == nil {
			return path, nil
		}
	}
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf("%s is neither beside gpugate-sim nor on PATH; in a checkout, run `make build` or `go install ./cmd/...`", name)
	}
	return path, nil
}
