package engine

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/admission/internal/ticket"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// attemptPlanner judges a job's attempt to get nodes: how far it has come, and whether it has failed.
type attemptPlanner struct {
	*request
	cycle *cycle
	clock *clock
}

// joinedDuringAttempt reports whether the node came during the job's running attempt.
func (job *jobState) joinedDuringAttempt(node *corev1.Node) bool {
	attempt := job.ticket.Attempt()
	return attempt != nil && joinedSince(node, attempt.Since.Time)
}

func joinedSince(node *corev1.Node, since time.Time) bool {
	return node != nil && !since.IsZero() && !node.CreationTimestamp.Time.Before(since.Truncate(time.Second))
}

// await completes a plan, and returns the outcome of waiting for its nodes. If the
// plan's signal cannot be sent, it says why.
func (p attemptPlanner) await(action action, plan *scaleUpPlan) (o *outcome, remark string) {
	if remark := p.checkSignal(plan); remark != "" {
		return nil, remark
	}
	t := p.job.ticket
	needsNew := countNodes(plan.assignments, placement.New)+plan.unplanned > 0
	var since time.Time
	if p.scaleUpMethod() != v1alpha1.ScaleUpNone {
		// Nodes that are asked for late still get the whole timeout.
		plan.startsAttempt = !t.IsAttempting(plan.source) || needsNew && !t.HasAskedForNodes()
		since = p.clock.now
		if !plan.startsAttempt {
			since = t.Attempt().Since.Time
		}
		p.clock.wakeAt(since.Add(p.timeouts.scaleUp))
	}
	p.countProgress(plan, since)

	o = &outcome{action: action, scaleUp: plan, starves: plan.progress.Starting == 0, verdict: v1alpha1.VerdictCanGrow}
	if needsNew || t.HasAskedForNodes() {
		o.reason = v1alpha1.ReasonScalingUp
		joined := plan.progress.Starting + plan.progress.Ready
		message := describeAttempt(plan.source, plan.progress.New+joined, joined, plan.progress.Ready)
		switch unsent := p.cycle.pools.unsentOf(p.job); {
		case !needsNew:
		case unsent != "" && !plan.startsAttempt:
			o.reason = v1alpha1.ReasonScaleUpFailed
			message = describeUnsent(unsent)
		case plan.shortage != "" || p.answer().Declines && !plan.startsAttempt:
			message += p.quoteAutoscaler(plan.shortage)
		}
		o.message = says(message)
	} else {
		o.reason = v1alpha1.ReasonWaitingForNodes
		o.message = says("the job fits, and waits for " + plural(plan.progress.Starting, "starting node") + " to be ready")
	}
	return o, ""
}

func (p attemptPlanner) checkSignal(plan *scaleUpPlan) (remark string) {
	count, limit := plan.placeholders(), p.cycle.options.MaxPlaceholders
	switch signal := plan.signal; {
	case !p.cycle.growth.shares.allows(tenantOf(p.job), count):
		return fmt.Sprintf("no node is asked for, because the job needs %s and that would pass the cap of %d (--max-placeholders), or its share of that", plural(count, "placeholder"), limit)
	case signal == nil || signal.Request == nil:
		return ""
	case !p.cycle.pools.canRequest:
		return "no node is asked for, because the cluster has no ProvisioningRequest CRD"
	case signal.PodSets() > scaleup.MaxPodSets:
		return fmt.Sprintf("no node is asked for, because a ProvisioningRequest holds at most %d pods with claims and the job lacks room for %d: declare a GPUPool, or use Placeholders",
			scaleup.MaxPodSets, signal.PodSets())
	default:
		return ""
	}
}

func (p attemptPlanner) countProgress(plan *scaleUpPlan, since time.Time) {
	for _, assignment := range plan.assignments {
		switch node := p.cycle.observed.nodes[assignment.Node]; {
		case assignment.Tier == placement.Starting:
			p.clock.wakeAt(arrivesBy(node, p.timeouts.scaleUp))
		case assignment.Tier == placement.Usable && joinedSince(node, since):
			plan.onJoined = append(plan.onJoined, assignment)
		case assignment.Tier == placement.Usable:
			plan.onOlder = append(plan.onOlder, assignment)
		}
	}
	progress := &plan.progress
	progress.New = countNodes(plan.assignments, placement.New) + plan.unplanned
	progress.Starting = countNodes(plan.assignments, placement.Starting)
	progress.Ready = countNodes(plan.onJoined, placement.Usable)
	if plan.unplanned > 0 {
		more := max(0, min(progress.New, p.countStartingSince(since))-progress.Starting)
		progress.New -= more
		progress.Starting += more
	}
}

// countStartingSince counts the nodes that may have come for the job, and do not show their devices yet.
func (p attemptPlanner) countStartingSince(since time.Time) (count int) {
	for _, node := range p.cycle.pools.starting {
		if joinedSince(node, since) && isArriving(node, p.timeouts.scaleUp, p.clock.now) && p.cycle.growth.assumed[node.Name] == nil &&
			slices.ContainsFunc(p.podSets, func(set placement.PodSet) bool { return scaleup.Suits(set.Pod.Object(), node) }) {
			count++
		}
	}
	return count
}

func describeAttempt(source ticket.Source, asked, joined, ready int) string {
	what := "up to " + plural(asked, "node")
	if source.Pool != "" {
		what = plural(asked, "node") + " of pool " + source.Pool
	}
	if source.Domain != "" {
		what += " in " + source.Domain
	}
	return fmt.Sprintf("asked for %s: %d joined, %d ready", what, joined, ready)
}

func describeUnsent(cause string) string {
	return fmt.Sprintf("no node can be asked for, because the API server refuses gpugate's placeholders: %.500s; "+
		"see the chart's values under admission.placeholders", cause)
}

// quoteAutoscaler ends a message with the autoscaler's last word and its status, of which either may be missing.
func (p attemptPlanner) quoteAutoscaler(shortage string) (text string) {
	if said := p.answer(); said.Message != "" && (said.Declines || shortage == "") {
		text = fmt.Sprintf("; the autoscaler said: %.500s", said.Quote(p.cycle.pools.get(p.job.ticket.Attempt().Pool)))
	}
	if shortage != "" {
		text += fmt.Sprintf("; by the autoscaler's status, %.500s", shortage)
	}
	return text
}

// answer returns the autoscaler's last word on the attempt.
func (p attemptPlanner) answer() (answer scaleup.Answer) {
	for _, key := range signalsOf(p.job) {
		if said, ok := p.cycle.pools.answers[key]; ok {
			answer = said
		}
	}
	return answer
}

// failIfOver returns nil unless the autoscaler has given up, or the time has run out.
func (p attemptPlanner) failIfOver() *outcome {
	switch attempt := p.job.ticket.Attempt(); {
	case attempt == nil:
		return nil
	case p.answer().Final:
		return p.fail("", "")
	case !p.clock.now.Before(attempt.Since.Add(p.timeouts.scaleUp)):
		return p.fail(" after "+p.timeouts.scaleUp.String(), "")
	default:
		return nil
	}
}

func (p attemptPlanner) fail(when, shortage string) *outcome {
	if unsent := p.cycle.pools.unsentOf(p.job); unsent != "" {
		return &outcome{action: failScaleUp, message: says(describeUnsent(unsent))}
	}
	attempt := p.job.ticket.Attempt()
	message := describeAttempt(ticket.Source{Pool: attempt.Pool, Domain: attempt.Domain}, int(attempt.Asked), int(attempt.Joined), int(attempt.Ready))
	return &outcome{action: failScaleUp, message: says(message + when + p.quoteAutoscaler(shortage))}
}

// refusalPatience is the longest that a refused job waits for machines to join that it did get.
const refusalPatience = 30 * time.Second

// isRefused reports whether the autoscaler cannot add the nodes that the job still
// lacks, or has for some time declined to.
func (p attemptPlanner) isRefused(plan *scaleUpPlan) bool {
	if !p.job.ticket.IsAttempting(plan.source) || countNodes(plan.assignments, placement.New)+plan.unplanned == 0 {
		return false
	}
	since, patience := p.answer().RefusedSince, min(refusalPatience, p.cycle.options.ScaleUpBackoff)
	return plan.shortage != "" || !since.IsZero() && p.clock.hasPassed(latest(since, p.job.ticket.Attempt().Since.Time).Add(patience))
}

// misshapenNode returns a node that came for this attempt and could not run any of
// the job's pods even if it were empty. Buying on would fill the pool with those.
func (p attemptPlanner) misshapenNode(at option, plan *scaleUpPlan) string {
	if len(plan.added) == 0 || !p.job.ticket.IsAttempting(plan.source) {
		return ""
	}
	pool, used := at.scope.pool, nodesOf(plan.assignments)
	for _, member := range pool.Members {
		node := member.Node
		if member.State == nodestate.Usable && !scaleup.IsFenced(node) && !node.Spec.Unschedulable && p.job.joinedDuringAttempt(node) && p.cycle.growth.assumed[node.Name] == nil &&
			scaleup.IsIn(node, at.domain) && !used.Has(node.Name) && !p.runsAnyPod(pool.Emptied(member)) {
			return node.Name
		}
	}
	return ""
}

func (p attemptPlanner) runsAnyPod(empty placement.Assumed) bool {
	view := p.cycle.observed.cluster.View().Without(func(types.UID) bool { return true })
	view.Assume(empty)
	onlyThere := func(node *corev1.Node, _ placement.Tier, _ *placement.Pod) string {
		if node.Name != empty.Node.Name {
			return "are not in question"
		}
		return ""
	}
	return slices.ContainsFunc(p.podSets, func(set placement.PodSet) bool {
		one := placement.PodSet{Name: set.Name, Pod: set.Pod, Count: 1, Min: 1}
		return (p.wantsAccelerator(set.Pod) || !p.wantsAnyAccelerator()) &&
			view.Place(p.cycle.ctx, placement.Request{PodSets: []placement.PodSet{one}, UpTo: placement.Starting, Eligible: onlyThere}).Fits
	})
}
