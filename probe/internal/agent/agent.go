// Package agent is the long-running probe: it checks the GPUs again and again,
// and publishes the verdict as a node condition.
package agent

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	resourcev1client "k8s.io/client-go/kubernetes/typed/resource/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"

	"github.com/gpugate/gpugate/probe/internal/driver"
	"github.com/gpugate/gpugate/probe/internal/health"
	"github.com/gpugate/gpugate/probe/internal/kmsg"
	"github.com/gpugate/gpugate/probe/internal/state"
)

const component = "gpugate-probe"

// Subject says what to check, and how.
type Subject struct {
	Health     health.Config
	Host       driver.Host
	Timeout    time.Duration
	FabricWait time.Duration
	KernelLog  string
	StateDir   state.Dir
	BootID     string
}

// CheckOnce judges the GPUs with no cluster. It heeds the memory of a running
// probe, and changes nothing.
func CheckOnce(ctx context.Context, s Subject) (health.Observation, health.Verdict) {
	inspector := driver.Inspector{Host: s.Host, Timeout: s.Timeout, FabricWait: s.FabricWait}
	facts := health.Facts{Observation: inspector.Inspect(ctx)}
	memory, _, err := s.StateDir.Memory(s.BootID)
	if err != nil {
		slog.Warn("Ignoring the probe's memory", "err", err)
	}
	log := kmsg.Log{Path: s.KernelLog}
	defer log.Close()
	records, err := log.Drain()
	if err != nil {
		facts.KernelLogError = err.Error()
	}
	memory.Record(s.Health, records)
	memory.Learn(facts.GPUs)
	facts.History = memory.History
	return facts.Observation, health.Judge(s.Health, facts)
}

// Options configures Run.
type Options struct {
	Subject
	NodeName string
	// StartupInterval is the time between checks until the node is first ready, and Interval after.
	StartupInterval, Interval time.Duration
	// Publish is false when another agent owns the condition.
	Publish   bool
	Heartbeat time.Duration
	// An address of "0" turns its server off.
	MetricsAddress, HealthAddress string
}

// Run probes until ctx ends. It fails only at its start.
func Run(ctx context.Context, config *rest.Config, options Options) error {
	if options.StateDir != "" {
		if err := os.MkdirAll(string(options.StateDir), 0o755); err != nil {
			return fmt.Errorf("creating the state directory: %w", err)
		}
	}
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return err
	}
	resources, err := resourcev1client.NewForConfig(config)
	if err != nil {
		return err
	}
	events := record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{SpamKeyFunc: perReason}))
	defer events.Shutdown()
	events.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: core.Events("")})
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	view := &nodeView{name: options.NodeName}
	report := newReporter(registry, events.NewRecorder(scheme.Scheme, corev1.EventSource{Component: component, Host: options.NodeName}), view)
	l := &loop{
		Options: options, view: view, report: report, resources: resources,
		inspector: driver.Inspector{Host: options.Host, Timeout: options.Timeout, FabricWait: options.FabricWait, LockFile: options.StateDir.LockFile()},
		log:       kmsg.Log{Path: options.KernelLog},
		publisher: &publisher{nodes: core.Nodes(), view: view, heartbeat: options.Heartbeat, errors: report.publishErrors, wake: make(signal, 1)},
		wake:      make(signal, 1),
	}
	l.beat()
	stopServing, err := serve(options, registry, l.alive, func() bool { return view.get() != nil })
	if err != nil {
		return err
	}
	defer stopServing()

	slog.Info("Starting", "node", options.NodeName, "server", config.Host)
	// The watch is not awaited: it can be stuck in a dead connection.
	go view.watch(ctx, core, func() {
		l.wake.send()
		l.publisher.wake.send()
	})
	var publishing sync.WaitGroup
	defer publishing.Wait()
	if options.Publish {
		publishing.Go(func() { l.publisher.run(ctx) })
	}
	l.run(ctx)
	return nil
}
