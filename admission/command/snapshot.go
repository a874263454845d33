package command

import (
	"bufio"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/gpugate/gpugate/admission/command/internal/snapshot"
)

// Snapshot returns `gpugate snapshot`.
func Snapshot(cluster genericclioptions.RESTClientGetter) *cobra.Command {
	command := &cobra.Command{
		Use:   "snapshot",
		Short: "Print the file that explain --cluster reads",
		Long: `Print what decides whether a job fits: nodes, devices, claims, pods' requests, queues, pools and the autoscaler's limits.
It holds no Secrets, environment values, commands, images or device configuration.
Names and labels are kept, since jobs select on them.`,
		Example:           "  gpugate snapshot > cluster.yaml",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	format := addOutputFlag(command, "yaml", "json")
	command.RunE = func(cmd *cobra.Command, _ []string) error {
		live, err := connect(cluster)
		if err != nil {
			return err
		}
		objects, err := snapshot.Take(cmd.Context(), live.Client, live.Clientset.Discovery())
		if err != nil {
			return err
		}
		scalers, err := snapshot.TakeAutoscalers(cmd.Context(), live.Client)
		if err != nil {
			cmd.PrintErrln("Warning: the snapshot may lack the autoscaler's limits:", err)
		}
		objects = append(objects, scalers...)
		write, out := snapshot.WriteYAML, bufio.NewWriter(cmd.OutOrStdout())
		if *format == "json" {
			write = snapshot.WriteJSON
		}
		if err := write(out, objects); err != nil {
			return err
		}
		return out.Flush()
	}
	return command
}
