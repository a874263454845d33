// Command gpugate is the controller and the command line for its operators.
// Installed as kubectl-gpugate, it is also a kubectl plugin.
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

	"github.com/spf13/cobra"

	admissioncommand "github.com/gpugate/gpugate/admission/command"
	"github.com/gpugate/gpugate/internal/exitcode"
	"github.com/gpugate/gpugate/internal/version"
)

func main() {
	os.Exit(run())
}

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal ends what the first cannot, such as a read of standard input.
	context.AfterFunc(ctx, stop)

	root := newRootCommand()
	// kubectl runs a program of this name to complete a plugin's arguments.
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl_complete-") {
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	}
	err := root.ExecuteContext(ctx)
	if code, ok := errors.AsType[exitcode.Error](err); ok {
		return int(code)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		return 2
	}
	return 0
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "gpugate",
		Short:         "Admit GPU jobs only when ready nodes can run them",
		Version:       version.String(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl gpugate"}
	}
	root.AddCommand(
		newControllerCommand(),
		newManifestsCommand(),
		newExplainCommand(),
		newStatusCommand(),
		newUICommand(),
		newDoctorCommand(),
		newSnapshotCommand(),
		admissioncommand.Simulate(),
		newTraceCommand(),
		newUsageCommand(),
		newImportCommand(),
		newReleaseCommand(),
	)
	return root
}
