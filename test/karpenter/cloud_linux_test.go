package karpenter_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/autoscalers"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
)

// Karpenter looks at a pending pod every ten seconds, and keeps a node for twice that after it has fitted one there.
const (
	lookInterval = 10 * time.Second
	keepTime     = 2 * lookInterval
)

// nodePool is one of Karpenter's. Its nodes have its name as their pool label.
type nodePool struct {
	name string
	// types default to "large", and consolidateAfter to "Never".
	types, limits, consolidateAfter string
	// capacityType defaults to "on-demand", the only one on offer.
	capacityType string
}

func (p nodePool) yaml() []byte {
	return fmt.Appendf(nil, `
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: %[1]s}
spec:
  limits: {%[2]s}
  disruption: {consolidateAfter: %[3]s, budgets: [{nodes: "100%%"}]}
  template:
    metadata: {labels: {pool: %[1]s}}
    spec:
      nodeClassRef: {group: karpenter.kwok.sh, kind: KWOKNodeClass, name: default}
      startupTaints: [{key: %[4]s, effect: NoSchedule}, {key: example.com/agent, effect: NoSchedule}]
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [%[5]s]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [%[6]s]}
`, p.name, p.limits, cmp.Or(p.consolidateAfter, "Never"), fixture.StartupTaint.Key, cmp.Or(p.types, "large"), cmp.Or(p.capacityType, "on-demand"))
}

// bought counts NodeClaims by NodePool and instance type, such as "h100 large".
type bought = map[string]int

// cloud is a cluster with Karpenter and gpugate. It plays the kubelet and the agents of Karpenter's nodes.
type cloud struct {
	nodePools []nodePool
	// machine is what a large node offers once it has booted. It defaults to 8 GPUs that DRA serves.
	machine fixture.Node
	pools   []*v1alpha1.GPUPool
	order   []string

	*testenv.Cluster
	t     *testing.T
	state *cloudState
}

type cloudState struct {
	sync.Mutex
	claims map[types.UID]string
	booted map[string]bool
	// mayBoot, if set, is how many nodes may have booted.
	mayBoot *int
}

// gpuPool declares the shape of a NodePool's large nodes.
func gpuPool(name string, machine fixture.Node) *v1alpha1.GPUPool {
	machine.Labels = map[string]string{corev1.LabelInstanceTypeStable: "large"}
	return fixture.Pool{Name: name, Node: machine}.GPUPool()
}

func (c cloud) start(t *testing.T) *cloud {
	t.Helper()
	if os.Getenv(binaryEnv) == "" {
		t.Skip("needs Karpenter: run make test-karpenter")
	}
	c.t = t
	c.Cluster = testenv.Shared(t)
	c.state = &cloudState{claims: map[types.UID]string{}, booted: map[string]bool{}}
	if c.machine.GPUs == 0 && c.machine.MIG == nil {
		c.machine.GPUs = 8
	}
	crds, _ := filepath.Glob(filepath.Join(os.Getenv(sourceEnv), "*", "apis", "crds", "karpenter.*.yaml"))
	for _, path := range crds {
		content, err := os.ReadFile(path)
		c.require(err)
		c.Apply(content)
	}
	c.Apply([]byte("apiVersion: karpenter.kwok.sh/v1alpha1\nkind: KWOKNodeClass\nmetadata: {name: default}"))
	for _, pool := range c.nodePools {
		c.Apply(pool.yaml())
	}
	queue := fixture.Queue("default")
	queue.Spec.Pools = c.order
	c.Create(queue, fixture.DeviceClass(fixture.GPUClass), fixture.GPUTemplate(2), fixture.GPUTemplate(4), fixture.GPUTemplate(6), fixture.GPUTemplate(8))
	for _, pool := range c.pools {
		c.Create(pool.DeepCopy())
	}

	karpenter := exec.Command(os.Getenv(binaryEnv), "--disable-leader-election=true", "--instance-types-file-path=testdata/instance-types.json")
	karpenter.Env = []string{"KUBECONFIG=" + c.Kubeconfig()}
	testenv.Run(t, karpenter)
	c.StartController()
	var running sync.WaitGroup
	running.Go(func() { wait.UntilWithContext(t.Context(), c.step, 250*time.Millisecond) })
	t.Cleanup(running.Wait)
	return &c
}

// step notes new NodeClaims, and boots the nodes that Karpenter has registered. The next step gets over any error.
func (c *cloud) step(ctx context.Context) {
	c.state.Lock()
	defer c.state.Unlock()
	var claims unstructured.UnstructuredList
	claims.SetGroupVersionKind(autoscalers.NodePoolKind.GroupVersion().WithKind("NodeClaimList"))
	var nodes corev1.NodeList
	if c.Client.List(ctx, &claims) != nil || c.Client.List(ctx, &nodes, client.HasLabels{"karpenter.sh/registered"}) != nil {
		return
	}
	for _, claim := range claims.Items {
		c.state.claims[claim.GetUID()] = claim.GetLabels()[autoscalers.LabelNodePool] + " " + claim.GetLabels()[corev1.LabelInstanceTypeStable]
	}
	for _, node := range nodes.Items {
		if limit := c.state.mayBoot; !c.state.booted[node.Name] && (limit == nil || len(c.state.booted) < *limit) && c.boot(ctx, &node) == nil {
			c.state.booted[node.Name] = true
		}
	}
}

func (c *cloud) boot(ctx context.Context, node *corev1.Node) error {
	machine := c.machine
	machine.Name = node.Name
	if node.Labels[corev1.LabelInstanceTypeStable] == "small" {
		machine = fixture.Node{Name: node.Name, GPUs: 1, CPU: "8", Memory: "64Gi", DevicePlugin: machine.DevicePlugin}
	}
	for _, slice := range machine.Slices() {
		if err := client.IgnoreAlreadyExists(c.Client.Create(ctx, slice)); err != nil {
			return err
		}
	}
	node.Status = machine.Node().Status
	if err := c.Client.Status().Update(ctx, node); err != nil {
		return err
	}
	node.Spec.Taints = nil
	return c.Client.Update(ctx, node)
}

func (c *cloud) letBoot(nodes int) {
	c.state.Lock()
	defer c.state.Unlock()
	c.state.mayBoot = &nodes
}

func (c *cloud) require(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// run submits the jobs, and waits for all of their pods.
func (c *cloud) run(jobs ...*batchv1.Job) {
	c.t.Helper()
	for _, job := range jobs {
		c.Create(job)
	}
	for _, job := range jobs {
		c.WaitForRunning(job, int(*job.Spec.Parallelism))
	}
}

// hasBought returns an error unless these are all the NodeClaims that there ever were, and each still has its node.
func (c *cloud) hasBought(want bought) error {
	c.state.Lock()
	claims := slices.Collect(maps.Values(c.state.claims))
	c.state.Unlock()
	got := bought{}
	for _, claim := range claims {
		got[strings.TrimSpace(claim)]++
	}
	var nodes corev1.NodeList
	c.List(&nodes)
	staying := slices.DeleteFunc(nodes.Items, func(node corev1.Node) bool { return node.DeletionTimestamp != nil })
	return cmp.Or(testenv.Equal("nodes bought", got, want), testenv.Equal("nodes that stay", len(staying), len(claims)))
}

// expectBought waits for these purchases, and checks for a while that there are no more and no node is removed.
func (c *cloud) expectBought(want bought, while time.Duration) {
	c.t.Helper()
	testenv.Eventually(c.t, func() error { return c.hasBought(want) })
	testenv.Consistently(c.t, while, func() error { return c.hasBought(want) })
}
