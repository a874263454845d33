package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/internal/demo"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/process"
	"github.com/gpugate/gpugate/sandbox"
)

func newMultiClusterCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "multi-cluster",
		Short: "Show a job that one worker cluster evicts starting over on another, and check that it did",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return runMultiCluster(cmd.Context(), cmd.OutOrStdout()) },
	}
}

func runMultiCluster(ctx context.Context, out io.Writer) (err error) {
	gpugate, err := findProgram("gpugate")
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	fmt.Fprint(out, "Starting three control planes on 127.0.0.1: manager, east and west.\nReal: those and gpugate. Simulated: kubelets and GPUs.\n\n")
	var clusters []demo.Worker
	var manager client.WithWatch
	for _, name := range []string{"east", "west", "manager"} {
		cluster, startErr := sandbox.Start(ctx, sandbox.Options{Progress: out})
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, cluster.Err(), cluster.Stop()) }()
		controller, startErr := process.Start(controllerCommand(gpugate, cluster), filepath.Join(filepath.Dir(cluster.Kubeconfig()), "gpugate.log"))
		if startErr != nil {
			return startErr
		}
		defer func() {
			err = errors.Join(err, controller.Exited())
			controller.Kill()
		}()
		go func() {
			<-controller.Done()
			cancel()
		}()

		api, clientErr := fixture.NewClient(cluster.Config())
		kubeconfig, readErr := os.ReadFile(cluster.Kubeconfig())
		if err := errors.Join(clientErr, readErr); err != nil {
			return err
		}
		clusters = append(clusters, demo.Worker{Name: name, Client: api, Kubeconfig: kubeconfig})
		manager = api
	}

	if err := demo.RunDispatch(ctx, manager, clusters[0], clusters[1], out); err != nil {
		return err
	}
	fmt.Fprintln(out, "\nOK: east evicted the job, its copy was removed, and it started over and finished on west.")
	return nil
}

func controllerCommand(gpugate string, cluster *sandbox.Cluster) *exec.Cmd {
	return exec.Command(gpugate, "controller", "--kubeconfig="+cluster.Kubeconfig(),
		"--leader-elect=false", "--metrics-bind-address=0", "--health-probe-bind-address=0")
}
