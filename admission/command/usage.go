package command

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/gpugate/gpugate/admission/command/internal/usagereport"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/accounting"
)

// Usage returns `gpugate usage`.
func Usage(cluster genericclioptions.RESTClientGetter) *cobra.Command {
	command := &cobra.Command{
		Use:   "usage",
		Short: "Show the GPU-hours that each queue used, and those that nobody did",
		Long: `Show GPU-hours by queue for whole days in UTC, in all namespaces or in the one that -n names.
The controller keeps them for 100 days, also of jobs that were deleted.`,
		Example: `  gpugate usage
  gpugate usage --since 2026-11-01 --until 2026-11-30 --by namespace,pool -o csv`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	since := command.Flags().String("since", "30d", "the first day, as a date or an age")
	until := command.Flags().String("until", "0d", "the last day, as a date or an age")
	by := command.Flags().StringSlice("by", nil, "split each queue's hours by any of "+strings.Join(usagereport.Keys, ", "))
	cobra.CheckErr(command.RegisterFlagCompletionFunc("by", cobra.FixedCompletions(usagereport.Keys, cobra.ShellCompDirectiveNoFileComp)))
	format := addOutputFlag(command, "text", "json", "csv")

	command.RunE = func(cmd *cobra.Command, _ []string) error {
		query, err := usageQuery(*since, *until, *by)
		if err != nil {
			return err
		}
		if flag := cmd.Flag("namespace"); flag != nil {
			query.Namespace = flag.Value.String()
		}
		live, err := connect(cluster)
		if err != nil {
			return err
		}
		var records v1alpha1.UsageRecordList
		if err := live.Client.List(cmd.Context(), &records); meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
			return accounting.ErrNotInstalled
		} else if err != nil {
			return fmt.Errorf("listing UsageRecords: %w", err)
		}

		report := usagereport.New(records.Items, query, time.Now())
		switch {
		case *format == "json":
			return printJSON(cmd.OutOrStdout(), report.JSON())
		case *format == "csv":
			return report.WriteCSV(cmd.OutOrStdout())
		case report.IsEmpty():
			_, err := fmt.Fprintln(cmd.ErrOrStderr(), "No GPU time is recorded for those days.")
			return err
		default:
			return report.WriteText(cmd.OutOrStdout())
		}
	}
	return command
}

func usageQuery(since, until string, by []string) (query usagereport.Query, err error) {
	for _, key := range by {
		query.By = append(query.By, strings.ToLower(strings.TrimSpace(key)))
	}
	if query.Since, err = usagereport.ParseDay(since, time.Now()); err != nil {
		return query, fmt.Errorf("--since: %w", err)
	}
	if query.Until, err = usagereport.ParseDay(until, time.Now()); err != nil {
		return query, fmt.Errorf("--until: %w", err)
	}
	return query, query.Validate()
}
