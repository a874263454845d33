// Package probe is the command line of gpugate-probe, the node agent that
// decides whether a node's GPUs are ready.
package probe

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpugate/gpugate/internal/exitcode"
	"github.com/gpugate/gpugate/internal/version"
	"github.com/gpugate/gpugate/probe/internal/driver"
)

// exitError is for misuse and for any failure of the program itself. Only a verdict
// exits 1, which Node Problem Detector may be set up to read as ready.
const exitError = 2

// Main runs gpugate-probe with the process's arguments, and returns its exit status.
func Main() int {
	root := &cobra.Command{
		Use:               "gpugate-probe",
		Short:             "Tell whether this node's NVIDIA GPUs are ready for work",
		Version:           version.String(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		// Exit 0 would read as a verdict to a script that lost its arguments.
		RunE: func(cmd *cobra.Command, _ []string) error {
			cmd.PrintErr(cmd.UsageString())
			return exitcode.Error(exitError)
		},
	}
	root.AddCommand(runCommand(), checkCommand(), clearCommand(), npdCommand(), &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		Run:   func(cmd *cobra.Command, _ []string) { fmt.Fprintln(cmd.OutOrStdout(), version.String()) },
	}, childCommand())

	// The child catches these too. A signal sent to the whole process group must
	// not kill it first, and so pass for a crash in the driver.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	err := root.ExecuteContext(ctx)
	if code, ok := errors.AsType[exitcode.Error](err); ok {
		return int(code)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "gpugate-probe:", err)
		return exitError
	}
	return 0
}

func childCommand() *cobra.Command {
	var fabricWait time.Duration
	cmd := &cobra.Command{
		Use:    driver.ChildCommand + " LIBRARY",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE:   func(_ *cobra.Command, args []string) error { return driver.RunChild(args[0], fabricWait) },
	}
	cmd.Flags().DurationVar(&fabricWait, "fabric-wait", 0, "")
	return cmd
}
