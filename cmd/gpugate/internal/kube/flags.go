// Package kube connects the commands for people to a cluster as kubectl would.
package kube

import (
	"errors"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/stored"
	"github.com/gpugate/gpugate/internal/version"
)

// Flags are kubectl's connection flags. Set a field to nil to leave its flag out.
type Flags struct {
	*genericclioptions.ConfigFlags
}

// NewFlags returns the flags with their defaults.
func NewFlags() Flags {
	return Flags{genericclioptions.NewConfigFlags(true)}
}

// AddTo adds the flags, and their completions, to a command.
func (f Flags) AddTo(command *cobra.Command) {
	flags := command.PersistentFlags()
	f.AddFlags(flags)
	// All twenty would bury the command's own in its help.
	flags.VisitAll(func(flag *pflag.Flag) {
		flag.Hidden = !slices.Contains([]string{"kubeconfig", "context", "namespace", "as", "request-timeout"}, flag.Name)
	})
	command.SetUsageTemplate(command.UsageTemplate() + "\nkubectl's other connection flags, such as --server and --token, work too.\n")
	for name, complete := range map[string]cobra.CompletionFunc{"context": f.completeContext, "namespace": f.completeNamespace} {
		if command.Flag(name) != nil {
			cobra.CheckErr(command.RegisterFlagCompletionFunc(name, complete))
		}
	}
}

// ToRESTConfig refuses to guess a server where kubectl would try localhost:8080.
func (f Flags) ToRESTConfig() (*rest.Config, error) {
	config, err := f.ConfigFlags.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	if config.Host == clientcmd.ClusterDefaults.Server && *f.APIServer == "" && !f.kubeconfigNames(config.Host) {
		return nil, errors.New("no cluster is configured: set KUBECONFIG, or pass --kubeconfig or --context")
	}
	config.UserAgent = "gpugate/" + version.String()
	// The server's own fairness protects it, and an emergency exit must not crawl.
	config.QPS = -1
	// Older resource versions are read on purpose.
	config.WarningHandler = rest.NoWarnings{}
	config.Wrap(stored.Transport)
	return config, nil
}

func (f Flags) kubeconfigNames(server string) bool {
	raw, _ := f.ToRawKubeConfigLoader().RawConfig() // it has been loaded once already
	for _, cluster := range raw.Clusters {
		if cluster.Server == server {
			return true
		}
	}
	return false
}

// Client returns an uncached client that knows gpugate's types.
func (f Flags) Client() (client.Client, error) {
	config, err := f.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	return client.New(config, client.Options{Scheme: scheme})
}

func (f Flags) completeContext(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	raw, err := f.ToRawKubeConfigLoader().RawConfig()
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	return slices.Sorted(maps.Keys(raw.Contexts)), cobra.ShellCompDirectiveNoFileComp
}

func (f Flags) completeNamespace(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	var namespaces corev1.NamespaceList
	if c, err := f.Client(); err != nil || c.List(cmd.Context(), &namespaces) != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	var names []string
	for _, namespace := range namespaces.Items {
		names = append(names, namespace.Name)
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
