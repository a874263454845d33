package main

import (
	"github.com/spf13/cobra"

	admissioncommand "github.com/gpugate/gpugate/admission/command"
	"github.com/gpugate/gpugate/cmd/gpugate/internal/kube"
)

func newUsageCommand() *cobra.Command {
	flags := kube.NewFlags()
	command := admissioncommand.Usage(flags)
	flags.AddTo(command)
	return command
}
