package controller

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/gpugate/gpugate/admission/internal/clients"
	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/accounting"
)

// usageWriter stores UsageRecords, and deletes old ones. Admission never waits for it, so
// a cluster that lacks the CRD loses only its accounting.
type usageWriter struct {
	clients *clients.Set
	updates *updateQueue
	queue   *workQueue[struct{}]
	// versions has the resourceVersion of each stored record, and is nil until they are listed.
	versions map[string]string

	mu sync.Mutex
	// unwritten has at most one record for each day, oldest first.
	unwritten []*v1alpha1.UsageRecord
}

func newUsageWriter(set *clients.Set, updates *updateQueue) *usageWriter {
	return &usageWriter{clients: set, updates: updates, queue: newWorkQueue[struct{}]("gpugate-usage", 1)}
}

func (w *usageWriter) run(ctx context.Context) error {
	w.queue.Add(struct{}{})
	return w.queue.run(ctx, w.sync)
}

func (w *usageWriter) submit(records []*v1alpha1.UsageRecord) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, record := range records {
		gpuSeconds.observe(record)
		w.unwritten = slices.DeleteFunc(w.unwritten, func(other *v1alpha1.UsageRecord) bool { return other.Name == record.Name })
		w.unwritten = append(w.unwritten, record)
		w.queue.Add(struct{}{})
	}
}

// sync writes in order, since a successor goes on from the latest day and never looks back.
func (w *usageWriter) sync(ctx context.Context, _ struct{}) error {
	if w.versions == nil {
		return w.load(ctx)
	}
	w.mu.Lock()
	records := slices.Clone(w.unwritten)
	w.mu.Unlock()
	for _, record := range records {
		if err := w.write(ctx, *record); err != nil {
			return fmt.Errorf("writing UsageRecord %s: %w", record.Name, err)
		}
		w.mu.Lock()
		w.unwritten = slices.DeleteFunc(w.unwritten, func(other *v1alpha1.UsageRecord) bool { return other == record })
		w.mu.Unlock()
	}
	return w.prune(ctx)
}

func (w *usageWriter) load(ctx context.Context) error {
	list, err := w.clients.UsageRecords().List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return accounting.ErrNotInstalled
	} else if err != nil {
		return fmt.Errorf("listing UsageRecords: %w", err)
	}
	w.versions = map[string]string{}
	for _, record := range list.Items {
		w.versions[record.Name] = record.ResourceVersion
	}
	w.updates.add(func(e *engine.Engine) {
		now := time.Now()
		gpuSeconds.start(e.StartMetering(accounting.Latest(list.Items, now), now))
	})
	return nil
}

func (w *usageWriter) write(ctx context.Context, record v1alpha1.UsageRecord) error {
	api := w.clients.UsageRecords()
	var stored *v1alpha1.UsageRecord
	var err error
	if record.ResourceVersion = w.versions[record.Name]; record.ResourceVersion == "" {
		stored, err = api.Create(ctx, &record, metav1.CreateOptions{})
	} else {
		// One empty entry turns off field management.
		record.ManagedFields = make([]metav1.ManagedFieldsEntry, 1)
		stored, err = api.Update(ctx, &record, metav1.UpdateOptions{})
	}
	switch {
	case err == nil:
		w.versions[record.Name] = stored.ResourceVersion
	case apierrors.IsNotFound(err):
		delete(w.versions, record.Name)
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
		if current, getErr := api.Get(ctx, record.Name, metav1.GetOptions{}); getErr == nil {
			w.versions[record.Name] = current.ResourceVersion
		}
	}
	return err
}

func (w *usageWriter) prune(ctx context.Context) error {
	oldest := accounting.StartOfDay(time.Now().Add(-accounting.Retention)).Format(time.DateOnly)
	for name := range w.versions {
		if name >= oldest {
			continue
		}
		if err := client.IgnoreNotFound(w.clients.UsageRecords().Delete(ctx, name, metav1.DeleteOptions{})); err != nil {
			return fmt.Errorf("deleting UsageRecord %s: %w", name, err)
		}
		delete(w.versions, name)
	}
	return nil
}

var gpuSeconds = &usageCollector{description: prometheus.NewDesc("gpugate_gpu_seconds_total",
	"Time that GPUs have spent in each state. Preempted is a part of Used.", []string{"state", "queue", "job_namespace", "pool"}, nil)}

func init() { metrics.Registry.MustRegister(gpuSeconds) }

// usageCollector serves what the records say as counters.
type usageCollector struct {
	description *prometheus.Desc
	mu          sync.Mutex
	counters    *accounting.Counters
}

func (c *usageCollector) start(from *v1alpha1.UsageRecord) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counters = accounting.NewCounters(from)
}

func (c *usageCollector) observe(record *v1alpha1.UsageRecord) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counters.Observe(record)
}

func (c *usageCollector) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- c.description
}

func (c *usageCollector) Collect(samples chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counters == nil {
		return
	}
	for a, seconds := range c.counters.Read(time.Now()) {
		samples <- prometheus.MustNewConstMetric(c.description, prometheus.CounterValue, seconds, string(a.State), a.Queue, a.Namespace, a.Pool)
	}
}
