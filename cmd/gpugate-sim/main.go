// Command gpugate-sim runs gpugate without GPUs: as a demo, or as a cluster to try things on.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/gpugate/gpugate/internal/version"
	"github.com/gpugate/gpugate/sandbox"
)

func main() { os.Exit(run()) }

func run() int {
	// The libraries' logs would garble the timeline.
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())

	// A closed stdout must not skip the clean-up. It is no reason to stop either, since
	// any broken connection raises the same signal.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	switch err := newRootCommand().ExecuteContext(ctx); {
	case err == nil:
		return 0
	case ctx.Err() != nil:
		fmt.Fprintln(os.Stderr, "gpugate-sim: interrupted")
		return 130
	default:
		fmt.Fprintln(os.Stderr, "gpugate-sim:", err)
		return 1
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "gpugate-sim",
		Short: "Run gpugate on a real control plane with simulated GPU nodes",
		Long: `Run gpugate on a real control plane with simulated GPU nodes.

Environment:
  GPUGATE_K8S_BIN         a directory with etcd, kube-apiserver, kube-scheduler and kube-controller-manager
  K8S                     without it, the version to install: 1.34 (needs micromamba) or 1.37 (built with Go)
  CLUSTER_AUTOSCALER_BIN  a real Cluster Autoscaler, to run instead of the simulated one`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(newDemoCommand(), newMultiClusterCommand(), newUpCommand(), newFetchCommand(), newKindCommand())
	root.AddCommand(newFaultCommands()...)
	return root
}

func newFetchCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "fetch",
		Short: "Install the control plane's programs if need be, and print their directory",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			dir, err := sandbox.Fetch(cmd.Context(), cmd.ErrOrStderr())
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), dir)
			}
			return err
		},
	}
}
