package main

import (
	"github.com/spf13/cobra"

	admissioncommand "github.com/gpugate/gpugate/admission/command"
	"github.com/gpugate/gpugate/cmd/gpugate/internal/kube"
)

func newImportCommand() *cobra.Command {
	flags := kube.NewFlags()
	flags.Namespace = nil
	kueue := admissioncommand.ImportKueue(flags)
	flags.AddTo(kueue)
	command := &cobra.Command{
		Use:   "import",
		Short: "Print Queues for another queueing system's objects",
		// A command with no RunE would take any argument, and print its help.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	command.AddCommand(kueue)
	return command
}
