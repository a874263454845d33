package decide

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/gpuoperator"
)

// health is how a node's conditions measure up to a rule. A node that has not
// reported yet has neither met the rule nor failed it.
type health struct {
	met, failed bool
	// confirmed is set when a failure was reported outright, not as Unknown.
	confirmed bool
	// onlyProbe is set when all that is unmet is the probe's condition, and that is not stale.
	onlyProbe bool
	// passedThrough is set when the probe's condition is waived, because virtual machines have the GPUs.
	passedThrough bool
	// unmet and stale are phrases for people.
	unmet, stale []string
}

func (p *pass) health(r *rule, n *corev1.Node, boot boot) health {
	var h health
	probeFails := false
	for _, want := range r.Spec.Conditions {
		got := findCondition(n, want.Type)
		if got == nil {
			if cmp.Or(want.DefaultStatus, corev1.ConditionUnknown) != want.RequiredStatus {
				h.unmet = append(h.unmet, fmt.Sprintf("%s is not reported", want.Type))
				h.failed = h.failed || want.DefaultStatus != ""
			}
			continue
		}
		status, phrase := got.Status, p.staleness(r, n, got, boot)
		if phrase != "" {
			status = corev1.ConditionUnknown
			h.stale = append(h.stale, phrase)
		}
		if status != want.RequiredStatus {
			fromProbe := want.Type == v1alpha1.ConditionGPUReady && phrase == ""
			if fromProbe && isPassedThrough(n, got) {
				h.passedThrough = true
				continue
			}
			probeFails = probeFails || fromProbe
			h.unmet = append(h.unmet, cmp.Or(phrase, describe(got)))
			h.failed = true
			h.confirmed = h.confirmed || status != corev1.ConditionUnknown
		}
	}
	h.met = len(h.unmet) == 0 ||
		r.Spec.ConditionPolicy == v1alpha1.ConditionPolicyAnyOf && len(h.unmet) < len(r.Spec.Conditions)
	h.failed = h.failed && !h.met
	h.onlyProbe = h.failed && probeFails && len(h.unmet) == 1
	return h
}

// isPassedThrough also reads the labels that the probe goes by, because
// Node Problem Detector publishes the probe's verdict without its reason.
func isPassedThrough(n *corev1.Node, gpuReady *corev1.NodeCondition) bool {
	return gpuReady.Status == corev1.ConditionUnknown && gpuReady.Reason == v1alpha1.ReasonPassedThrough || gpuoperator.ServesVMs(n.Labels)
}

// staleness says why a condition can no longer be believed, if that is so.
func (p *pass) staleness(r *rule, n *corev1.Node, c *corev1.NodeCondition, boot boot) string {
	staleAfter := r.Spec.StaleAfter.Duration
	if staleAfter == 0 {
		return ""
	}
	heard := c.LastHeartbeatTime.Time
	if heard.IsZero() {
		heard = latest(c.LastTransitionTime.Time, n.CreationTimestamp.Time)
	}
	switch {
	case heard.Before(boot.at):
		return fmt.Sprintf("%s has had no heartbeat since the node rebooted", c.Type)
	case p.reached(heard.Add(staleAfter)):
		return fmt.Sprintf("%s has had no heartbeat since %s", c.Type, heard.UTC().Format(time.RFC3339))
	default:
		return ""
	}
}

func findCondition(n *corev1.Node, conditionType corev1.NodeConditionType) *corev1.NodeCondition {
	for i := range n.Status.Conditions {
		if n.Status.Conditions[i].Type == conditionType {
			return &n.Status.Conditions[i]
		}
	}
	return nil
}

func describe(c *corev1.NodeCondition) string {
	phrase := fmt.Sprintf("%s is %s", c.Type, c.Status)
	if detail := strings.Trim(c.Reason+": "+c.Message, ": "); detail != "" {
		phrase += " (" + detail + ")"
	}
	return phrase
}

func joined(phrases []string) string { return strings.Join(phrases, "; ") }

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }
