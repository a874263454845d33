package explain

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/kueue"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

const (
	verdictFits    = engine.VerdictFits
	verdictInvalid = v1alpha1.ReasonInvalid
)

// Answer is what `explain -o json` prints.
type Answer struct {
	// Outlook says whether the job will start, all things considered, and Obstacle why not at once.
	Outlook  engine.Outlook `json:"outlook"`
	Obstacle string         `json:"obstacle,omitempty"`
	// Verdict is empty for a job that has finished, and for a waiting one if the
	// nodes that it would get cannot be seen from here.
	Verdict string `json:"verdict,omitempty"`
	Message string `json:"message,omitempty"`
	Job     Job    `json:"job"`
	// PodSets say where the pods would go.
	PodSets []v1alpha1.PodSetAdmission `json:"podSets,omitempty"`
	Notes   []string                   `json:"notes,omitempty"`
	// Ticket is what the controller last decided about a queued job.
	Ticket *Ticket `json:"ticket,omitempty"`
	Quotas []Quota `json:"quotas,omitempty"`
	// NamespaceGPUs is what the admitted jobs of the job's namespace have in its queue.
	NamespaceGPUs float64 `json:"namespaceGPUs,omitempty"`
	// Sooner lists what could make the job start sooner.
	Sooner []string `json:"sooner,omitempty"`

	// reason is the one that the job's Ticket has, or would have.
	reason string
}

// Job names the job that was explained.
type Job struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// Ticket is the gist of a v1alpha1.Ticket.
type Ticket struct {
	Queue     string                  `json:"queue"`
	Priority  int32                   `json:"priority"`
	QueuedAt  metav1.Time             `json:"queuedAt"`
	Admitted  bool                    `json:"admitted"`
	Reason    string                  `json:"reason"`
	Message   string                  `json:"message"`
	ScaleUp   *v1alpha1.ScaleUpStatus `json:"scaleUp,omitempty"`
	Evictions *v1alpha1.Evictions     `json:"evictions,omitempty"`
	// Position counts from 1 in the queue.
	Position      int32                  `json:"position,omitempty"`
	ExpectedStart v1alpha1.ExpectedStart `json:"expectedStart,omitzero"`
	// Workload is the Kueue Workload that the Ticket is for.
	Workload string `json:"workload,omitempty"`
	// Cluster is the worker that is chosen for the job, and Answers are what each would do.
	Cluster string                  `json:"cluster,omitempty"`
	Answers []v1alpha1.WorkerAnswer `json:"answers,omitempty"`
}

// fromTicket records the controller's view, and reports whether that settles the
// question. Judging an admitted job anew would count its own pods against it.
func (a *Answer) fromTicket(ticket *v1alpha1.Ticket, job *jobs.Job) (settled bool) {
	hasFinished := job.Finished
	if ticket != nil {
		admitted := cmp.Or(meta.FindStatusCondition(ticket.Status.Conditions, v1alpha1.ConditionAdmitted), &metav1.Condition{})
		a.Ticket = &Ticket{
			Queue: ticket.Spec.Queue, Priority: ticket.Spec.Priority, QueuedAt: cmp.Or(metav1.Time(ticket.Spec.QueuedAt), ticket.CreationTimestamp),
			Admitted: ticket.Status.Admission != nil, Reason: admitted.Reason, Message: admitted.Message,
			ScaleUp: ticket.Status.ScaleUp, Evictions: ticket.Status.Evictions, Position: ticket.Status.Position, ExpectedStart: ticket.Status.ExpectedStart,
		}
		if kueue.IsWorkload(ticket.Spec.JobRef) {
			a.Ticket.Workload = ticket.Spec.JobRef.Name
		}
		if dispatch := ticket.Status.Dispatch; dispatch != nil {
			a.Ticket.Cluster, a.Ticket.Answers = cmp.Or(dispatch.Choice, &v1alpha1.WorkerChoice{}).Cluster, dispatch.Answers
		}
		hasFinished = hasFinished || admitted.Reason == v1alpha1.ReasonFinished
		a.reason = admitted.Reason
		a.Outlook = outlookOf(ticket, admitted.Reason)
		a.Obstacle = admitted.Message
	}
	switch {
	case hasFinished:
		a.Outlook = finished
		a.Obstacle = ""
		a.Message = "the job has finished"
	case ticket == nil && isKueues(job):
		a.Notes = append(a.Notes, "No Ticket was found for the job's Workload: no Queue names its ClusterQueue, or Workloads cannot be read here. Any pods that it has count as load.")
		return false
	case ticket == nil:
		a.Notes = append(a.Notes, "The job has no Ticket: it lacks the label "+v1alpha1.LabelQueue+", or no controller has seen it. Any pods that it has count as load.")
		return false
	case a.Ticket.Admitted:
		a.Outlook = started
		a.Obstacle = ""
		a.Verdict, a.Message, a.PodSets = verdictFits, "the job is admitted", ticket.Status.Admission.PodSets
		for _, condition := range ticket.Status.Conditions {
			if condition.Type == v1alpha1.ConditionWantsMorePods && condition.Status == metav1.ConditionTrue {
				a.Notes = append(a.Notes, fmt.Sprintf("It wants more pods: %s: %s", condition.Reason, condition.Message))
			}
		}
	case a.Ticket.Cluster != "" || len(a.Ticket.Answers) > 0:
		a.Verdict = verdictOfWorkers(a.Ticket)
	case a.Ticket.Workload != "":
		// Only the controller knows which flavors Kueue would pick, and so which nodes count.
		if reason := a.Ticket.Reason; reason == v1alpha1.ReasonNoFit || reason == v1alpha1.ReasonWaitingForNodes || reason == verdictInvalid {
			a.Verdict = reason
		}
	default:
		return false
	}
	return true
}

// verdictOfWorkers is empty until one has answered.
func verdictOfWorkers(t *Ticket) (verdict string) {
	for _, answer := range t.Answers {
		switch {
		case answer.Verdict == v1alpha1.VerdictFits:
			return verdictFits
		case t.Reason == v1alpha1.ReasonInvalid || t.Reason == v1alpha1.ReasonWaitingForNodes:
			verdict = t.Reason
		case answer.Verdict != "":
			verdict = v1alpha1.ReasonNoFit
		}
	}
	return verdict
}

// fromEvaluation records the controller's answer about a stand-in for the job. There is no explanation
// from workers, from an earlier release, or of a job that may not wait in its queue.
func (a *Answer) fromEvaluation(ticket *v1alpha1.Ticket) {
	evaluation := ticket.Status.Evaluation
	a.reason = cmp.Or(meta.FindStatusCondition(ticket.Status.Conditions, v1alpha1.ConditionAdmitted), &metav1.Condition{}).Reason
	a.Outlook = outlookOf(ticket, a.reason)
	a.Message = evaluation.Message
	a.Obstacle = evaluation.Message
	if a.Outlook == engine.StartsNow {
		a.Obstacle = ""
	}
	switch explanation := evaluation.Explanation; {
	case explanation != nil:
		a.Outlook = engine.Outlook(explanation.Outlook)
		a.Verdict = explanation.Verdict
		a.Message = explanation.Message
		if strings.Contains(a.Obstacle, "; ") && !strings.HasPrefix(a.Obstacle, a.Message) {
			// The first line has only the gist of it.
			a.Notes = append(a.Notes, a.Obstacle)
		}
	case evaluation.Verdict == v1alpha1.VerdictFits:
		a.Verdict = verdictFits
	case evaluation.Message == engine.WouldAwaitStartingNodes:
		a.Verdict = v1alpha1.ReasonWaitingForNodes
	case evaluation.Verdict == v1alpha1.VerdictCanGrow, evaluation.Verdict == v1alpha1.VerdictMayGrow:
		a.Verdict = v1alpha1.ReasonNoFit
	case a.reason == v1alpha1.ReasonNoFit, a.reason == verdictInvalid:
		a.Verdict = a.reason
	}
	a.Notes = append(a.Notes, "You may not read the whole cluster, so the controller judged a suspended copy of the job, which was then deleted.")
}

// refuse records that the job cannot be judged.
func (a *Answer) refuse(message string) {
	a.Verdict = verdictInvalid
	a.Message = message
	a.Outlook = engine.NeverStarts
	a.Obstacle = message
}

// ExitCode is the command's exit status.
func (a *Answer) ExitCode() int {
	switch {
	case a.Verdict == verdictFits, a.Outlook == finished:
		return 0
	case a.Verdict == verdictInvalid:
		return 2
	default:
		return 1
	}
}

// Text returns the answer for a terminal.
func (a *Answer) Text(now time.Time) string {
	var text strings.Builder
	line := func(label, format string, args ...any) {
		if label != "" {
			label += ":"
		}
		fmt.Fprintf(&text, "%-10s %s\n", label, printers.EscapeTerminal(strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", "\n           ")))
	}
	// The lines below have the rest.
	gist, _, _ := strings.Cut(a.Obstacle, "; ")
	line("Starts", "%s", strings.TrimSuffix(headlines[a.Outlook]+": "+gist, ": "))
	line("Job", "%s/%s in namespace %s", strings.ToLower(a.Job.Kind), a.Job.Name, a.Job.Namespace)
	if t := a.Ticket; t != nil {
		if t.Workload != "" {
			line("Workload", "%s", t.Workload)
		}
		line("Queue", "%s, at priority %d, for %s", t.Queue, t.Priority, duration.HumanDuration(now.Sub(t.QueuedAt.Time)))
		if !t.Admitted && a.Outlook != finished {
			if t.Position > 0 {
				line("Position", "%d", t.Position)
				line("Expected", "%s", describeStart(t.ExpectedStart, now))
			}
			line("Waiting", "%s: %s", t.Reason, t.Message)
		}
		if t.Cluster != "" {
			line("Cluster", "%s", t.Cluster)
		}
		for _, answer := range t.Answers {
			line("Worker", "%s: %s: %s", answer.Cluster, cmp.Or(answer.Verdict, "Asked"), answer.Message)
		}
		if up := t.ScaleUp; up != nil {
			line("Scale-up", "attempt %d in pool %s: %d nodes asked for, %d joined, %d ready", up.Attempts, cmp.Or(up.Pool, "(any)"), up.Asked, up.Joined, up.Ready)
			for _, failure := range up.Failures {
				line("", "pool %s failed: %s", cmp.Or(failure.Pool, "(any)"), failure.Message)
			}
		}
		if e := t.Evictions; e != nil {
			line("Evictions", "%d, the last for %s", e.Count, strings.TrimSuffix(e.LastReason+" by "+e.By, " by "))
		}
	}
	for _, quota := range a.Quotas {
		line("Quota", "%s", quota)
	}
	if a.NamespaceGPUs > 0 {
		line("Use", "namespace %s has %.6g of the queue's GPUs", a.Job.Namespace, a.NamespaceGPUs)
	}
	if a.Verdict != "" {
		line("Verdict", "%s", a.Verdict)
	}
	if a.Message != "" {
		line("Why", "%s", a.Message)
	}
	for _, set := range a.PodSets {
		line("Where", "%s: %s", set.Name, nodeList(set.Nodes))
	}
	for _, note := range a.Notes {
		line("Note", "%s", note)
	}
	for _, way := range a.Sooner {
		line("Sooner", "%s", way)
	}
	return text.String()
}

func describeStart(expected v1alpha1.ExpectedStart, now time.Time) string {
	var parts []string
	add := func(label string, at *metav1.Time) {
		if at != nil {
			parts = append(parts, label+" in "+duration.HumanDuration(max(0, at.Sub(now))))
		}
	}
	add("likely", expected.Likely)
	add("at the latest", expected.Latest)
	return cmp.Or(strings.Join(parts, ", "), "not known")
}

func nodeList(nodes []v1alpha1.NodeAssignment) string {
	const most = 16
	var parts []string
	for _, node := range nodes[:min(len(nodes), most)] {
		parts = append(parts, fmt.Sprintf("%d on %s", node.Pods, node.Name))
	}
	if len(nodes) > most {
		parts = append(parts, fmt.Sprintf("and %d more nodes (-o json lists all)", len(nodes)-most))
	}
	return strings.Join(parts, ", ")
}
