package engine

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/nodestate"
)

// answerTo returns the autoscaler's last word on the job's attempt.
func (c *cycle) answerTo(d *demand) (answer scaleup.Answer) {
	for _, key := range signalsOf(d.entry) {
		if said, ok := c.scale.answers[key]; ok {
			answer = said
		}
	}
	return answer
}

func (c *cycle) endAttemptIfFailed(d *demand) {
	switch attempt := d.attempt(); {
	case attempt == nil:
	case c.answerTo(d).Final:
		c.failAttempt(d, c.describeFailure(d, ""))
	case !c.now.Before(attempt.Since.Add(d.scaleUp)):
		c.failAttempt(d, c.describeFailure(d, " after "+d.scaleUp.String()))
	}
}

func (c *cycle) describeFailure(d *demand, when string) string {
	attempt := d.attempt()
	message := describeAttempt(source{attempt.Pool, attempt.Domain}, int(attempt.Asked), int(attempt.Joined), int(attempt.Ready)) + when
	if said := c.answerTo(d).Message; said != "" {
		message += fmt.Sprintf("; the autoscaler said: %.500s", said)
	}
	return message
}

// isRefused reports whether the autoscaler has for some time declined to add the
// nodes that the job still lacks. The wait lets machines join that it did get.
func (c *cycle) isRefused(d *demand, p *purchase) bool {
	since := c.answerTo(d).RefusedSince
	if since.IsZero() || !d.isAttempting(p.source()) || countNodes(p.slots, placement.New) == 0 {
		return false
	}
	deadline := slices.MaxFunc([]time.Time{since, d.attempt().Since.Time}, time.Time.Compare).Add(c.options.ScaleUpBackoff)
	if c.now.Before(deadline) {
		c.cycleAgainAt(deadline)
		return false
	}
	return true
}

// canBuyElsewhere reports whether giving up a purchase early would gain anything.
// A source that has failed the job before is no better bet than this one.
func (c *cycle) canBuyElsewhere(d *demand, scopes []scope, p *purchase) bool {
	unheard := &miss{}
	return slices.ContainsFunc(c.optionsOf(d, scopes, unheard), func(o option) bool {
		return o.source() != p.source() && o.failure == nil && c.planPurchase(d, o, true, unheard) != nil
	})
}

func (c *cycle) failAttempt(d *demand, message string) {
	attempt := d.attempt()
	delete(c.scale.answers, scaleup.JobKey(d.uid))
	from := source{attempt.Pool, attempt.Domain}
	wait := backoff(c.options.ScaleUpBackoff, maxBackoff, int(attempt.Attempts))
	failure := v1alpha1.ScaleUpFailure{Pool: from.pool, Domain: from.domain, Message: message, NotBefore: metav1.NewTime(c.now.Add(wait))}
	if earlier := d.failureAt(from); earlier != nil {
		*earlier = failure
	} else {
		attempt.Failures = append(attempt.Failures, failure)
	}
	c.scale.rememberFailures(attempt)
	c.announce(d.entry, Event{Reason: v1alpha1.ReasonScaleUpFailed, Message: message, Pool: from.pool})
	c.stopScaling(d.entry)
}

// noteFailure makes a failure that the job is backing off from its verdict.
func (c *cycle) noteFailure(failure *v1alpha1.ScaleUpFailure, m *miss) {
	c.cycleAgainAt(failure.NotBefore.Time)
	message := fmt.Sprintf("%s; trying again at %s", failure.Message, failure.NotBefore.UTC().Format(time.RFC3339))
	if m.reason == v1alpha1.ReasonScaleUpFailed {
		m.remarks = append(m.remarks, message)
		return
	}
	m.reason, m.message, m.forClass = v1alpha1.ReasonScaleUpFailed, says(message), false
}

// misshapenNode returns a node that came for this attempt and could not run any of
// the job's pods even if it were empty. Buying on would fill the pool with those.
func (c *cycle) misshapenNode(d *demand, p *purchase) string {
	if len(p.added) == 0 || !d.isAttempting(p.source()) {
		return ""
	}
	pool := p.scope.pool
	for _, member := range pool.Members {
		name := member.Node.Name
		if member.State != nodestate.Usable || !d.cameFor(member.Node) || c.assumed[name] != nil || !scaleup.IsIn(member.Node, p.domain) ||
			slices.ContainsFunc(p.slots, func(slot placement.Assignment) bool { return slot.Node == name }) {
			continue
		}
		view := c.cluster.View().Without(func(types.UID) bool { return true })
		view.Assume(pool.Emptied(member))
		runs := func(set placement.PodSet) bool {
			set.Count, set.Min = 1, 1
			return (d.wantsAccelerator(set.Pod) || !d.wantsAnyAccelerator()) && view.Place(c.ctx, placement.Request{
				PodSets: []placement.PodSet{set},
				UpTo:    placement.Starting,
				Eligible: func(node *corev1.Node, _ placement.Tier, _ *placement.Pod) string {
					if node.Name != name {
						return "are not in question"
					}
					return ""
				},
			}).Fits
		}
		if !slices.ContainsFunc(d.podSets, runs) {
			return name
		}
	}
	return ""
}
