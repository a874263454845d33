package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/gpugate/gpugate/deploy"
	"github.com/gpugate/gpugate/internal/yamlfile"
)

type manifestsOptions struct {
	valuesFiles []string
	image       string
	kubeVersion string
	kubeconfig  string
	context     string
}

func newManifestsCommand() *cobra.Command {
	var o manifestsOptions
	command := &cobra.Command{
		Use:   "manifests",
		Short: "Print the install for kubectl apply",
		Long: `Print what the Helm chart installs, CRDs first.

The policies depend on the version of Kubernetes. Without --kube-version it is asked of the
current cluster; if none answers, the output is for 1.34, and works on later versions too.`,
		Example: `  gpugate manifests crds | kubectl apply --server-side -f -
  kubectl wait --for condition=Established crd/queues.gpugate.dev crd/readinessrules.gpugate.dev
  gpugate manifests --image registry.example.com/gpugate:v0.1.0 | kubectl apply --server-side -f -`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	flags := command.Flags()
	flags.StringArrayVarP(&o.valuesFiles, "values", "f", nil, "file of chart values, or - for standard input; a later one wins")
	flags.StringVar(&o.image, "image", "", "image of the controller and the probe, as REPOSITORY[:TAG][@DIGEST]")
	flags.StringVar(&o.kubeVersion, "kube-version", "", "version of Kubernetes to install on, such as 1.36")
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "kubeconfig file of the cluster to ask for its version")
	flags.StringVar(&o.context, "context", "", "context in that file")

	command.AddCommand(&cobra.Command{
		Use:   "crds",
		Short: "Print the CustomResourceDefinitions",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := cmd.OutOrStdout().Write(deploy.CRDs())
			return err
		},
	})
	return command
}

func (o *manifestsOptions) run(cmd *cobra.Command) error {
	values, err := o.values(cmd.InOrStdin())
	if err != nil {
		return err
	}
	if o.kubeVersion == "" {
		o.kubeVersion, err = o.serverVersion()
		if err != nil && (o.kubeconfig != "" || o.context != "") {
			return fmt.Errorf("asking the cluster for its version: %w", err)
		} else if err != nil {
			cmd.PrintErrln("No cluster told its version, so this leaves out the policies that need Kubernetes 1.36. See --kube-version.")
		}
	}
	manifests, err := deploy.Manifests(deploy.Options{KubeVersion: o.kubeVersion, Values: values})
	if err != nil {
		return err
	}
	_, err = cmd.OutOrStdout().Write(append(deploy.CRDs(), manifests...))
	return err
}

func (o *manifestsOptions) values(stdin io.Reader) ([]deploy.Values, error) {
	var layers []deploy.Values
	for _, name := range o.valuesFiles {
		content, err := yamlfile.Read(name, stdin, yamlfile.MaxSettingsSize)
		if err != nil {
			return nil, err
		}
		layer, err := deploy.ParseValues(content)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", yamlfile.Name(name), err)
		}
		layers = append(layers, layer)
	}
	if o.image != "" {
		layers = append(layers, imageValues(o.image))
	}
	return layers, nil
}

func imageValues(reference string) deploy.Values {
	repository, digest, _ := strings.Cut(reference, "@")
	var tag string
	// A colon before the last slash belongs to the registry's port.
	if colon := strings.LastIndex(repository, ":"); colon > strings.LastIndex(repository, "/") {
		repository, tag = repository[:colon], repository[colon+1:]
	}
	return deploy.Values{"image": map[string]any{"repository": repository, "tag": tag, "digest": digest}}
}

func (o *manifestsOptions) serverVersion() (string, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = o.kubeconfig
	kubeconfig, err := rules.Load()
	if err != nil {
		return "", err
	}
	// Only a cluster that a kubeconfig names: not localhost, and not the one that a CI pod runs in.
	config, err := clientcmd.NewDefaultClientConfig(*kubeconfig, &clientcmd.ConfigOverrides{CurrentContext: o.context}).ClientConfig()
	if err != nil {
		return "", err
	}
	config.Timeout = 10 * time.Second
	api, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return "", err
	}
	info, err := api.ServerVersion()
	if err != nil {
		return "", err
	}
	if info.EmulationMinor != "" {
		return info.EmulationMajor + "." + info.EmulationMinor, nil
	}
	return info.GitVersion, nil
}
