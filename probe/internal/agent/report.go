package agent

import (
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/gpugate/gpugate/probe/internal/health"
)

// reporter tells people what the probe finds: in the log, in metrics and in events.
type reporter struct {
	events record.EventRecorder
	view   *nodeView
	last   health.Verdict
	// warned holds when each warning last had an event.
	warned map[series]time.Time

	ready, gpus   prometheus.Gauge
	findings      *prometheus.GaugeVec
	xids          *prometheus.CounterVec
	checkDuration prometheus.Histogram
	publishErrors prometheus.Counter
}

// series is a finding without its message: the labels of its metric.
type series [4]string

func seriesOf(f health.Finding) series {
	return series{string(f.Check), f.Reason, f.GPU, strconv.FormatBool(f.Blocking)}
}

// warnAgainAfter matches the time for which an API server keeps events by default.
const warnAgainAfter = time.Hour

func newReporter(registry prometheus.Registerer, events record.EventRecorder, view *nodeView) *reporter {
	metric := promauto.With(prometheus.WrapRegistererWithPrefix("gpugate_probe_", registry))
	return &reporter{
		events: events, view: view, warned: map[series]time.Time{},
		ready: metric.NewGauge(prometheus.GaugeOpts{Name: "ready", Help: "1 while the node's GPUs are ready, else 0."}),
		gpus:  metric.NewGauge(prometheus.GaugeOpts{Name: "gpus", Help: "GPUs that NVML listed in the last check."}),
		findings: metric.NewGaugeVec(prometheus.GaugeOpts{Name: "finding", Help: "1 for each check that fails now."},
			[]string{"check", "reason", "gpu", "blocking"}),
		xids: metric.NewCounterVec(prometheus.CounterOpts{Name: "xids_total", Help: "Xids read from the kernel log."},
			[]string{"xid", "gpu", "fatal"}),
		checkDuration: metric.NewHistogram(prometheus.HistogramOpts{
			Name: "check_duration_seconds", Help: "Time that a check took.", Buckets: prometheus.ExponentialBuckets(0.03, 3, 8)}),
		publishErrors: metric.NewCounter(prometheus.CounterOpts{Name: "publish_errors_total", Help: "Failed writes of the node condition."}),
	}
}

func (r *reporter) verdict(v health.Verdict) {
	ready, eventType := 0.0, corev1.EventTypeWarning
	if v.Status == health.Ready {
		ready = 1
	}
	if v.Status != health.NotReady {
		eventType = corev1.EventTypeNormal
	}
	r.ready.Set(ready)
	if v.Reason != r.last.Reason || v.Message != r.last.Message {
		slog.Info("Verdict", "ready", v.Status, "reason", v.Reason, "message", v.Message)
	}
	// Starting up, as a node or as a probe, is no news.
	if v.Status != r.last.Status && r.last.Status != "" || v.Status == health.NotReady && r.last.Status == "" && !startingUp(v) {
		r.event(eventType, v.Reason, v.Message)
	}

	for _, f := range v.Findings {
		r.findings.WithLabelValues(seriesOf(f).labels()...).Set(1)
		if !f.Blocking && time.Since(r.warned[seriesOf(f)]) > warnAgainAfter {
			r.warned[seriesOf(f)] = time.Now()
			slog.Warn("Warning", "check", f.Check, "reason", f.Reason, "message", f.Message)
			r.event(corev1.EventTypeWarning, f.Reason, f.Message)
		}
	}
	for _, old := range r.last.Findings {
		if !slices.ContainsFunc(v.Findings, func(f health.Finding) bool { return seriesOf(f) == seriesOf(old) }) {
			r.findings.DeleteLabelValues(seriesOf(old).labels()...)
		}
	}
	r.last = v
}

func (s series) labels() []string { return s[:] }

func startingUp(v health.Verdict) bool {
	return v.Reason == health.DriverNotFound || v.Reason == health.DriverNotLoaded
}

func (r *reporter) xid(x health.Xid, fatal bool, gpus []health.Identity) {
	r.xids.WithLabelValues(strconv.Itoa(x.Code), x.Key(gpus), strconv.FormatBool(fatal)).Inc()
	slog.Warn("Xid", "xid", x.Code, "gpu", x.PCI, "fatal", fatal)
	r.event(corev1.EventTypeWarning, "Xid", x.Describe(gpus))
}

func (r *reporter) sxid(x health.Xid) {
	slog.Warn("Fatal SXid", "sxid", x.Code, "nvswitch", x.PCI)
	r.event(corev1.EventTypeWarning, "SXid", x.DescribeSwitch())
}

// event relies on the recorder to count repeats and to limit the rate.
func (r *reporter) event(eventType, reason, message string) {
	// Until the Node has been seen its name stands for its UID, as in the kubelet's events.
	uid := types.UID(r.view.name)
	if node := r.view.get(); node != nil {
		uid = node.UID
	}
	r.events.Event(&corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: r.view.name, UID: uid}, eventType, reason, message)
}

// perReason gives each reason its own rate limit, so that a storm of
// applications' Xids cannot crowd out the event about a lost GPU.
func perReason(event *corev1.Event) string { return fmt.Sprint(event.Type, event.Reason) }
