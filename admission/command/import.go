package command

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/gpugate/gpugate/admission/command/internal/kueueimport"
	"github.com/gpugate/gpugate/admission/internal/objectfile"
)

// ImportKueue returns `gpugate import kueue`.
func ImportKueue(cluster genericclioptions.RESTClientGetter) *cobra.Command {
	command := &cobra.Command{
		Use:   "kueue",
		Short: "Print Queues for Kueue's ClusterQueues and Cohorts",
		Long: `Print Queues with the guarantees, limits, weights, preemption and namespaces of Kueue's objects, from the
cluster or from files. Whatever has no counterpart is listed on standard error. Nothing is written to the cluster.`,
		Example: `  gpugate import kueue > queues.yaml
  gpugate import kueue -f flavors.yaml -f clusterqueues.yaml`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	files := command.Flags().StringArrayP("filename", "f", nil, "a file of Kueue's objects or its configuration, or - for standard input; may be repeated")
	namespace := command.Flags().String("kueue-namespace", "kueue-system", "where the ConfigMap kueue-manager-config is")

	command.RunE = func(cmd *cobra.Command, _ []string) error {
		var objects []objectfile.Object
		var warnings []string
		for _, path := range *files {
			found, err := objectfile.Read(path, cmd.InOrStdin())
			if err != nil {
				return err
			}
			objects = append(objects, found...)
		}
		if len(*files) == 0 {
			live, err := connect(cluster)
			if err != nil {
				return err
			}
			if objects, warnings, err = kueueimport.List(cmd.Context(), live.Client, *namespace); err != nil {
				return err
			}
		}
		result, err := kueueimport.Import(objects)
		if err != nil {
			return err
		}
		for _, note := range slices.Concat(warnings, result.Notes) {
			fmt.Fprintln(cmd.ErrOrStderr(), "Warning:", printers.EscapeTerminal(note))
		}
		return result.Write(cmd.OutOrStdout())
	}
	return command
}
