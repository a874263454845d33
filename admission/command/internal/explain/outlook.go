package explain

import (
	"fmt"
	"slices"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/accounting"
)

// The outlooks that only a job in the cluster can have.
const (
	started  engine.Outlook = "Started"
	finished engine.Outlook = "Finished"
)

var headlines = map[engine.Outlook]string{
	started:                      "It has started",
	finished:                     "It has finished",
	engine.StartsNow:             "Yes, now",
	engine.StartsOnNewNodes:      "Yes, once new nodes are ready",
	engine.StartsAfterPreemption: "Yes, by preemption",
	engine.Waits:                 "Not yet",
	engine.NeverStarts:           "No, unless something changes",
	engine.StartsIfAutoscaled:    "Only if the autoscaler adds nodes",
	engine.CannotTell:            "Not known",
}

// outlookOf goes by the controller's last decision about a job that waits.
func outlookOf(ticket *v1alpha1.Ticket, reason string) engine.Outlook {
	if evaluation := ticket.Status.Evaluation; evaluation != nil && evaluation.Verdict != v1alpha1.VerdictNo {
		return engine.OutlookOfVerdict(evaluation.Verdict)
	}
	if ticket.Status.Preempting {
		return engine.StartsAfterPreemption
	}
	if scaleUp := ticket.Status.ScaleUp; reason == v1alpha1.ReasonScalingUp && scaleUp != nil && scaleUp.Pool == "" {
		return engine.StartsIfAutoscaled
	}
	return engine.OutlookOfReason(reason)
}

// Quota is one that the job's Queue, or a Queue above it, has.
type Quota struct {
	Queue string `json:"queue"`
	Name  string `json:"name"`
	// Used is missing if no controller has reported it.
	Used *resource.Quantity `json:"used,omitempty"`
	Min  *resource.Quantity `json:"min,omitempty"`
	Max  *resource.Quantity `json:"max,omitempty"`
}

func (q Quota) String() string {
	var figures []string
	for i, figure := range []*resource.Quantity{q.Used, q.Min, q.Max} {
		if figure != nil {
			figures = append(figures, figure.String()+[]string{" in use", " guaranteed", " at most"}[i])
		}
	}
	return fmt.Sprintf("%s of queue %s: %s", q.Name, q.Queue, strings.Join(figures, ", "))
}

// addStanding adds the team's quota and use, and what would make the job start sooner, as far as the objects show.
func (a *Answer) addStanding(job *jobs.Job, objects []runtime.Object) {
	queues, classes := map[string]*v1alpha1.Queue{}, accounting.Classes{}
	var admitted []v1alpha1.PodSetAdmission
	for _, object := range objects {
		switch object := object.(type) {
		case *v1alpha1.Queue:
			queues[object.Name] = object
		case *resourcev1.DeviceClass:
			classes.Set(object)
		case *v1alpha1.Ticket:
			if admission := object.Status.Admission; admission != nil && object.Namespace == job.Namespace && object.Spec.Queue == job.Queue {
				admitted = append(admitted, admission.PodSets...)
			}
		}
	}
	a.NamespaceGPUs = float64(classes.Total(admitted)) / 1000
	own := queues[job.Queue]
	for queue := own; queue != nil; queue = queues[queue.Spec.Parent] {
		// Parents may form a cycle.
		delete(queues, queue.Name)
		for _, quota := range queue.Spec.Quotas {
			shown := Quota{Queue: queue.Name, Name: quota.EffectiveName(), Min: quota.Min, Max: quota.Max}
			if used, reported := queue.Status.Used[shown.Name]; reported {
				shown.Used = &used
			}
			if shown.Used != nil || shown.Min != nil || shown.Max != nil {
				a.Quotas = append(a.Quotas, shown)
			}
		}
	}
	if note := engine.IgnoredPriority(job, own); note != "" && !strings.Contains(a.Obstacle, note) {
		a.Notes = append(a.Notes, note)
	}
	if slices.Contains([]string{v1alpha1.ReasonQuotaExceeded, v1alpha1.ReasonNoFit, v1alpha1.ReasonBlocked}, a.reason) && !isKueues(job) {
		a.Sooner = a.waysToStartSooner(job, own)
	}
}

// waysToStartSooner takes a nil queue if the user may not read it.
func (a *Answer) waysToStartSooner(job *jobs.Job, queue *v1alpha1.Queue) (ways []string) {
	var pods int
	for _, set := range job.PodSets {
		pods += set.Count
	}
	if _, elastic := job.Annotations[v1alpha1.AnnotationMinPods]; pods > 1 && !elastic && a.reason != v1alpha1.ReasonBlocked {
		ways = append(ways, fmt.Sprintf("if its %d pods need not all run at once, set the annotation %s to the fewest that it can start with", pods, v1alpha1.AnnotationMinPods))
	}
	if a.reason == v1alpha1.ReasonQuotaExceeded {
		ways = append(ways, "ask for less, end other jobs of the queue, or have the quota's max raised")
	}
	if a.Outlook == engine.NeverStarts {
		return ways
	}
	if job.Deadline == 0 && job.Annotations[v1alpha1.AnnotationRunTime] == "" && !job.Endless && a.reason != v1alpha1.ReasonBlocked {
		ways = append(ways, "give it a time limit with the annotation "+v1alpha1.AnnotationRunTime+": a short job may use what is kept for larger ones")
	}
	if a.Ticket != nil && a.Ticket.Position == 1 {
		return ways
	}
	if queue != nil && queue.Spec.AllowPriorityAnnotation {
		return append(ways, "a higher value of the annotation "+v1alpha1.AnnotationPriority+" moves it ahead in its queue")
	}
	return append(ways, "a higher priorityClassName moves it ahead in its queue")
}
