package status

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/cmd/gpugate/internal/kube"
	"github.com/gpugate/gpugate/internal/accounting"
	"github.com/gpugate/gpugate/internal/gpureport"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// Overview is a Report, and what every GPU is doing.
type Overview struct {
	*Report
	// GPUNodes leaves out the nodes that have no GPUs and are not expected to.
	GPUNodes []GPUNode `json:"gpuNodes"`
	// Forbidden lists the kinds that the user may not list.
	Forbidden []string `json:"forbidden,omitempty"`
	// Unreachable is set when the API server does not answer. All else is then as it was last seen.
	Unreachable string `json:"unreachable,omitempty"`
}

// GPUNode is a node and its GPUs.
type GPUNode struct {
	Node
	Pool string     `json:"pool,omitempty"`
	GPUs []GPUGroup `json:"gpus"`
}

// GPUGroup is those of a node's GPUs that do the same. It does not say which they are.
type GPUGroup struct {
	State GPUState `json:"state"`
	Count float64  `json:"count"`
	// Job has the GPUs, or they are kept for it.
	Job *QueuedJob `json:"job,omitempty"`
}

// GPUState is what a GPU is doing.
type GPUState string

const (
	gpuUsed GPUState = "used"
	// gpuOther is in use by a pod that has no Ticket, or none that the user may read.
	gpuOther     GPUState = "other"
	gpuKept      GPUState = "kept"
	gpuFree      GPUState = "free"
	gpuStarting  GPUState = "starting"
	gpuFenced    GPUState = "fenced"
	gpuUnhealthy GPUState = "unhealthy"
	// gpuUnavailable is on a node that is cordoned or being deleted.
	gpuUnavailable GPUState = "unavailable"
	// gpuUnknown may be in use by a pod that the user may not see.
	gpuUnknown GPUState = "unknown"
)

// Overview reads the cluster.
func (s *Source) Overview(ctx context.Context, now time.Time) (*Overview, error) {
	o, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	if s.mayList("Nodes") {
		if err := s.listAll(ctx, []listing{{"ResourceSlices", &o.slices}, {"ResourceClaims", &o.claims}, {"Pods", &o.pods}}); err != nil {
			return nil, err
		}
	}
	overview := &Overview{Report: o.report(s.Filter), Forbidden: slices.Clone(s.forbidden)}
	overview.GPUNodes = o.gpuNodes(s.mayList("ResourceClaims") && s.mayList("Pods"))
	if overview.Warnings, err = s.warnings(ctx, o, now); err != nil {
		overview.Unreachable = err.Error()
	}
	return overview, nil
}

// gpuNodes calls a GPU free only if all use of GPUs can be seen.
func (o *objects) gpuNodes(seesAllUse bool) []GPUNode {
	judge, devices, planned := o.nodeJudge(), o.countDevices(), o.plannedGPUs()
	nodes := []GPUNode{}
	for i := range o.nodes.Items {
		node := &o.nodes.Items[i]
		described := GPUNode{Node: judge.describe(node)}
		counted := devices[node.Name]
		fromPlugin, _ := accounting.OfNode(node, nil)
		counted.total = max(counted.total, inGPUs(fromPlugin))
		if pool := o.poolHolding(node); pool != nil {
			described.Pool = pool.Name
			// A node publishes its GPUs only once their driver runs.
			if counted.total == 0 && described.State != nodestate.Usable {
				counted.total = inGPUs(accounting.OfShape(cmp.Or(pool.Spec.Node, pool.Status.Node)))
			}
		}
		described.GPUs = divide(counted, planned[node.Name], len(gpureport.Fenced(node)), idleState(described.State, seesAllUse))
		isRuled := slices.ContainsFunc(judge.rules, func(rule *v1alpha1.ReadinessRule) bool { return kube.Selects(rule, node) })
		if len(described.GPUs) > 0 || described.Pool != "" || described.State == nodestate.Starting || isRuled {
			nodes = append(nodes, described)
		}
	}
	slices.SortFunc(nodes, func(a, b GPUNode) int { return cmp.Or(cmp.Compare(a.Pool, b.Pool), cmp.Compare(a.Name, b.Name)) })
	return nodes
}

func (o *objects) poolHolding(node *corev1.Node) (first *v1alpha1.GPUPool) {
	for i := range o.pools.Items {
		pool := &o.pools.Items[i]
		if labels.ValidatedSetSelector(pool.Spec.NodeSelector).Matches(labels.Set(node.Labels)) && (first == nil || pool.Name < first.Name) {
			first = pool
		}
	}
	return first
}

// plannedGPUs returns, by node, what Tickets hold.
func (o *objects) plannedGPUs() map[string][]GPUGroup {
	byNode := map[string][]GPUGroup{}
	add := func(state GPUState, ticket *v1alpha1.Ticket, podSets []v1alpha1.PodSetAdmission) {
		job := queuedJobOf(ticket)
		for node, milliGPUs := range o.gpuClasses.ByNode(podSets) {
			if milliGPUs > 0 {
				byNode[node] = append(byNode[node], GPUGroup{State: state, Count: inGPUs(milliGPUs), Job: &job})
			}
		}
	}
	for i := range o.tickets.Items {
		ticket := &o.tickets.Items[i]
		if isRunning(ticket) && ticket.Status.Admission.Cluster == "" {
			add(gpuUsed, ticket, ticket.Status.Admission.PodSets)
		}
		add(gpuKept, ticket, ticket.Status.Reservation)
	}
	for groups := range maps.Values(byNode) {
		slices.SortFunc(groups, func(a, b GPUGroup) int {
			return cmp.Or(cmp.Compare(a.Job.Queue, b.Job.Queue), cmp.Compare(a.Job.Namespace, b.Job.Namespace), cmp.Compare(a.Job.Ticket, b.Job.Ticket))
		})
	}
	return byNode
}

// idleState is that of a GPU that nothing is known to use.
func idleState(node nodestate.State, seesAllUse bool) GPUState {
	switch {
	case node == nodestate.Starting:
		return gpuStarting
	case node == nodestate.Unhealthy, node == nodestate.NotReady, node == failing:
		return gpuUnhealthy
	case node == cordoned, node == nodestate.Deleting:
		return gpuUnavailable
	case !seesAllUse:
		return gpuUnknown
	default:
		return gpuFree
	}
}

// divide shares out a node's GPUs: first to the jobs that have them, and last to the idle state.
func divide(counted deviceCount, planned []GPUGroup, fenced int, idle GPUState) []GPUGroup {
	groups := []GPUGroup{}
	var used float64
	for _, group := range planned {
		if group.State == gpuUsed {
			groups = append(groups, group)
			used = addGPUs(used, group.Count)
		}
	}
	left := addGPUs(counted.total, -used)
	take := func(group GPUGroup) {
		group.Count = min(group.Count, left)
		if group.Count > 0 {
			groups = append(groups, group)
			left = addGPUs(left, -group.Count)
		}
	}
	take(GPUGroup{State: gpuOther, Count: counted.allocated - math.Ceil(used)})
	take(GPUGroup{State: gpuFenced, Count: float64(fenced)})
	for _, group := range planned {
		if group.State == gpuKept && (idle == gpuFree || idle == gpuUnknown) {
			take(group)
		}
	}
	take(GPUGroup{State: idle, Count: left})
	return groups
}
