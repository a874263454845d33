package engine

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/klog/v2"
)

const (
	// refreshedPerClass is how many jobs behind the first of a class get its message. The rest get
	// one with no figures, or a long queue would rewrite itself all day.
	refreshedPerClass = 8
	// refreshesPerRecheck is how many times the interval between messages a class may sleep while
	// the cluster fills. That cannot help it, but it outdates its message.
	refreshesPerRecheck = 10
)

var figure = regexp.MustCompile(`\b\d+\b`)

// brief is the message for the jobs far back in a class.
func (o *outcome) brief() string {
	// A refusal does not change with the load, and each job needs its words.
	if o.action == reject {
		return o.message()
	}
	clauses := []string{"it waits behind like jobs of this namespace, whose Tickets have the details"}
	if o.misfit != nil {
		clauses = append(clauses, slices.DeleteFunc(o.misfit.describeRemarks(), figure.MatchString)...)
	}
	return strings.Join(clauses, "; ")
}

// beginMessages notes that the cycle brings messages up to date.
func (c *cycle) beginMessages() {
	c.trigger.messagesAt = c.now.Add(c.messageInterval(min(c.classes, refreshedPerCycle)))
	if c.trigger.outdated && !c.now.Before(c.trigger.recheckAt) {
		c.recheckMessages = true
		c.trigger.outdated = false
		c.trigger.recheckAt = c.now.Add(refreshesPerRecheck * c.messageInterval(c.classes))
	}
}

// scheduleRecheck asks for a cycle if the cluster has changed since every class was last described.
func (s *state) scheduleRecheck() {
	if s.pending.Len() > 0 && s.trigger.outdated {
		s.trigger.wakeAt(latest(s.trigger.recheckAt, s.trigger.messagesAt))
	}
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
		t.SetExplanation(o.explanation)
		write = true
	}
	if write {
		t.SetWaiting(o.reason, joinClauses(o.message(), c.remarkOn(job)))
	}
	if write && !o.forClass {
		// The job may be far back, where tellClass must then replace this message.
		class.brief = ""
	}
	return write
}

// remarkOn is the part of a message that does not hold for the job's whole class.
func (s *state) remarkOn(job *jobState) string {
	return IgnoredPriority(job.object, s.observed.queues[job.ticket.Queue()])
}

// sharedMessage returns what a job's Ticket says that holds for its whole class.
func (s *state) sharedMessage(job *jobState) string {
	return strings.TrimSuffix(job.ticket.WaitMessage(), joinClauses("", s.remarkOn(job)))
}

// tellClass gives the outcome of the round's head to the jobs behind it in its class, or
// only to those that have joined since the last. It reports whether their messages are up to date.
func (c *cycle) tellClass(round *round, o *outcome, onlyUntold bool) (current bool) {
	head, class := round.Head()
	state := &class.State
	if o.reason == "" || onlyUntold && len(state.untold) == 0 {
		return true
	}
	isNews := state.reason != o.reason
	if isNews {
		state.brief = ""
	}
	front := []*jobState{head}
	current = true
	for job := range round.Behind() {
		if len(front) > refreshedPerClass {
			if state.brief == "" || c.refreshMessages && !onlyUntold {
				brief := o.brief()
				isNews = isNews || brief != state.brief
				state.brief = brief
			}
			break
		}
		front = append(front, job)
		if isNews || !onlyUntold || state.untold.Has(job) {
			current = c.tell(job, state, o) && current
		}
	}

	// Those that were in front may have been overtaken.
	rest := slices.Values(append(inOrder(maps.Keys(state.untold)), state.front...))
	if isNews {
		rest = round.Behind()
	}
	for job := range rest {
		// Those ahead of the head were admitted or deferred.
		if _, in := c.pending.Get(job); in == class && round.IsBehind(job) && !slices.Contains(front, job) {
			c.tellBriefly(job, state, o)
		}
	}
	state.reason = o.reason
	state.front = front
	return current
}

func (c *cycle) tellBriefly(job *jobState, class *classState, o *outcome) {
	class.untold.Delete(job)
	job.lacksCapacity = o.action != reject
	job.ticket.RemoveEvaluation()
	job.ticket.SetWaiting(o.reason, joinClauses(class.brief, c.remarkOn(job)))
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
