package readiness

import (
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/readiness/internal/decide"
)

// No metric has a node label, so the number of series does not grow with the cluster.
var (
	nodesByState = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "gpugate_readiness_nodes",
		Help: "Nodes that a rule selects, by state.",
	}, []string{"rule", "state"})
	staleNodes = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "gpugate_readiness_stale_nodes",
		Help: "Nodes with a condition whose heartbeat has stopped.",
	}, []string{"rule"})
	heldBackNodes = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "gpugate_readiness_held_back_nodes",
		Help: "Failing nodes that are not tainted because maxUnhealthy is reached.",
	}, []string{"rule"})
	fencedNodes = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "gpugate_readiness_fenced_nodes",
		Help: "Nodes with single GPUs taken out of service.",
	}, []string{"rule"})
	ruleValid = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "gpugate_readiness_rule_valid",
		Help: "1 if the rule's Valid condition is True, else 0.",
	}, []string{"rule"})
	startupSeconds = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "gpugate_readiness_startup_duration_seconds",
		Help:    "Time from a node's creation to the lifting of its startup taint.",
		Buckets: []float64{5, 15, 30, 60, 120, 180, 240, 300, 420, 600, 900, 1200, 1800, 3600},
	}, []string{"rule"})
	actions = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "gpugate_readiness_actions_total",
		Help: "Taint changes, fences and node deletions, by the reason of their event.",
	}, []string{"rule", "reason"})
	writeErrors = prometheus.NewCounter(prometheus.CounterOpts{
		Name: "gpugate_readiness_write_errors_total",
		Help: "Writes to nodes and rules that failed for a reason other than a conflict.",
	})
)

func init() {
	metrics.Registry.MustRegister(nodesByState, staleNodes, heldBackNodes, fencedNodes, ruleValid, startupSeconds, actions, writeErrors)
}

func countAction(event decide.Event) {
	actions.WithLabelValues(event.Rule, string(event.Reason)).Inc()
	if event.Startup > 0 {
		startupSeconds.WithLabelValues(event.Rule).Observe(event.Startup.Seconds())
	}
}

func setGauges(rule string, status v1alpha1.ReadinessRuleStatus) {
	for state, count := range map[string]int32{
		"starting": status.Starting, "stuck": status.Stuck, "ready": status.Ready,
		"unhealthy": status.Unhealthy, "failing": status.Failing, "unreported": status.Unreported,
	} {
		nodesByState.WithLabelValues(rule, state).Set(float64(count))
	}
	staleNodes.WithLabelValues(rule).Set(float64(status.Stale))
	heldBackNodes.WithLabelValues(rule).Set(float64(status.HeldBack))
	fencedNodes.WithLabelValues(rule).Set(float64(status.Fenced))
	valid := 0.0
	if meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionValid) {
		valid = 1
	}
	ruleValid.WithLabelValues(rule).Set(valid)
}

// forgetMetrics drops the gauges of a deleted rule, which would keep alerts firing.
func forgetMetrics(rule string) {
	for _, gauge := range []*prometheus.GaugeVec{nodesByState, staleNodes, heldBackNodes, fencedNodes, ruleValid} {
		gauge.DeletePartialMatch(prometheus.Labels{"rule": rule})
	}
}
