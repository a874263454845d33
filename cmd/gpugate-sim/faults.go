package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/internal/clusterapi"
	"github.com/gpugate/gpugate/internal/fixture"
)

// fault edits the annotations that the simulated cloud acts on, and says what will happen.
type fault func(node *corev1.Node, pool fixture.Pool, args []string) (outcome string, err error)

func newFaultCommands() []*cobra.Command {
	var gap time.Duration
	restart := newFaultCommand("restart-kubelet NODE", "Withdraw a sandbox node's devices for a while, as a kubelet's restart does", cobra.ExactArgs(1),
		func(node *corev1.Node, _ fixture.Pool, _ []string) (string, error) {
			if gap < 0 {
				return "", errors.New("--gap must not be negative")
			}
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, fixture.RestartKubeletAnnotation, gap.String())
			return fmt.Sprintf("its devices are gone for %s", gap), nil
		})
	restart.Flags().DurationVar(&gap, "gap", 30*time.Second, "time until the devices are published again")
	return []*cobra.Command{
		newFaultCommand("break-gpu NODE [INDEX]", "Make a GPU of a sandbox node fall off the bus; by default GPU 0", cobra.RangeArgs(1, 2), breakGPU),
		newFaultCommand("repair-gpus NODE", "Undo break-gpu", cobra.ExactArgs(1), repairGPUs),
		restart,
	}
}

func breakGPU(node *corev1.Node, pool fixture.Pool, args []string) (outcome string, err error) {
	var index int
	if len(args) > 0 {
		index, err = strconv.Atoi(args[0])
	}
	if count := len(pool.Node.NVML().GPUs); err != nil || index < 0 || index >= count {
		return "", fmt.Errorf("node %s has no GPU %q: INDEX is from 0 to %d", node.Name, strings.Join(args, ""), count-1)
	}
	lost := strings.Fields(strings.ReplaceAll(node.Annotations[fixture.LostGPUsAnnotation], ",", " "))
	lost = append(lost, strconv.Itoa(index))
	slices.Sort(lost)
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, fixture.LostGPUsAnnotation, strings.Join(slices.Compact(lost), ","))
	return fmt.Sprintf("GPU %d is lost, which the probe sees at its next check", index), nil
}

func repairGPUs(node *corev1.Node, _ fixture.Pool, _ []string) (string, error) {
	delete(node.Annotations, fixture.LostGPUsAnnotation)
	return "its GPUs work, which the probe sees at its next check", nil
}

func newFaultCommand(use, summary string, validate cobra.PositionalArgs, apply fault) *cobra.Command {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	command := &cobra.Command{
		Use: use, Short: summary, Args: validate,
		RunE: func(cmd *cobra.Command, args []string) error {
			config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
			if err != nil {
				return fmt.Errorf("set KUBECONFIG as `gpugate-sim up` printed it: %w", err)
			}
			api, err := fixture.NewClient(config)
			if err != nil {
				return err
			}
			node, pool, err := simulatedNode(cmd.Context(), api, args[0])
			if err != nil {
				return err
			}
			before := client.MergeFrom(node.DeepCopy())
			outcome, err := apply(node, pool, args[1:])
			if err != nil {
				return err
			}
			if err := api.Patch(cmd.Context(), node, before); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Node %s: %s.\n", node.Name, outcome)
			return nil
		},
	}
	command.Flags().StringVar(&rules.ExplicitPath, "kubeconfig", "", "the sandbox's kubeconfig; by default $KUBECONFIG")
	return command
}

// simulatedNode returns a node of the simulated cloud, and its pool.
func simulatedNode(ctx context.Context, api client.Reader, name string) (*corev1.Node, fixture.Pool, error) {
	var (
		node corev1.Node
		sets clusterapi.MachineSetList
		pool fixture.Pool
	)
	if err := api.Get(ctx, client.ObjectKey{Name: name}, &node); err != nil {
		return nil, pool, err
	}
	if err := api.List(ctx, &sets); err != nil && !meta.IsNoMatchError(err) {
		return nil, pool, err
	}
	for _, set := range sets.Items {
		if encoded, ok := set.Annotations[fixture.PoolAnnotation]; ok && set.Name == node.Labels[fixture.PoolLabel] {
			err := json.Unmarshal([]byte(encoded), &pool)
			return &node, pool, err
		}
	}
	return nil, pool, fmt.Errorf("node %s is not one of the sandbox's simulated cloud", name)
}
