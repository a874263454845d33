package status

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Worker is a WorkerCluster's connection.
type Worker struct {
	Name      string `json:"name"`
	Reachable bool   `json:"reachable"`
	Reason    string `json:"reason,omitempty"`
	Message   string `json:"message,omitempty"`
}

// Dispatched is a job for which a worker has been chosen.
type Dispatched struct {
	Namespace string                 `json:"namespace"`
	Kind      string                 `json:"kind"`
	Name      string                 `json:"name"`
	Cluster   string                 `json:"cluster"`
	Phase     v1alpha1.DispatchPhase `json:"phase"`
	Reason    string                 `json:"reason"`
	Message   string                 `json:"message"`
}

func (o *objects) workerStates() []Worker {
	var workers []Worker
	for _, cluster := range o.workers.Items {
		reachable := cmp.Or(meta.FindStatusCondition(cluster.Status.Conditions, v1alpha1.ConditionReachable), &metav1.Condition{})
		workers = append(workers, Worker{cluster.Name, reachable.Status == metav1.ConditionTrue, reachable.Reason, reachable.Message})
	}
	slices.SortFunc(workers, func(a, b Worker) int { return cmp.Compare(a.Name, b.Name) })
	return workers
}

func (o *objects) dispatched(shows func(namespace, queue string) bool) []Dispatched {
	var jobs []Dispatched
	for i := range o.tickets.Items {
		ticket := &o.tickets.Items[i]
		status := ticket.Status.Dispatch
		if status == nil || status.Choice == nil || status.Choice.Phase == v1alpha1.DispatchFinished || !shows(ticket.Namespace, ticket.Spec.Queue) {
			continue
		}
		admitted := admittedCondition(ticket)
		jobs = append(jobs, Dispatched{
			Namespace: ticket.Namespace, Kind: ticket.Spec.JobRef.Kind, Name: ticket.Spec.JobRef.Name,
			Cluster: status.Choice.Cluster, Phase: status.Choice.Phase, Reason: admitted.Reason, Message: admitted.Message,
		})
	}
	slices.SortFunc(jobs, func(a, b Dispatched) int {
		return cmp.Or(cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return jobs
}

func (r *Report) workerTable() string {
	var rows [][]any
	for _, worker := range r.Workers {
		rows = append(rows, []any{worker.Name, worker.Reachable, cmp.Or(worker.Reason, blank), cmp.Or(worker.Message, blank)})
	}
	return table("WORKER\tREACHABLE\tREASON\tMESSAGE", rows)
}

func (r *Report) dispatchedTable(limit int) string {
	var rows [][]any
	seen := map[string]int{}
	for _, job := range r.Dispatched {
		if seen[job.Cluster]++; limit == 0 || seen[job.Cluster] <= limit {
			rows = append(rows, []any{job.Cluster, job.Namespace, strings.ToLower(job.Kind) + "/" + job.Name, job.Phase, job.Reason, job.Message})
		}
	}
	return table("WORKER\tNAMESPACE\tDISPATCHED JOB\tPHASE\tREASON\tMESSAGE", rows) + more(len(r.Dispatched)-len(rows))
}
