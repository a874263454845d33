// Command gpugate-kind-driver is what the image for kind has in place of NVIDIA's software.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/gpugate/gpugate/internal/standin"
	"github.com/gpugate/gpugate/kind/internal/driver"
)

func main() {
	root := &cobra.Command{Use: "gpugate-kind-driver", Short: "Simulate GPUs on a kind node", SilenceUsage: true}
	root.AddCommand(newRunCommand(), &cobra.Command{
		Use: "library PATH", Short: "Compile the stand-in NVML library", Args: cobra.ExactArgs(1), RunE: buildLibrary,
	}, &cobra.Command{
		Use: "work", Short: "Be a job: list the container's GPUs, and fail if it has none", Args: cobra.NoArgs, RunE: work,
	})
	if filepath.Base(os.Args[0]) == filepath.Base(driver.SMIFile) {
		root = &cobra.Command{Use: "nvidia-smi", Short: "List the container's simulated GPUs", Args: cobra.NoArgs, SilenceUsage: true, RunE: listGPUs}
		root.Flags().BoolP("list-gpus", "L", true, "the only thing that this stand-in does")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := root.ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func newRunCommand() *cobra.Command {
	var options driver.Options
	command := &cobra.Command{
		Use: "run", Short: "Run the DRA kubelet plugin, in a pod", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, err := rest.InClusterConfig()
			if err != nil {
				return err
			}
			api, err := kubernetes.NewForConfig(config)
			if err != nil {
				return err
			}
			// Under that name this program is nvidia-smi.
			if options.SMI, err = os.ReadFile("/proc/self/exe"); err != nil {
				return err
			}
			return driver.Run(cmd.Context(), api, options)
		},
	}
	command.Flags().StringVar(&options.Node, "node-name", os.Getenv("NODE_NAME"), "the node that this runs on")
	command.Flags().DurationVar(&options.InstallTime, "install-time", 20*time.Second, "how long a new node's GPUs do not work")
	return command
}

func buildLibrary(cmd *cobra.Command, args []string) error {
	built, err := standin.Build(cmd.Context(), filepath.Dir(args[0]))
	if err != nil {
		return err
	}
	return errors.Join(os.Rename(built, args[0]), os.Remove(filepath.Dir(built)))
}

func listGPUs(cmd *cobra.Command, _ []string) error {
	var found bool
	for _, variable := range os.Environ() {
		if strings.HasPrefix(variable, driver.EnvPrefix) {
			found = true
			fmt.Fprintln(cmd.OutOrStdout(), variable)
		}
	}
	if !found {
		return errors.New("this container has no simulated GPU")
	}
	return nil
}

func work(cmd *cobra.Command, args []string) error {
	if err := listGPUs(cmd, args); err != nil {
		return err
	}
	// Long enough for the kubelet to report the pod as Running.
	select {
	case <-cmd.Context().Done():
		return cmd.Context().Err()
	case <-time.After(10 * time.Second):
		return nil
	}
}
