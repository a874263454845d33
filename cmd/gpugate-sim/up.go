package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpugate/gpugate/internal/demo"
	"github.com/gpugate/gpugate/internal/fixture"
)

const upHelp = `The cluster is up. In another terminal:

  export KUBECONFIG=%s
  kubectl apply -f examples/queue.yaml -f examples/jobs/
  kubectl get tickets --watch
  gpugate ui                  # then open http://127.0.0.1:8377/
  gpugate-sim break-gpu small

It has the Queue "default", one node with 1 GPU, and three pools that grow from zero:

  h100         8 GPUs a node, through DRA
  h100-mig     7 MIG slices a node, through DRA
  h100-plugin  7 GPUs and 7 MIG slices a node, through a device plugin

Logs are in %s. Ctrl-C stops the cluster and deletes it.
`

func upPools(bootTime, driverTime, networkTime time.Duration) []fixture.Pool {
	slices := map[string]int{"1g.10gb": 7}
	pools := []fixture.Pool{
		demo.Pool,
		{Name: "h100-mig", Max: 4, Node: fixture.Node{MIG: slices, CPU: "24", Memory: "220Gi"}},
		{Name: "h100-plugin", Max: 4, Node: fixture.Node{GPUs: 7, MIG: slices, DevicePlugin: true}},
	}
	for i := range pools {
		pools[i].JoinAfter = bootTime
		pools[i].DriverAfter = driverTime
		pools[i].NetworkAfter = networkTime
	}
	return pools
}

func newUpCommand() *cobra.Command {
	var (
		w                                 world
		bootTime, driverTime, networkTime time.Duration
	)
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Keep the demo's cluster running, to try your own jobs on",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if min(bootTime, driverTime, networkTime, w.runTime) < 0 || w.autoscaler.ScaleDownAfter <= 0 {
				return errors.New("durations must not be negative, and --scale-down-after must be positive")
			}
			w.pools = upPools(bootTime, driverTime, networkTime)
			w.withChart = true
			w.autoscaler.StartupTaintPrefixes = []string{startupTaintPrefix}
			return w.run(cmd.Context(), cmd.OutOrStdout(), func(ctx context.Context) error {
				fmt.Fprintf(cmd.OutOrStdout(), upHelp, w.cluster.Kubeconfig(), w.logDir())
				<-ctx.Done()
				return nil
			})
		},
	}
	flags := cmd.Flags()
	flags.DurationVar(&bootTime, "boot-time", 5*time.Second, "time from ordering a machine until its node is Ready")
	flags.DurationVar(&driverTime, "driver-time", 10*time.Second, "time from then until its GPUs work")
	flags.DurationVar(&networkTime, "network-time", 0, "time from Ready until its probe can reach the API server; earlier connections stay dead")
	flags.DurationVar(&w.runTime, "run-time", 30*time.Second, "how long a pod runs unless it is annotated; 0 means for ever")
	flags.DurationVar(&w.autoscaler.ScaleDownAfter, "scale-down-after", time.Minute, "how long a node is unneeded before it is removed")
	flags.BoolVar(&w.autoscaler.ProvisioningRequests, "provisioning-requests", false, "install and serve the ProvisioningRequest API")
	return cmd
}
