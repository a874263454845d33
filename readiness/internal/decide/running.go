package decide

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/gpureport"
)

// judgeRunning judges a node that does not have the rule's startup taint.
func (p *pass) judgeRunning(v *verdict) {
	r, n := v.rule, v.node
	p.checkEffect(v)

	_, ours := n.owners[r.Name]
	tainted := ours || n.find(r.Spec.UnhealthyTaint) != nil
	fenced := len(n.fenced[r.Name]) > 0
	v.count(tainted, fenced)

	enforced := r.Spec.EnforcementMode == v1alpha1.EnforcementContinuous && r.mayTaint(n)
	if enforced && v.failed && r.Spec.OnGPUFailure == v1alpha1.GPUFailureTaintDevice {
		v.confinedTo = p.confine(v)
	}
	// Under another rule's pause, a node that meets this rule is paused all the same.
	paused := (v.onlyProbe || v.met) && gpureport.IsPaused(n.Node)
	v.history.hasRun = true
	v.history.startingSince = time.Time{}
	v.history.taintedForPause = paused || v.history.taintedForPause && tainted
	v.history.taint.observe(p.Now, ours, v.met || p.isFenced(v))
	p.observeFences(v)

	// A node that fails after its pause has to win its place like any other.
	counted := !paused && (fenced || tainted && !v.history.taintedForPause)
	candidate := v.failed && !counted && !paused
	switch {
	case counted:
		r.counted++
	case candidate || !v.history.taintedForPause:
		r.uncounted = append(r.uncounted, n)
	}
	switch {
	case !enforced:
	case candidate:
		r.candidates = append(r.candidates, v)
	case paused && !tainted && !fenced && r.limit(1) == 0:
		// A limit of zero means that no running node is ever tainted.
	case !r.Spec.DryRun:
		p.enforce(v)
	case v.failed && !tainted:
		v.countDryRun()
	}
}

func (v *verdict) count(tainted, fenced bool) {
	status := &v.rule.status
	if fenced {
		status.Fenced++
	}
	switch {
	case tainted:
		status.Unhealthy++
	case v.met:
		status.Ready++
	case v.failed:
		status.Failing++
	default:
		status.Unreported++
	}
}

func (v *verdict) countDryRun() {
	if v.confinedTo != nil {
		v.rule.would.WouldFence++
	} else {
		v.rule.would.WouldTaint++
	}
}

// enforce asks for the taint and the fences that a running node should have.
func (p *pass) enforce(v *verdict) {
	r, n := v.rule, v.node
	if !v.met && !v.failed {
		return
	}
	p.fence(v)
	_, ours := n.owners[r.Name]
	switch {
	case v.failed && v.confinedTo == nil:
		n.taint(r, v.event(UnhealthyTaintAdded, "%s", joined(v.unmet)))
	case !ours:
	case !p.hasRecovered(r, v.history.taint):
		n.keepTaintOf(r)
	case v.met:
		n.recovered = append(n.recovered, r.Name)
	}
}

// checkEffect warns of a taint that has the rule's key but another effect. No
// rule would lift it, and the node would wait for ever with no word why.
func (p *pass) checkEffect(v *verdict) {
	want := v.rule.Spec.Taint
	for _, taint := range v.node.Spec.Taints {
		if taint.Key == want.Key && !p.anyRuleLifts(v.node.Node, &taint) {
			p.warn(v, TaintEffectMismatch, "the node's taint %s has the effect %s, and the rule lifts only %s",
				taint.Key, taint.Effect, want.Effect)
			return
		}
	}
}

func (p *pass) anyRuleLifts(n *corev1.Node, taint *corev1.Taint) bool {
	return slices.ContainsFunc(p.rules, func(r *rule) bool { return r.Spec.Taint.MatchTaint(taint) && r.selects(n) })
}

// limit is maxUnhealthy for that many running nodes.
func (r *rule) limit(running int32) int {
	// The CRD refuses what would not parse; the limit would then be zero.
	limit, _ := intstr.GetScaledValueFromIntOrPercent(r.Spec.MaxUnhealthy, int(running), true)
	return limit
}

// taintWithinLimit acts on as many of the rule's failing nodes as maxUnhealthy
// allows. Nodes that report a fault go before nodes that have only gone quiet.
func (p *pass) taintWithinLimit(r *rule) {
	room := r.limit(r.status.Nodes-r.status.Starting-r.status.Stuck) - r.counted - r.taintedByEarlierRules()

	rank := func(v *verdict) int {
		if v.confirmed {
			return 0
		}
		return 1
	}
	slices.SortFunc(r.candidates, func(a, b *verdict) int {
		return cmp.Or(rank(a)-rank(b), strings.Compare(a.node.Name, b.node.Name))
	})
	for _, v := range r.candidates {
		switch {
		case v.node.gains(r.Spec.UnhealthyTaint):
			// It is counted already.
		case room > 0:
			room--
		default:
			r.status.HeldBack++
			if !r.Spec.DryRun {
				v.node.heldBackBy = append(v.node.heldBackBy, r.Name)
			}
			p.warn(v, MaxUnhealthyReached, "not tainted, because maxUnhealthy (%s) is reached: %s",
				r.Spec.MaxUnhealthy, joined(v.unmet))
			continue
		}
		if r.Spec.DryRun {
			v.countDryRun()
		} else {
			v.history.taintedForPause = false
			p.enforce(v)
		}
	}
}

// taintedByEarlierRules counts the rule's running nodes that are about to get its
// unhealthy taint from another rule. Rules that share a taint share the limit.
func (r *rule) taintedByEarlierRules() int {
	count := 0
	for _, n := range r.uncounted {
		if n.gains(r.Spec.UnhealthyTaint) {
			count++
		}
	}
	return count
}
