package engine

import (
	"maps"

	"k8s.io/klog/v2"
)

// refreshedPerClass is how many jobs of a class get fresh messages. The rest keep
// theirs until the reason changes, or a long queue would rewrite itself all day.
const refreshedPerClass = 8

// nameFor names a job in a message on another's Ticket, whose readers may have no rights in its namespace.
func (job *jobState) nameFor(reader *jobState) string {
	if job.namespace == reader.namespace {
		return "job " + job.name()
	}
	return "a job of another namespace in queue " + job.ticket.Queue()
}

// tell puts an outcome's reason on a job's Ticket, and reports whether the message is up to date too.
func (c *cycle) tell(job *jobState, class *classState, o *outcome) (current bool) {
	if o.reason == "" {
		return true
	}
	class.untold.Delete(job)
	job.lacksCapacity = o.action != reject
	t := job.ticket
	// Progress towards nodes is what people watch, and it changes seldom.
	write := c.refreshMessages || !t.Shows(o.reason) || o.scaleUp != nil && o.scaleUp.progress.Starting > 0
	if o.action != evaluated {
		// The evaluation goes with the first real reason, by which a manager knows that it was heard.
		t.RemoveEvaluation()
	} else if before := t.Status().Evaluation; write || before == nil || before.Verdict != o.verdict {
		t.SetEvaluation(o.verdict, o.message())
		write = true
	}
	if write {
		t.SetWaiting(o.reason, o.message())
	}
	return write
}

// tellClass gives the outcome of the round's head to the jobs behind it in its class, or
// only to those that have joined since the last.
func (c *cycle) tellClass(round *round, o *outcome, onlyUntold bool) {
	_, class := round.Head()
	state := &class.State
	if o.reason == "" || onlyUntold && len(state.untold) == 0 {
		return
	}
	var told int
	for job := range round.Behind() {
		if state.reason == o.reason && (onlyUntold || told >= refreshedPerClass) {
			break
		}
		c.tell(job, state, o)
		told++
	}
	for _, job := range inOrder(maps.Keys(state.untold)) {
		// Those ahead of the head were admitted or deferred.
		if round.IsBehind(job) {
			c.tell(job, state, o)
		}
	}
	state.reason = o.reason
}

func logOutcome(logger klog.Logger, r *request, o *outcome) {
	if !logger.V(2).Enabled() {
		return
	}
	var why string
	if o.message != nil {
		why = o.message()
	}
	logDecision(logger, r.job, o.action, o.reason, why)
}

func logEvictions(logger klog.Logger, job *jobState, events []Event) {
	for _, event := range events {
		if event.Evicted {
			logDecision(logger, job, "Evict", event.Reason, event.Message)
		}
	}
}

func logDecision(logger klog.Logger, job *jobState, outcome action, reason, why string) {
	ref := job.ticket.JobRef()
	logger.V(2).Info("Decided", "job", klog.KRef(job.namespace, ref.Name), "kind", ref.Kind, "queue", job.ticket.Queue(),
		"outcome", string(outcome), "reason", reason, "why", why)
}
