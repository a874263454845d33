// Package cloud simulates a cloud behind Cluster API. It gives each MachineSet its machines, and
// each machine boots into a tainted node that runs the real probe on the stand-in NVML library.
package cloud

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/internal/clusterapi"
	"github.com/gpugate/gpugate/internal/fixture"
)

// Cloud keeps its machines in memory, as a real one keeps them outside the cluster.
type Cloud struct {
	Client client.Client
	// Kubeconfig, Probe and Library are the paths that each node's probe runs with.
	Kubeconfig, Probe, Library string
	// Dir holds a directory for each machine, with its probe's log.
	Dir string

	groups map[types.UID]*group
}

// group is the cloud's side of one MachineSet.
type group struct {
	machines []*machine
	ordered  int
	bought   int
}

// Step moves every pool and machine on as far as is due. After an error it can be called again.
func (c *Cloud) Step(ctx context.Context) error {
	var (
		machineSets clusterapi.MachineSetList
		nodes       metav1.PartialObjectMetadataList
	)
	nodes.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("NodeList"))
	if err := cmp.Or(c.Client.List(ctx, &machineSets), c.Client.List(ctx, &nodes)); err != nil {
		return err
	}
	registered := map[string]*metav1.PartialObjectMetadata{}
	for i, node := range nodes.Items {
		registered[node.Name] = &nodes.Items[i]
	}
	if c.groups == nil {
		c.groups = map[types.UID]*group{}
	}

	var errs []error
	abandoned := sets.KeySet(c.groups)
	for i := range machineSets.Items {
		set := &machineSets.Items[i]
		abandoned.Delete(set.UID)
		if c.groups[set.UID] == nil {
			c.groups[set.UID] = &group{}
		}
		if err := c.stepGroup(ctx, set, c.groups[set.UID], registered); err != nil {
			errs = append(errs, fmt.Errorf("pool %s: %w", set.Name, err))
		}
	}
	for uid := range abandoned {
		if err := c.removeIf(ctx, c.groups[uid], func(*machine) bool { return true }); err != nil {
			return err
		}
		delete(c.groups, uid)
	}
	return errors.Join(errs...)
}

func (c *Cloud) stepGroup(ctx context.Context, set *clusterapi.MachineSet, g *group, registered map[string]*metav1.PartialObjectMetadata) error {
	var pool fixture.Pool
	if err := json.Unmarshal([]byte(set.Annotations[fixture.PoolAnnotation]), &pool); err != nil {
		return fmt.Errorf("annotation %s: %w", fixture.PoolAnnotation, err)
	}
	// A machine whose node was deleted is replaced, as by a MachineHealthCheck.
	if err := c.removeIf(ctx, g, func(m *machine) bool { return m.stage > ordered && registered[m.Name] == nil }); err != nil {
		return err
	}
	if err := c.shrink(ctx, g, set.Spec.Replicas); err != nil {
		return err
	}
	for len(g.machines) < set.Spec.Replicas {
		if err := c.order(ctx, set, pool, g); err != nil {
			return err
		}
	}
	if status := (clusterapi.MachineSetStatus{Replicas: len(g.machines), Bought: g.bought}); status != set.Status {
		base := client.MergeFrom(set.DeepCopyObject().(client.Object))
		set.Status = status
		if err := c.Client.Patch(ctx, set, base); err != nil {
			return err
		}
	}
	var errs []error
	for _, m := range g.machines {
		errs = append(errs, c.boot(ctx, pool, m))
		if node := registered[m.Name]; node != nil && m.stage == advertised {
			errs = append(errs, c.loseGPUs(pool, m, node), c.restartKubelet(ctx, pool, m, node))
		}
	}
	return errors.Join(errs...)
}

func (c *Cloud) order(ctx context.Context, set *clusterapi.MachineSet, pool fixture.Pool, g *group) error {
	m := &machine{number: g.ordered + 1, since: time.Now()}
	m.warm = m.number <= pool.Warm
	m.ObjectMeta = metav1.ObjectMeta{
		Name: fmt.Sprintf("%s-%d", set.Name, m.number), Namespace: set.Namespace, Labels: set.Spec.Selector.MatchLabels,
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(set, clusterapi.GroupVersion.WithKind("MachineSet"))},
	}
	if pool.Single {
		m.Name = set.Name
	}
	running := len(slices.DeleteFunc(slices.Clone(g.machines), (*machine).failed))
	if pool.Stock != nil && running >= *pool.Stock {
		m.Status.FailureMessage = "the simulated cloud is out of stock"
	}
	if err := c.Client.Create(ctx, &m.Machine); client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	g.machines = append(g.machines, m)
	g.ordered++
	if !m.warm && !m.failed() {
		g.bought++
	}
	return nil
}

// shrink removes first the machines that the autoscaler has marked, then the newest.
func (c *Cloud) shrink(ctx context.Context, g *group, size int) error {
	if len(g.machines) <= size {
		return nil
	}
	var current clusterapi.MachineList
	if err := c.Client.List(ctx, &current); err != nil {
		return err
	}
	marked := map[string]int{}
	for _, m := range current.Items {
		if metav1.HasAnnotation(m.ObjectMeta, clusterapi.DeleteAnnotation) {
			marked[m.Name] = 1
		}
	}
	byFate := slices.SortedStableFunc(slices.Values(g.machines), func(a, b *machine) int { return marked[a.Name] - marked[b.Name] })
	return c.removeIf(ctx, g, func(m *machine) bool { return slices.Contains(byFate[size:], m) })
}

func (c *Cloud) removeIf(ctx context.Context, g *group, doomed func(*machine) bool) error {
	var errs []error
	g.machines = slices.DeleteFunc(g.machines, func(m *machine) bool {
		if !doomed(m) {
			return false
		}
		err := c.terminate(ctx, m)
		errs = append(errs, err)
		return err == nil
	})
	return errors.Join(errs...)
}

// Close ends the probes. It leaves the API objects as they are.
func (c *Cloud) Close() {
	for _, g := range c.groups {
		for _, m := range g.machines {
			m.stopProbe()
		}
	}
}
