// Package status shows queues, waiting jobs, nodes and pools at a glance.
package status

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/cmd/gpugate/internal/kube"
	"github.com/gpugate/gpugate/internal/accounting"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// Report is what `status -o json` prints.
type Report struct {
	Queues  []Queue `json:"queues"`
	Waiting []Job   `json:"waiting"`
	// Running is filled in only on request.
	Running []RunningJob `json:"running,omitempty"`
	// Shares is filled in when the jobs of only one namespace are shown.
	Shares []Share `json:"shares,omitempty"`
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
	// gpuClasses is empty if DeviceClasses may not be listed. Then only their names tell GPUs.
	gpuClasses accounting.Classes
	// These are read only for an Overview.
	slices resourcev1.ResourceSliceList
	claims resourcev1.ResourceClaimList
	pods   corev1.PodList
	// allTickets is false when tickets holds those of one namespace only.
	allTickets bool
}

// Filter says which jobs a Report shows. The zero value shows all that wait.
type Filter struct {
	Namespace string
	// Queue shows only that Queue and those below it, with their jobs, and the Queues above it.
	Queue string
	// Running adds the admitted jobs.
	Running bool
}

func (o *objects) report(filter Filter) *Report {
	r := &Report{Queues: []Queue{}, Pools: []Pool{}}
	parents := o.parents()
	for i := range o.queues.Items {
		queue := &o.queues.Items[i]
		if filter.Queue == "" || parents.isWithin(queue.Name, filter.Queue) || parents.isWithin(filter.Queue, queue.Name) {
			r.Queues = append(r.Queues, queueOf(queue))
		}
	}
	shows := func(namespace, queue string) bool {
		return (filter.Namespace == "" || namespace == filter.Namespace) && (filter.Queue == "" || parents.isWithin(queue, filter.Queue))
	}
	r.Waiting = slices.DeleteFunc(o.waiting(), func(job Job) bool { return !shows(job.Namespace, job.Queue) })
	hasShares := filter.Namespace != "" || !o.allTickets
	if filter.Running || hasShares {
		running := slices.DeleteFunc(o.running(), func(job RunningJob) bool { return !shows(job.Namespace, job.Queue) })
		if filter.Running {
			r.Running = running
		}
		if hasShares {
			r.Shares = sharesOf(r.Waiting, running)
		}
	}
	for i := range o.pools.Items {
		r.Pools = append(r.Pools, o.poolOf(&o.pools.Items[i]))
	}
	r.NodeCounts, r.Nodes = o.nodeStates()
	r.Workers = o.workerStates()
	r.Dispatched = o.dispatched(shows)
	slices.SortFunc(r.Queues, func(a, b Queue) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(r.Pools, func(a, b Pool) int { return cmp.Compare(a.Name, b.Name) })
	return r
}

// parents has every Queue's parent.
type parents map[string]string

func (o *objects) parents() parents {
	p := parents{}
	for i := range o.queues.Items {
		p[o.queues.Items[i].Name] = o.queues.Items[i].Spec.Parent
	}
	return p
}

// isWithin reports whether a queue is the ancestor or below it. Parents may form a cycle.
func (p parents) isWithin(queue, ancestor string) bool {
	for range len(p) + 1 {
		if queue == ancestor || queue == "" {
			break
		}
		queue = p[queue]
	}
	return queue == ancestor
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

func (o *objects) poolOf(pool *v1alpha1.GPUPool) Pool {
	p := Pool{Name: pool.Name, Ready: pool.Status.Ready, Starting: pool.Status.Starting, Asked: pool.Status.Asked, MaxNodes: pool.Spec.MaxNodes}
	if known := meta.FindStatusCondition(pool.Status.Conditions, v1alpha1.ConditionShapeKnown); known != nil {
		p.Shape = known.Reason
	}
	for i := range o.tickets.Items {
		ticket := &o.tickets.Items[i]
		if scaleUp := ticket.Status.ScaleUp; scaleUp != nil && scaleUp.Since != nil && scaleUp.Pool == pool.Name {
			p.GrowingFor = append(p.GrowingFor, ticket.Namespace+"/"+ticket.Spec.JobRef.Name)
		}
	}
	slices.Sort(p.GrowingFor)
	return p
}
