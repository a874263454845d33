package status

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// QueuedJob names a job and its Queue.
type QueuedJob struct {
	Namespace string `json:"namespace"`
	Kind      string `json:"kind"`
	Name      string `json:"name"`
	Queue     string `json:"queue"`
	Priority  int32  `json:"priority"`
	// Ticket is the name of the job's Ticket.
	Ticket string `json:"ticket"`
}

// Job is a job that waits.
type Job struct {
	QueuedJob
	// Position counts from 1 within the queue. It is 0 for a job that is not in line.
	Position int         `json:"position,omitempty"`
	QueuedAt metav1.Time `json:"queuedAt"`
	Reason   string      `json:"reason"`
	Message  string      `json:"message"`

	ExpectedStart v1alpha1.ExpectedStart `json:"expectedStart,omitzero"`
}

// RunningJob is a job that is admitted.
type RunningJob struct {
	QueuedJob
	AdmittedAt metav1.Time `json:"admittedAt"`
	Pods       int32       `json:"pods"`
	GPUs       float64     `json:"gpus"`
	// Cluster is the worker that has the nodes, if they are not this cluster's.
	Cluster string   `json:"cluster,omitempty"`
	Nodes   []string `json:"nodes"`
}

// Share is what one namespace has in a queue. It comes from Tickets alone, so it
// is known to a user who may read nothing else.
type Share struct {
	Queue     string  `json:"queue"`
	Namespace string  `json:"namespace"`
	Pending   int     `json:"pending"`
	Admitted  int     `json:"admitted"`
	GPUs      float64 `json:"gpus"`
}

func queuedJobOf(ticket *v1alpha1.Ticket) QueuedJob {
	ref := ticket.Spec.JobRef
	return QueuedJob{Namespace: ticket.Namespace, Kind: ref.Kind, Name: ref.Name, Queue: ticket.Spec.Queue, Priority: ticket.Spec.Priority, Ticket: ticket.Name}
}

// admittedCondition is empty until the controller has decided something.
func admittedCondition(ticket *v1alpha1.Ticket) *metav1.Condition {
	return cmp.Or(meta.FindStatusCondition(ticket.Status.Conditions, v1alpha1.ConditionAdmitted), &metav1.Condition{})
}

func queuedAt(ticket *v1alpha1.Ticket) metav1.Time {
	if ticket.Spec.QueuedAt.IsZero() {
		return ticket.CreationTimestamp
	}
	return metav1.Time(ticket.Spec.QueuedAt)
}

// outOfLine are the reasons of jobs that no amount of room would start.
var outOfLine = []string{v1alpha1.ReasonQueueNotFound, v1alpha1.ReasonNotAllowed, v1alpha1.ReasonInvalid, v1alpha1.ReasonOnHold, v1alpha1.ReasonEvaluated}

func (o *objects) waiting() []Job {
	waiting := []Job{}
	for i := range o.tickets.Items {
		ticket := &o.tickets.Items[i]
		admitted := admittedCondition(ticket)
		if admitted.Status != metav1.ConditionTrue && admitted.Reason != v1alpha1.ReasonFinished {
			waiting = append(waiting, Job{
				QueuedJob: queuedJobOf(ticket), Position: int(ticket.Status.Position), QueuedAt: queuedAt(ticket),
				Reason: admitted.Reason, Message: admitted.Message, ExpectedStart: ticket.Status.ExpectedStart,
			})
		}
	}
	// Only the controller knows the order of a queue that does not go by age.
	byAge := sets.New[string]()
	for i := range o.queues.Items {
		if queue := &o.queues.Items[i]; queue.Spec.Order != v1alpha1.OrderShortFirst {
			byAge.Insert(queue.Name)
		}
	}
	rank := func(job Job) int {
		if byAge.Has(job.Queue) {
			return 0
		}
		return cmp.Or(job.Position, math.MaxInt)
	}
	slices.SortFunc(waiting, func(a, b Job) int {
		return cmp.Or(cmp.Compare(a.Queue, b.Queue), cmp.Compare(b.Priority, a.Priority), cmp.Compare(rank(a), rank(b)), a.QueuedAt.Compare(b.QueuedAt.Time),
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	// A Ticket's own position is coarse far back, so they are counted where all can be seen.
	inLine := map[string]int{}
	for i, job := range waiting {
		if o.allTickets && !slices.Contains(outOfLine, job.Reason) {
			inLine[job.Queue]++
			waiting[i].Position = inLine[job.Queue]
		}
	}
	return waiting
}

func (o *objects) running() []RunningJob {
	running := []RunningJob{}
	for i := range o.tickets.Items {
		if ticket := &o.tickets.Items[i]; isRunning(ticket) {
			running = append(running, o.runningJobOf(ticket))
		}
	}
	slices.SortFunc(running, func(a, b RunningJob) int {
		return cmp.Or(cmp.Compare(a.Queue, b.Queue), a.AdmittedAt.Compare(b.AdmittedAt.Time), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return running
}

func isRunning(ticket *v1alpha1.Ticket) bool {
	return ticket.Status.Admission != nil && admittedCondition(ticket).Status == metav1.ConditionTrue
}

func (o *objects) runningJobOf(ticket *v1alpha1.Ticket) RunningJob {
	admission := ticket.Status.Admission
	milliGPUs := o.gpuClasses.ByNode(admission.PodSets)
	job := RunningJob{QueuedJob: queuedJobOf(ticket), AdmittedAt: admission.AdmittedAt, Cluster: admission.Cluster, Nodes: slices.Sorted(maps.Keys(milliGPUs))}
	for _, node := range job.Nodes {
		job.GPUs = addGPUs(job.GPUs, inGPUs(milliGPUs[node]))
	}
	for _, set := range admission.PodSets {
		for _, node := range set.Nodes {
			job.Pods += node.Pods
		}
	}
	return job
}

func inGPUs(milliGPUs int64) float64 { return float64(milliGPUs) / 1000 }

// addGPUs rounds to thousandths, so that shares of a GPU add up to short numbers.
func addGPUs(a, b float64) float64 { return math.Round((a+b)*1000) / 1000 }

// sharesOf takes the jobs of one namespace.
func sharesOf(waiting []Job, running []RunningJob) []Share {
	byQueue := map[string]*Share{}
	shareOf := func(job QueuedJob) *Share {
		if byQueue[job.Queue] == nil {
			byQueue[job.Queue] = &Share{Queue: job.Queue, Namespace: job.Namespace}
		}
		return byQueue[job.Queue]
	}
	for _, job := range waiting {
		shareOf(job.QueuedJob).Pending++
	}
	for _, job := range running {
		share := shareOf(job.QueuedJob)
		share.Admitted++
		share.GPUs = addGPUs(share.GPUs, job.GPUs)
	}
	var shares []Share
	for _, queue := range slices.Sorted(maps.Keys(byQueue)) {
		shares = append(shares, *byQueue[queue])
	}
	return shares
}
