package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	admissioncommand "github.com/gpugate/gpugate/admission/command"
	"github.com/gpugate/gpugate/cmd/gpugate/internal/kube"
)

func newExplainCommand() *cobra.Command {
	flags := kube.NewFlags()
	flags.ClusterName = nil // its --cluster is a file
	command := admissioncommand.Explain(flags)
	flags.AddTo(command)
	return command
}

func newSnapshotCommand() *cobra.Command {
	flags := kube.NewFlags()
	flags.Namespace = nil
	command := admissioncommand.Snapshot(flags)
	flags.AddTo(command)
	return command
}

func newTraceCommand() *cobra.Command {
	flags := kube.NewFlags()
	command := admissioncommand.Trace(flags)
	flags.AddTo(command)
	return command
}

func newReleaseCommand() *cobra.Command {
	var controllerNamespace string
	flags := kube.NewFlags()
	flags.Namespace = nil // it would look as if it narrowed what is released
	command := admissioncommand.Release(flags, &controllerNamespace)
	command.PreRunE = func(cmd *cobra.Command, _ []string) error {
		c, err := flags.Client()
		if err != nil {
			return err
		}
		// A lease that cannot be read must not stand in the way of an emergency exit.
		lease, _ := kube.Lease(cmd.Context(), c, controllerNamespace)
		if holder := kube.Holder(lease, time.Now()); holder != "" {
			fmt.Fprintf(cmd.ErrOrStderr(), "Warning: the controller %s still holds the lease, and will undo this. Stop it and run this again:\n"+
				"  kubectl -n %s scale deployment gpugate --replicas=0\n", holder, controllerNamespace)
		}
		return nil
	}
	addControllerNamespaceFlag(command, &controllerNamespace)
	flags.AddTo(command)
	return command
}
