package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpugate/gpugate/cmd/gpugate/internal/kube"
	"github.com/gpugate/gpugate/cmd/gpugate/internal/status"
	"github.com/gpugate/gpugate/cmd/gpugate/internal/ui"
)

func newUICommand() *cobra.Command {
	var address string
	flags, source := kube.NewFlags(), &status.Source{Filter: status.Filter{Running: true}}
	command := &cobra.Command{
		Use:   "ui",
		Short: "Serve a read-only page of GPUs, queues and jobs",
		Long: `Serve a page that shows what every GPU is doing, the queues, the jobs and the pools, and
keeps itself up to date. It shows what you may read, to anyone on this machine, and changes nothing.`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			listener, err := ui.Listen(ctx, address)
			if err != nil {
				return fmt.Errorf("--listen: %w", err)
			}
			defer listener.Close()
			source.Filter.Namespace = *flags.Namespace
			if err := source.Connect(flags); err != nil {
				return err
			}
			if _, err := source.Overview(ctx, time.Now()); err != nil {
				return err
			}
			if err := source.Watch(ctx); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Open http://%s/ in a browser. Ctrl-C stops serving it.\n", listener.Addr())
			return ui.Serve(ctx, listener, source)
		},
	}
	command.Flags().StringVar(&address, "listen", "127.0.0.1:8377", "loopback address to serve on; port 0 picks a free one")
	addControllerNamespaceFlag(command, &source.ControllerNamespace)
	flags.AddTo(command)
	return command
}
