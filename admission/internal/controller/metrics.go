package controller

import (
	"maps"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

var (
	decisionSeconds = prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "gpugate_decision_seconds", Help: "Time to decide on one batch of events.",
		Buckets: prometheus.ExponentialBuckets(0.0001, 4, 9),
	})
	planningPanics = prometheus.NewCounter(prometheus.CounterOpts{
		Name: "gpugate_planning_panics_total", Help: "Jobs that were made Invalid because planning them panicked.",
	})
	admissionWaitSeconds = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "gpugate_admission_wait_seconds", Help: "Time from a job's creation or eviction to its admission.",
		Buckets: prometheus.ExponentialBuckets(0.25, 3, 13),
	}, []string{"queue"})
	evictions = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "gpugate_evictions_total", Help: "Admissions that jobs lost before they finished.",
	}, []string{"queue", "reason"})
	scaleUpFailures = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "gpugate_scale_up_failures_total", Help: "Attempts to get nodes that ended without them.",
	}, []string{"pool"})
	// stateLoaded is a vector so that only a leader that runs admission has the series.
	stateLoaded = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "gpugate_state_loaded", Help: "Whether the leader has loaded its state and admits jobs.",
	}, nil)

	queueWaitSeconds = prometheus.NewDesc("gpugate_queue_wait_seconds_total", "Time that jobs have spent waiting, by reason.", []string{"queue", "reason"}, nil)
	pendingJobs      = prometheus.NewDesc("gpugate_pending_jobs", "Jobs that wait, by reason.", []string{"queue", "reason"}, nil)
	admittedJobs     = prometheus.NewDesc("gpugate_admitted_jobs", "Jobs that hold quota.", []string{"queue"}, nil)
	quotaUsed        = prometheus.NewDesc("gpugate_quota_used", "What admitted jobs hold of a quota.", []string{"queue", "quota"}, nil)
	quotaMax         = prometheus.NewDesc("gpugate_quota_max", "A quota's max.", []string{"queue", "quota"}, nil)
	quotaUnbound     = prometheus.NewDesc("gpugate_quota_held_unbound", "What is held of a quota for pods that are not bound.", []string{"queue", "quota"}, nil)
	nodesAsked       = prometheus.NewDesc("gpugate_nodes_asked", "Nodes that are asked for and have not joined.", []string{"pool"}, nil)
	placeholders     = prometheus.NewDesc("gpugate_placeholders", "Placeholders that are wanted.", nil, nil)

	reportCollector = &collector{waited: map[waitKey]float64{}}
)

func init() {
	metrics.Registry.MustRegister(decisionSeconds, planningPanics, admissionWaitSeconds, evictions, scaleUpFailures, stateLoaded, reportCollector)
}

func countEvents(intent engine.Intent) {
	queue := intent.Ticket.Spec.Queue
	for _, event := range intent.Events {
		switch {
		case event.OnService:
		case event.Evicted:
			evictions.WithLabelValues(queue, event.Reason).Inc()
		case event.Reason == v1alpha1.ReasonAdmitted:
			admissionWaitSeconds.WithLabelValues(queue).Observe(event.Waited.Seconds())
		case event.Reason == v1alpha1.ReasonScaleUpFailed:
			scaleUpFailures.WithLabelValues(event.Pool).Inc()
		}
	}
}

// collector serves the latest report, so that a deleted queue's series go with it.
type collector struct {
	mu     sync.Mutex
	report *engine.Report
	// waited is the integral of the pending jobs up to countedTo.
	waited    map[waitKey]float64
	countedTo time.Time
}

type waitKey struct{ queue, reason string }

func (c *collector) set(report *engine.Report) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.countWaiting()
	c.report = report
	exists := map[string]bool{}
	for _, queue := range report.Queues {
		exists[queue.Queue.Name] = true
	}
	maps.DeleteFunc(c.waited, func(key waitKey, _ float64) bool { return !exists[key.queue] })
}

func (c *collector) countWaiting() {
	now := time.Now()
	if c.report != nil {
		for _, queue := range c.report.Queues {
			for reason, jobs := range queue.Waiting {
				c.waited[waitKey{queue.Queue.Name, reason}] += float64(jobs) * now.Sub(c.countedTo).Seconds()
			}
		}
	}
	c.countedTo = now
}

func (c *collector) Describe(descriptions chan<- *prometheus.Desc) {
	for _, description := range []*prometheus.Desc{queueWaitSeconds, pendingJobs, admittedJobs, quotaUsed, quotaMax, quotaUnbound, nodesAsked, placeholders} {
		descriptions <- description
	}
}

func (c *collector) Collect(samples chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.report == nil {
		return
	}
	gauge := func(description *prometheus.Desc, value float64, labels ...string) {
		samples <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value, labels...)
	}
	c.countWaiting()
	for key, seconds := range c.waited {
		samples <- prometheus.MustNewConstMetric(queueWaitSeconds, prometheus.CounterValue, seconds, key.queue, key.reason)
	}
	for _, r := range c.report.Queues {
		queue := r.Queue.Name
		gauge(admittedJobs, float64(r.Admitted), queue)
		for reason, jobs := range r.Waiting {
			gauge(pendingJobs, float64(jobs), queue, reason)
		}
		for _, quota := range r.Queue.Spec.Quotas {
			name := quota.EffectiveName()
			used, unbound := r.Status.Used[name], r.Unbound[name]
			gauge(quotaUsed, used.AsApproximateFloat64(), queue, name)
			gauge(quotaUnbound, unbound.AsApproximateFloat64(), queue, name)
			if quota.Max != nil {
				gauge(quotaMax, quota.Max.AsApproximateFloat64(), queue, name)
			}
		}
	}
	for _, r := range c.report.Pools {
		gauge(nodesAsked, float64(r.Status.Asked), r.Pool.Name)
	}
	gauge(placeholders, float64(c.report.Placeholders))
}
