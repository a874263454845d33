package engine

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// retryAfterTimeout is when a job that the allocator ran out of time on is tried again.
const retryAfterTimeout = 5 * time.Second

// verdict is why a job goes on waiting. It has no reason if the job was admitted,
// or waits only for a dry run.
type verdict struct {
	reason string
	// message is worked out only if someone is told.
	message func() string
	// forClass is true when the verdict also holds for like jobs behind this one.
	forClass bool
	// lacksRoom is true when nodes or quota would help, and none are on their way.
	lacksRoom bool
	// overQuota is true when quota is among what is lacking.
	overQuota bool
	// scaling is true when nodes are asked for, and arriving when some have joined.
	scaling, arriving bool
	// preempting is true when the job waits for evicted pods to leave.
	preempting bool
}

func (v *verdict) text() string {
	text := v.message()
	v.message = says(text)
	return text
}

func says(text string) func() string { return func() string { return text } }

func refusal(reason, message string) verdict {
	return verdict{reason: reason, message: says(message), forClass: true}
}

// decide admits the job if it can, and otherwise does the cheapest thing that will
// make room: wait for pods that are leaving, grow a pool, preempt, or ask the
// autoscaler for whatever it can find.
func (c *cycle) decide(d *demand, t *turn) verdict {
	if v, refused := c.precheck(d, t); refused {
		return v
	}
	if w := c.workloadOf(d.entry); w != nil {
		return c.decideWorkload(d, w)
	}
	scopes := c.scopesOf(d)
	now := search{room: c.roomFor(d)}
	miss := c.tryNow(d, now, scopes)
	switch {
	case miss == nil:
		return verdict{}
	case !d.isAnswered():
		// What the template says may be wrong, so neither tell nor spend anything.
		return verdict{forClass: true, lacksRoom: miss.lacksRoom, overQuota: miss.overQuota}
	case miss.reason == v1alpha1.ReasonInvalid || miss.timedOut:
		return miss.verdict
	}

	if v, waits := c.awaitLeavers(d, now, scopes, miss); waits {
		return v
	}
	if !miss.beyondQuota {
		if v, grows := c.growPool(d, scopes, miss); grows {
			return v
		}
		// With no pools listed, spanning them is better than waiting for ever.
		if len(scopes) > 1 && len(d.queue.Spec.Pools) == 0 && c.tryNow(d, now, []scope{{}}) == nil {
			return verdict{}
		}
	}
	if v, evicted := c.preempt(d, now, scopes, miss); evicted {
		return v
	}
	if v, asks := c.askAutoscaler(d, scopes, miss); asks {
		return v
	}
	return miss.with(c.describeKeepers()...)
}

// precheck refuses what needs no look at any node.
func (c *cycle) precheck(d *demand, t *turn) (verdict, bool) {
	for i, s := range d.shapes {
		c.verify(s, d.namespace, d.podSet(d.podSets[i].Name))
		// A running job's own pods may use up the ResourceQuota that a dry run is held to.
		if s.refusal != "" && !d.isAdmitted() {
			if !s.asking {
				c.cycleAgainAt(s.validUntil)
			}
			return refusal(v1alpha1.ReasonInvalid, "the API server refuses the job's pod: "+s.refusal), true
		}
	}
	switch {
	case d.invalid != nil && !d.isAnswered():
		return verdict{forClass: true}, true
	case d.invalid != nil:
		return refusal(v1alpha1.ReasonInvalid, d.invalid.Error()), true
	case d.isRecovering():
		return verdict{}, false
	case t.blocked != "":
		return refusal(v1alpha1.ReasonBlocked, t.blocked), true
	case t.paused:
		c.keepSignalsOf(d)
		return verdict{forClass: true}, true
	}
	// A job that room is being made for keeps its claim, and waits its turn in tryNow.
	if other := c.unscheduledIn(d); other != nil && !d.isClaimant() {
		return refusal(v1alpha1.ReasonBlocked, fmt.Sprintf("the pods of job %s are not all bound yet, and the queue sets waitForPodsScheduled", other.name())), true
	}
	return verdict{}, false
}

func (d *demand) isAnswered() bool {
	return !slices.ContainsFunc(d.shapes, func(s *shape) bool { return !s.answered })
}

// unscheduledIn returns a job that the queue waits for under waitForPodsScheduled.
func (c *cycle) unscheduledIn(d *demand) *entry {
	for _, queue := range d.queue.Path {
		if !queue.Spec.WaitForPodsScheduled {
			continue
		}
		for _, other := range inOrder(c.unsettled) {
			if other != d.entry && other.isAdmitted() && !other.hasScheduled() && slices.Contains(other.charge.Path, queue) {
				return other
			}
		}
	}
	return nil
}

// miss is why a job cannot be admitted now.
type miss struct {
	verdict
	// beyondQuota is true when the quota has no room on any node.
	beyondQuota bool
	timedOut    bool
	// remarks say why no node is asked for.
	remarks []string
	// poolRefused is true when a pool could hold the job's pods, but may not grow for them.
	poolRefused bool
}

func (m *miss) with(remarks ...string) verdict {
	v := m.verdict
	if remarks = slices.Concat(m.remarks, remarks); len(remarks) > 0 {
		v.message = func() string { return m.text() + "; " + strings.Join(remarks, "; ") }
	}
	return v
}

// tryNow admits the job, or says why not.
func (c *cycle) tryNow(d *demand, s search, scopes []scope) *miss {
	slots, m := c.fit(d, s, scopes)
	if m != nil {
		return m
	}
	// Admission needs a recent dry run. Meanwhile nobody behind gets the room.
	var stale bool
	for _, shape := range d.shapes {
		if !c.now.Before(shape.validUntil) {
			shape.awaited, stale = true, true
		}
	}
	if stale || !d.isRecovering() && c.unscheduledIn(d) != nil {
		c.keepFor(d, slots)
		c.keepSignalsOf(d)
		return nil
	}
	c.admit(d.entry, d.queue, slots)
	return nil
}

func (c *cycle) fit(d *demand, s search, scopes []scope) ([]placement.Assignment, *miss) {
	if len(d.podSets) == 0 {
		return nil, nil
	}
	if d.isDispatched() {
		return nil, c.fitQuota(d, s)
	}
	if exceeded := s.ledger.Exceeded(d.least()); len(exceeded) > 0 {
		return nil, &miss{verdict: c.overQuota(d, exceeded[0], s.ledger), beyondQuota: true}
	}
	result := c.place(c.ctx, d, s, scopes)
	switch {
	case result.Fits:
		return result.Assignments, nil
	case result.Invalid != nil:
		return nil, &miss{verdict: refusal(v1alpha1.ReasonInvalid, result.Invalid.Error())}
	case result.OverLimit != "" && !result.TimedOut:
		return nil, &miss{verdict: c.overQuota(d, d.queue.ByLimit(result.OverLimit), s.ledger)}
	}
	m := &miss{verdict: verdict{reason: v1alpha1.ReasonNoFit, message: result.Message, forClass: true, lacksRoom: !result.TimedOut}, timedOut: result.TimedOut}
	if result.TimedOut {
		c.cycleAgainAt(c.now.Add(retryAfterTimeout))
	}
	return nil, m
}

func (c *cycle) overQuota(d *demand, q *quota.Quota, ledger *quota.Ledger) verdict {
	used, booked := c.ledger.Used(q), ledger.Used(q)
	needed := ledger.Cost(q, d.likely(minimum))
	message := func() string {
		text := fmt.Sprintf("quota %s of queue %s has no room: %s of %s are in use", q.Name, q.Queue.Name, q.Format(used), q.Format(q.Max))
		if booked > used {
			text += fmt.Sprintf(", and %s are for jobs ahead that wait for nodes", q.Format(booked-used))
		}
		if needed > q.Max {
			return text + fmt.Sprintf("; the job needs %s, which is more than the whole quota", q.Format(needed))
		}
		// A claim for all of a node's devices, say, costs more than can be told beforehand.
		if needed > q.Max-booked {
			return text + "; the job needs " + q.Format(needed)
		}
		return text + "; the job's claims would take more than the rest"
	}
	return verdict{reason: v1alpha1.ReasonQuotaExceeded, message: message, forClass: true, lacksRoom: true, overQuota: true}
}

func (c *cycle) chargeForSlots(d *demand, slots []placement.Assignment) *quota.Charge {
	if d.isDispatched() {
		return d.whole()
	}
	charge := d.emptyCharge()
	for _, slot := range slots {
		charge.Items = append(charge.Items, quota.Item{Pods: 1, Usage: slot.Usage, NodeLabels: c.labelsOfPlanned(slot.Node)})
	}
	return charge
}

// keepFor keeps nodes and quota from the jobs behind, without taking either.
func (c *cycle) keepFor(d *demand, slots []placement.Assignment) {
	charge := c.chargeForSlots(d, slots)
	for _, r := range []room{c.present, c.future} {
		r.view.Hold(d.uid, slots)
		r.ledger.Add(charge)
	}
}

// without returns the room as it will be once the given jobs have left.
func (r room) without(gone []*entry) room {
	uids := make(map[types.UID]bool, len(gone))
	ledger := r.ledger.Fork()
	for _, en := range gone {
		uids[en.uid] = true
		ledger.Remove(en.charge)
	}
	return room{r.view.Without(func(owner types.UID) bool { return uids[owner] }), ledger}
}
