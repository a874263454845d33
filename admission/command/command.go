// Package command holds those of gpugate's commands that are built on
// admission's own code. Each takes its cluster from kubectl's flags, which the
// caller adds.
package command

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/admission/command/internal/explain"
	"github.com/gpugate/gpugate/admission/internal/objectfile"
)

func connect(cluster genericclioptions.RESTClientGetter) (*explain.Live, error) {
	config, err := cluster.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	var live explain.Live
	if live.Client, err = client.New(config, client.Options{Scheme: objectfile.Scheme}); err != nil {
		return nil, err
	}
	live.Clientset, err = kubernetes.NewForConfig(config)
	return &live, err
}

// addOutputFlag adds -o, whose default is the first format.
func addOutputFlag(command *cobra.Command, formats ...string) *string {
	format := command.Flags().StringP("output", "o", formats[0], strings.Join(formats, " or "))
	cobra.CheckErr(command.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp)))
	command.PreRunE = func(*cobra.Command, []string) error {
		if !slices.Contains(formats, *format) {
			return fmt.Errorf("-o must be %s, not %q", strings.Join(formats, " or "), *format)
		}
		return nil
	}
	return format
}

func printJSON(out io.Writer, value any) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

func addConfigFlag(command *cobra.Command) *string {
	return command.Flags().String("config", "", "the controller's configuration file, for its job kinds and queue labels")
}
