package engine

import (
	"fmt"
	"strings"
	"time"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// action names an outcome.
type action string

const (
	// admit gives the job its assignments.
	admit action = "Admit"
	// awaitExits keeps for the job what pods that are leaving will free, or devices that are expected back.
	awaitExits action = "AwaitExits"
	// scaleUp waits for a pool's starting nodes, and asks for new ones.
	scaleUp action = "ScaleUp"
	// preempt evicts jobs, and keeps their capacity for this one.
	preempt action = "Preempt"
	// askAutoscaler mirrors the job in placeholders, and lets the autoscaler choose the nodes.
	askAutoscaler action = "AskAutoscaler"
	// deferred changes nothing yet, as when the job awaits a dry run.
	deferred action = "Defer"
	// noFit leaves the job waiting for nodes or quota.
	noFit action = "NoFit"

	// reject is for a job that cannot be judged, and block for one that may not pass another.
	reject action = "Reject"
	block  action = "Block"
	// failScaleUp ends the job's attempt to get nodes, after which it is planned again.
	failScaleUp action = "FailScaleUp"
	// evaluated only reports what would be done.
	evaluated action = "Evaluate"
	// askWorkers waits for the workers' answers, and chooseWorker offers the job to one.
	askWorkers   action = "AskWorkers"
	chooseWorker action = "ChooseWorker"
)

// outcome is what plan found for one job, and all that commit needs to carry it out.
type outcome struct {
	action action
	// reason and message are for the Ticket. With no reason it stays as it is.
	reason  string
	message func() string
	// forClass is true when the outcome also holds for the like jobs behind this one.
	forClass bool
	// retryAt is when time alone may change the outcome, or zero.
	retryAt time.Time
	// repeats is true if planning again would give the same outcome, and commit nothing new, until
	// an event helps. mindsHost is true if one that frees no device could.
	repeats, mindsHost bool
	// steps is the effort that the plan took.
	steps int

	// assignments are where the pods go or, with holds, what is kept from the jobs behind.
	assignments []placement.Assignment
	holds       bool
	victims     []*jobState
	// surplus has the victims that go on, and the pods that each gives up.
	surplus map[*jobState][]*trackedPod
	// preempting is true while the job waits for evicted pods to leave.
	preempting bool
	scaleUp    *scaleUpPlan
	// misfit is why the job does not fit as things are.
	misfit *fitError
	// starves is true when nodes or quota would help, and none are on their way.
	starves     bool
	reservation *reservation
	drained     *drainedFit
	// refusedPlaceholders counts those that the job wanted, and that the cap did not allow.
	refusedPlaceholders int
	// needsDryRun is true when only a fresh dry run stands in the way.
	needsDryRun bool
	// verdict is what the outcome is worth to a manager cluster.
	verdict v1alpha1.Verdict
	// explanation is set if the job has asked for one.
	explanation *v1alpha1.Explanation

	forecast *kueueForecast
	workers  *workerPlan
}

// summary drops all that refers to the cycle.
func (o *outcome) summary(message string) *outcome {
	return &outcome{action: o.action, reason: o.reason, message: says(message), forClass: o.forClass, retryAt: o.retryAt, mindsHost: o.mindsHost}
}

// says returns a message that is known already.
func says(text string) func() string { return func() string { return text } }

// refuse returns an outcome that needs no look at any node.
func refuse(action action, reason, message string) *outcome {
	return &outcome{action: action, reason: reason, message: says(message), forClass: true}
}

func rejectAsInvalid(message string) *outcome { return refuse(reject, v1alpha1.ReasonInvalid, message) }

// fitError is why a job does not fit.
type fitError struct {
	reason string
	// message is worked out only if someone is told.
	message func() string
	// invalid is true when the job cannot be judged, and timedOut when the search gave up.
	invalid, timedOut bool
	// overQuota is true when quota is among what is lacking, and beyondQuota when it is on any node.
	overQuota, beyondQuota bool

	// remarks say why no node is asked for.
	remarks []func() string
	// poolRefused is true when a pool could hold the job's pods, but may not grow for them.
	poolRefused bool
	// backingOff is true when the message is that of the job's own failed scale-up.
	backingOff bool
	// onPresentNodes is the error before new nodes were tried, if they were.
	onPresentNodes *fitError
}

// becomeOverQuota records that quota is what new nodes would lack.
func (e *fitError) becomeOverQuota(cause *fitError) {
	e.reason = cause.reason
	e.message = cause.message
	e.overQuota = true
	e.backingOff = false
}

// isFinal reports whether more capacity would be of no use.
func (e *fitError) isFinal() bool { return e.invalid || e.timedOut }

func (e *fitError) remark(format string, args ...any) {
	e.remarks = append(e.remarks, func() string { return fmt.Sprintf(format, args...) })
}

func (e *fitError) describeRemarks() []string {
	texts := make([]string, len(e.remarks))
	for i, remark := range e.remarks {
		texts[i] = remark()
	}
	return texts
}

func (e *fitError) text() string {
	return strings.Join(append([]string{e.message()}, e.describeRemarks()...), "; ")
}

// outcome leaves the job waiting for this reason.
func (e *fitError) outcome() *outcome {
	o := &outcome{action: noFit, reason: e.reason, message: e.text, forClass: !e.backingOff, misfit: e, starves: !e.isFinal()}
	if e.invalid {
		o.action = reject
	}
	return o
}

func describeAssignments(assignments []placement.Assignment) string {
	nodes := nodesOf(assignments)
	if len(nodes) == 1 {
		return fmt.Sprintf("%s on node %s", plural(len(assignments), "pod"), assignments[0].Node)
	}
	return fmt.Sprintf("%s on %s", plural(len(assignments), "pod"), plural(len(nodes), "node"))
}

func plural(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}
