package decide

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// judgeStarting judges a node that has the rule's startup taint.
func (p *pass) judgeStarting(v *verdict, taint *corev1.Taint) {
	r, n := v.rule, v.node
	if v.history.startingSince.IsZero() {
		*v.history = history{hasRun: v.history.hasRun, startingSince: p.Now}
	}
	if r.Spec.RequireDevices && !v.passedThrough {
		if problem := p.advertisingProblem(n.Node); problem != "" {
			v.met = false
			v.unmet = append(v.unmet, problem)
		}
	}

	// A node gets its full time from whatever happened last, so that a new rule,
	// or a taint put back by hand, does not find it overdue at once.
	since := latest(n.CreationTimestamp.Time, r.CreationTimestamp.Time)
	if taint.TimeAdded != nil {
		since = latest(since, taint.TimeAdded.Time)
	}
	if v.history.hasRun {
		since = latest(since, v.history.startingSince)
	}
	timeout := r.Spec.StartupTimeout.Duration
	if v.met || timeout == 0 || !p.reached(since.Add(timeout)) {
		r.status.Starting++
		return
	}
	r.status.Stuck++
	p.handleStuck(v)
}

func (p *pass) handleStuck(v *verdict) {
	r, n := v.rule, v.node
	timeout := r.Spec.StartupTimeout.Duration
	stuck := v.event(StartupTimeout, "not ready after %s: %s", timeout, joined(v.unmet))
	// A node that has run may have jobs on it, and health never evicts.
	deletes := r.Spec.OnStartupTimeout == v1alpha1.StartupTimeoutDeleteNode && r.mayTaint(n) && !v.history.hasRun

	if r.Spec.DryRun {
		if r.mayTaint(n) {
			r.would.WouldTaint++
		}
		if deletes {
			r.would.WouldDelete++
		}
		return
	}
	if !r.mayTaint(n) || !n.taint(r, stuck) {
		p.plan.Warnings = append(p.plan.Warnings, stuck)
	}
	// A deletion cannot be undone, so it rests on what this process has seen for
	// itself. An old node may have been given its taint only a moment ago.
	if deletes && p.reached(v.history.startingSince.Add(timeout)) {
		p.doomed = append(p.doomed, v)
	}
}

// lift takes off each startup taint that all of a node's rules agree to lift.
func (p *pass) lift(starting []*verdict) {
	for _, v := range starting {
		agreed := v.met
		for _, other := range starting {
			if other != v && v.rule.sharesStartupTaint(other.rule) {
				agreed = agreed && other.met
			}
		}
		switch {
		case !agreed:
		case v.rule.Spec.DryRun:
			v.rule.would.WouldLift++
		default:
			event := v.event(StartupTaintLifted, "the node is ready; lifted %s", v.rule.Spec.Taint.Key)
			if !v.history.hasRun {
				event.Startup = max(p.Now.Sub(v.node.CreationTimestamp.Time), 0)
			}
			v.node.lift(v.rule, event)
		}
	}
}

// chooseDeletion picks the oldest stuck node that has nothing else to be written.
func (p *pass) chooseDeletion() {
	doomed := slices.DeleteFunc(p.doomed, func(v *verdict) bool { return len(v.node.events) > 0 })
	if len(doomed) == 0 || !p.reached(p.NextDeletion) {
		return
	}
	v := slices.MinFunc(doomed, func(a, b *verdict) int {
		return cmp.Or(a.node.CreationTimestamp.Compare(b.node.CreationTimestamp.Time), strings.Compare(a.node.Name, b.node.Name))
	})
	p.plan.Deletion = new(v.event(StuckNodeDeleted, "deleted the node, which never became ready: %s", joined(v.unmet)))
}
