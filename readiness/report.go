package readiness

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/readiness/internal/decide"
)

const (
	// statusInterval spaces out the writes to one rule while its counts keep moving.
	statusInterval = time.Second
	eventAction    = "EnforceReadiness"
)

func (r *reconciler) record(ctx context.Context, event decide.Event) {
	eventType := corev1.EventTypeWarning
	if event.Reason == decide.StartupTaintLifted || event.Reason == decide.UnhealthyTaintRemoved || event.Reason == decide.GPUUnfenced {
		eventType = corev1.EventTypeNormal
	}
	log.FromContext(ctx).Info(event.Message, "node", event.Node.Name, "reason", event.Reason)
	r.recorder.Eventf(event.Node, nil, eventType, string(event.Reason), eventAction, "%s", decide.Truncate(event.Message))
}

// warning identifies a lasting state of a node.
type warning struct {
	node   types.UID
	rule   string
	reason decide.Reason
}

// warn records an event for each warning that the last pass did not have.
func (r *reconciler) warn(ctx context.Context, warnings []decide.Event) {
	warned := make(map[warning]bool, len(warnings))
	for _, event := range warnings {
		id := warning{event.Node.UID, event.Rule, event.Reason}
		warned[id] = true
		if !r.warned[id] {
			r.record(ctx, event)
		}
	}
	r.warned = warned
}

// report brings the rules' statuses and gauges up to date.
func (r *reconciler) report(ctx context.Context, rules []v1alpha1.ReadinessRule, statuses map[string]v1alpha1.ReadinessRuleStatus) {
	reported := make(map[string]time.Time, len(rules))
	for i := range rules {
		rule := &rules[i]
		status, ok := statuses[rule.Name]
		if !ok {
			continue
		}
		setGauges(rule.Name, status)
		reported[rule.Name] = r.reported[rule.Name]
		if equality.Semantic.DeepEqual(rule.Status, status) {
			continue
		}
		if due := reported[rule.Name].Add(statusInterval); time.Now().Before(due) {
			r.wakeBy(due)
			continue
		}
		r.writeStatus(ctx, rule, status)
		reported[rule.Name] = time.Now()
	}
	for name := range r.reported {
		if _, ok := reported[name]; !ok {
			forgetMetrics(name)
		}
	}
	r.reported = reported
}

// writeStatus writes the status, with an event for each condition that has turned False.
func (r *reconciler) writeStatus(ctx context.Context, rule *v1alpha1.ReadinessRule, status v1alpha1.ReadinessRuleStatus) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()

	updated := rule.DeepCopy()
	updated.Status = status
	if err := r.client.Status().Update(ctx, updated); isOutdated(err) {
		r.wakeBy(time.Now().Add(retryConflict))
		return
	} else if err != nil {
		writeErrors.Inc()
		log.FromContext(ctx).Error(err, "Failed to write a rule's status", "rule", rule.Name)
		r.wakeBy(time.Now().Add(retryFailure))
		return
	}
	for _, c := range status.Conditions {
		before := meta.FindStatusCondition(rule.Status.Conditions, c.Type)
		if c.Status == metav1.ConditionFalse && (before == nil || before.Reason != c.Reason) {
			r.recorder.Eventf(updated, nil, corev1.EventTypeWarning, c.Reason, eventAction, "%s", c.Message)
		}
	}
}
