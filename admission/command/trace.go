package command

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/gpugate/gpugate/admission/command/internal/jobtrace"
	"github.com/gpugate/gpugate/admission/internal/trace"
)

// Trace returns `gpugate trace`.
func Trace(cluster genericclioptions.RESTClientGetter) *cobra.Command {
	return &cobra.Command{
		Use:   "trace",
		Short: "Print the cluster's finished GPU Jobs as the file that simulate reads",
		Long: `Print a row of CSV for each finished batch Job that used GPUs, queued or not, in all namespaces or in the one
that -n names. gpugate need not be installed. Jobs that were deleted are unknown to the cluster.
The only names in the output are those of namespaces.`,
		Example:           "  gpugate trace > jobs.csv",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			live, err := connect(cluster)
			if err != nil {
				return err
			}
			var namespace string
			if flag := cmd.Flag("namespace"); flag != nil {
				namespace = flag.Value.String()
			}
			objects, unreadable, err := jobtrace.List(cmd.Context(), live.Client, namespace)
			if err != nil {
				return err
			}
			rows, leftOut := objects.Trace()
			printWarnings(cmd.ErrOrStderr(), slices.Concat(unreadable, leftOut))
			if len(rows) == 0 {
				fmt.Fprintln(cmd.ErrOrStderr(), "No finished Job with GPUs was found.")
			}
			return trace.Write(cmd.OutOrStdout(), rows)
		},
	}
}
