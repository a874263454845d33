// Package status shows queues, waiting jobs, nodes and pools at a glance.
package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/cmd/gpugate/internal/kube"
	"github.com/gpugate/gpugate/internal/gpureport"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// Report is what `status -o json` prints.
type Report struct {
	Queues  []Queue `json:"queues"`
	Waiting []Job   `json:"waiting"`
	// NodeCounts counts every node by state. Nodes lists those that are not usable.
	NodeCounts map[nodestate.State]int `json:"nodeCounts"`
	Nodes      []Node                  `json:"nodes"`
	Pools      []Pool                  `json:"pools"`
	Workers    []Worker                `json:"workers,omitempty"`
	Dispatched []Dispatched            `json:"dispatched,omitempty"`
	Warnings   []string                `json:"warnings,omitempty"`
}

// Queue is a Queue's usage.
type Queue struct {
	Name     string  `json:"name"`
	Parent   string  `json:"parent,omitempty"`
	Pending  int32   `json:"pending"`
	Admitted int32   `json:"admitted"`
	Quotas   []Quota `json:"quotas,omitempty"`
	// Notes say what keeps the queue from working as usual.
	Notes []string `json:"notes,omitempty"`
}

// Quota is one quota's usage.
type Quota struct {
	Name          string             `json:"name"`
	Used          resource.Quantity  `json:"used"`
	AwaitingNodes resource.Quantity  `json:"awaitingNodes"`
	Min           *resource.Quantity `json:"min,omitempty"`
	Max           *resource.Quantity `json:"max,omitempty"`
}

// Job is a job that waits.
type Job struct {
	Namespace string `json:"namespace"`
	Kind      string `json:"kind"`
	Name      string `json:"name"`
	Queue     string `json:"queue"`
	// Position counts from 1 within the queue. It is 0 for a job that is not in
	// line, and where the other namespaces cannot be seen.
	Position int         `json:"position,omitempty"`
	Priority int32       `json:"priority"`
	QueuedAt metav1.Time `json:"queuedAt"`
	Reason   string      `json:"reason"`
	Message  string      `json:"message"`
}

// Node is a node that takes no jobs, or has a fault.
type Node struct {
	Name    string          `json:"name"`
	State   nodestate.State `json:"state"`
	Created metav1.Time     `json:"created"`
	Cause   string          `json:"cause,omitempty"`
}

// Pool is a GPUPool's size, and the jobs that it grows for.
type Pool struct {
	Name       string   `json:"name"`
	Ready      int32    `json:"ready"`
	Starting   int32    `json:"starting"`
	Asked      int32    `json:"asked"`
	MaxNodes   *int32   `json:"maxNodes,omitempty"`
	Shape      string   `json:"shape,omitempty"`
	GrowingFor []string `json:"growingFor,omitempty"`
}

// objects are what a Report is made from.
type objects struct {
	queues  v1alpha1.QueueList
	tickets v1alpha1.TicketList
	pools   v1alpha1.GPUPoolList
	rules   v1alpha1.ReadinessRuleList
	nodes   corev1.NodeList
	workers v1alpha1.WorkerClusterList
	// allTickets is false when tickets holds those of one namespace only.
	allTickets bool
}

// report lists the waiting jobs of a namespace, or of all if it is empty.
func (o *objects) report(namespace string) *Report {
	r := &Report{Queues: []Queue{}, Pools: []Pool{}, Waiting: o.waiting(namespace)}
	for i := range o.queues.Items {
		r.Queues = append(r.Queues, queueOf(&o.queues.Items[i]))
	}
	for i := range o.pools.Items {
		r.Pools = append(r.Pools, o.poolOf(&o.pools.Items[i]))
	}
	r.NodeCounts, r.Nodes = o.nodeStates()
	r.Workers, r.Dispatched = o.workerStates(), o.dispatched(namespace)
	slices.SortFunc(r.Queues, func(a, b Queue) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(r.Pools, func(a, b Pool) int { return cmp.Compare(a.Name, b.Name) })
	return r
}

func queueOf(queue *v1alpha1.Queue) Queue {
	q := Queue{Name: queue.Name, Parent: queue.Spec.Parent, Pending: queue.Status.Pending, Admitted: queue.Status.Admitted}
	for _, quota := range queue.Spec.Quotas {
		name := quota.EffectiveName()
		q.Quotas = append(q.Quotas, Quota{Name: name, Used: queue.Status.Used[name], AwaitingNodes: queue.Status.AwaitingNodes[name], Min: quota.Min, Max: quota.Max})
	}
	if policy := queue.Spec.StopPolicy; policy != "" && policy != v1alpha1.StopNone {
		q.Notes = append(q.Notes, "stopPolicy is "+string(policy))
	}
	for _, fault := range kube.Faults(queue) {
		q.Notes = append(q.Notes, fault.Reason+": "+fault.Message)
	}
	return q
}

// outOfLine are the reasons of jobs that no amount of room would start.
var outOfLine = []string{v1alpha1.ReasonQueueNotFound, v1alpha1.ReasonNotAllowed, v1alpha1.ReasonInvalid, v1alpha1.ReasonOnHold, v1alpha1.ReasonEvaluated}

func (o *objects) waiting(namespace string) []Job {
	waiting := []Job{}
	for _, ticket := range o.tickets.Items {
		admitted := cmp.Or(meta.FindStatusCondition(ticket.Status.Conditions, v1alpha1.ConditionAdmitted), &metav1.Condition{})
		if admitted.Status == metav1.ConditionTrue || admitted.Reason == v1alpha1.ReasonFinished {
			continue
		}
		job := Job{
			Namespace: ticket.Namespace, Kind: ticket.Spec.JobRef.Kind, Name: ticket.Spec.JobRef.Name, Queue: ticket.Spec.Queue,
			Priority: ticket.Spec.Priority, QueuedAt: metav1.Time(ticket.Spec.QueuedAt), Reason: admitted.Reason, Message: admitted.Message,
		}
		if job.QueuedAt.IsZero() {
			job.QueuedAt = ticket.CreationTimestamp
		}
		waiting = append(waiting, job)
	}
	slices.SortFunc(waiting, func(a, b Job) int {
		return cmp.Or(cmp.Compare(a.Queue, b.Queue), cmp.Compare(b.Priority, a.Priority), a.QueuedAt.Compare(b.QueuedAt.Time),
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	inLine := map[string]int{}
	for i, job := range waiting {
		if o.allTickets && !slices.Contains(outOfLine, job.Reason) {
			inLine[job.Queue]++
			waiting[i].Position = inLine[job.Queue]
		}
	}
	return slices.DeleteFunc(waiting, func(job Job) bool { return namespace != "" && job.Namespace != namespace })
}

func (o *objects) poolOf(pool *v1alpha1.GPUPool) Pool {
	p := Pool{Name: pool.Name, Ready: pool.Status.Ready, Starting: pool.Status.Starting, Asked: pool.Status.Asked, MaxNodes: pool.Spec.MaxNodes}
	if known := meta.FindStatusCondition(pool.Status.Conditions, v1alpha1.ConditionShapeKnown); known != nil {
		p.Shape = known.Reason
	}
	for _, ticket := range o.tickets.Items {
		if scaleUp := ticket.Status.ScaleUp; scaleUp != nil && scaleUp.Since != nil && scaleUp.Pool == pool.Name {
			p.GrowingFor = append(p.GrowingFor, ticket.Namespace+"/"+ticket.Spec.JobRef.Name)
		}
	}
	slices.Sort(p.GrowingFor)
	return p
}

func (o *objects) nodeStates() (map[nodestate.State]int, []Node) {
	var rules []*v1alpha1.ReadinessRule
	for i := range o.rules.Items {
		rules = append(rules, &o.rules.Items[i])
	}
	slices.SortFunc(rules, func(a, b *v1alpha1.ReadinessRule) int { return cmp.Compare(a.Name, b.Name) })
	classifier := nodestate.NewClassifier(rules)
	counts, unusable := map[nodestate.State]int{}, []Node{}
	for i := range o.nodes.Items {
		node := &o.nodes.Items[i]
		state := stateOf(node, classifier)
		counts[state]++
		if state != nodestate.Usable {
			unusable = append(unusable, Node{Name: node.Name, State: state, Created: node.CreationTimestamp, Cause: cause(node, state, rules, classifier)})
		}
	}
	slices.SortFunc(unusable, func(a, b Node) int { return cmp.Or(cmp.Compare(b.State, a.State), cmp.Compare(a.Name, b.Name)) })
	return counts, unusable
}

// The states of nodes that take jobs although something is wrong with them.
const (
	// failing nodes are left in service only because maxUnhealthy is reached.
	failing nodestate.State = "Failing"
	// degraded nodes have some GPUs fenced.
	degraded nodestate.State = "Degraded"
)

func stateOf(node *corev1.Node, classifier nodestate.Classifier) nodestate.State {
	switch state := classifier.Of(node); {
	case state != nodestate.Usable:
		return state
	case nodestate.IsHeldBack(node):
		return failing
	case len(gpureport.Fenced(node)) > 0:
		return degraded
	default:
		return state
	}
}

// cause names the conditions that keep a node tainted, or else the taints.
func cause(node *corev1.Node, state nodestate.State, rules []*v1alpha1.ReadinessRule, classifier nodestate.Classifier) string {
	switch state {
	case nodestate.Deleting:
		return ""
	case nodestate.NotReady:
		return unmet(node, corev1.NodeReady, corev1.ConditionTrue)
	}
	var causes []string
	if state == failing {
		causes = append(causes, "left in service because maxUnhealthy is reached")
	}
	for _, failure := range gpureport.Fenced(node) {
		causes = append(causes, "fenced "+failure.String())
	}
	for _, rule := range rules {
		if !kube.Selects(rule, node) {
			continue
		}
		for _, required := range rule.Spec.Conditions {
			if text := unmet(node, required.Type, required.RequiredStatus); text != "" && !slices.Contains(causes, text) {
				causes = append(causes, text)
			}
		}
	}
	if len(causes) == 0 {
		for _, taint := range node.Spec.Taints {
			if classifier.IsStartupTaint(taint) || classifier.IsUnhealthyTaint(taint) {
				causes = append(causes, "tainted "+taint.ToString())
			}
		}
	}
	return strings.Join(causes, "; ")
}

func unmet(node *corev1.Node, conditionType corev1.NodeConditionType, want corev1.ConditionStatus) string {
	switch condition := kube.Condition(node, conditionType); {
	case condition == nil:
		return fmt.Sprintf("%s is not reported", conditionType)
	case condition.Status != want:
		return strings.TrimRight(fmt.Sprintf("%s=%s %s: %s", conditionType, condition.Status, condition.Reason, condition.Message), ": ")
	default:
		return ""
	}
}
