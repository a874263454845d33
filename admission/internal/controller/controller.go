// Package controller connects the engine to the API server. Watches feed one
// goroutine, which owns the engine; writers carry out its decisions side by side.
package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/gpugate/gpugate/admission/internal/clients"
	"github.com/gpugate/gpugate/admission/internal/config"
	"github.com/gpugate/gpugate/admission/internal/dispatch/fleet"
	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/jobclient"
	"github.com/gpugate/gpugate/admission/internal/kueueclient"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/watch"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// reportInterval keeps a burst of admissions from being a burst of status writes.
const reportInterval = 250 * time.Millisecond

// Options configure a Controller.
type Options struct {
	Namespace    string
	Config       *config.Config
	FeatureGates map[string]bool
	// Engine starts from engine.DefaultOptions.
	Engine engine.Options
}

// Controller runs admission. It is a manager.Runnable that needs leadership.
type Controller struct {
	options Options
	clients *clients.Set
	jobs    *jobclient.Client
	updates *updateQueue

	jobWriter    *jobWriter
	signalWriter *signalWriter
	statusWriter *statusWriter
	usageWriter  *usageWriter
	dryRunner    *dryRunner
	// fleet is nil unless dispatch is enabled.
	fleet *fleet.Fleet

	heartbeat heartbeat
}

// New returns a controller that has not contacted the cluster yet.
func New(restConfig *rest.Config, options Options) (*Controller, error) {
	set, err := clients.New(restConfig)
	if err != nil {
		return nil, err
	}
	jobs, err := jobclient.New(restConfig, jobclient.Options{Kinds: options.Config.Kinds(), QueueLabels: options.Config.QueueLabels()})
	if err != nil {
		return nil, err
	}
	workloads, err := kueueclient.New(restConfig)
	if err != nil {
		return nil, err
	}
	c := &Controller{options: options, clients: set, jobs: jobs, updates: newUpdateQueue()}
	c.dryRunner = newDryRunner(set, c.updates)
	c.signalWriter = newSignalWriter(set, options.Namespace, c.updates)
	c.jobWriter = newJobWriter(set, jobs, c.signalWriter, c.updates)
	c.jobWriter.workloads = newWorkloadWriter(workloads)
	c.statusWriter = newStatusWriter(set)
	c.usageWriter = newUsageWriter(set, c.updates)
	if options.Config.Dispatch.IsEnabled() {
		c.fleet = fleet.New(set, options.Namespace, options.Config.Dispatch, workerHandler{c.updates})
	}
	return c, nil
}

// Start runs until ctx ends.
func (c *Controller) Start(ctx context.Context) error {
	logger := klog.FromContext(ctx).WithName("admission")
	ctx = klog.NewContext(ctx, logger)
	stateLoaded.WithLabelValues().Set(0)

	e, err := c.newEngine()
	if err != nil {
		return err
	}
	synced, err := c.startWatches(ctx)
	if err != nil {
		return err
	}
	if err := c.syncElasticQuotas(ctx); err != nil {
		return err
	}
	// A decision before every initial list is in could hand out what a running job holds.
	if !cache.WaitForCacheSync(ctx.Done(), synced...) {
		return nil
	}
	c.updates.applyTo(e)
	logger.Info("Loaded the cluster and the ledger; admitting")
	return c.run(ctx, e)
}

// CheckLiveness is a healthz.Checker that fails when the decision loop has stopped.
func (c *Controller) CheckLiveness(*http.Request) error { return c.heartbeat.check(time.Now()) }

// run decides until ctx ends. It starts the writers once the engine is ready.
func (c *Controller) run(ctx context.Context, e *engine.Engine) error {
	workers, ctx := errgroup.WithContext(ctx)
	workers.Go(func() error { return c.dryRunner.run(ctx) })
	c.loop(ctx, e, sync.OnceFunc(func() {
		stateLoaded.WithLabelValues().Set(1)
		c.startWriters(ctx, workers)
	}))
	// The lease must not be given up while a write is still on its way. The wait is not
	// deferred, as that would turn a panic of the loop into a hang.
	return workers.Wait()
}

func (c *Controller) startWriters(ctx context.Context, writers *errgroup.Group) {
	writers.Go(func() error { return c.statusWriter.run(ctx) })
	writers.Go(func() error { return c.usageWriter.run(ctx) })
	writers.Go(func() error { return c.jobWriter.workloads.run(ctx) })
	if c.fleet != nil {
		writers.Go(func() error {
			c.fleet.Run(ctx)
			return nil
		})
	}
	writers.Go(func() error {
		// A predecessor may have admitted a job and left its placeholders.
		c.signalWriter.withdrawOrphans(ctx)
		writers.Go(func() error { return c.signalWriter.run(ctx) })
		return c.jobWriter.run(ctx)
	})
}

func (c *Controller) newEngine() (*engine.Engine, error) {
	discovery := c.clients.Kube.Discovery()
	info, err := discovery.ServerVersion()
	if err != nil {
		return nil, fmt.Errorf("reading the API server's version: %w", err)
	}
	text := info.GitVersion
	if info.EmulationMajor != "" && info.EmulationMinor != "" {
		text = info.EmulationMajor + "." + info.EmulationMinor
	}
	server, err := version.ParseGeneric(text)
	if err != nil {
		return nil, fmt.Errorf("reading the API server's version: %w", err)
	}
	if !server.AtLeast(version.MajorMinor(1, 34)) {
		return nil, fmt.Errorf("gpugate needs Kubernetes 1.34 or later, and the API server is %s", text)
	}
	if served, err := watch.FirstServed(discovery, v1alpha1.GroupVersion.WithResource("tickets")); err != nil {
		return nil, err
	} else if served.Empty() {
		return nil, errors.New("gpugate's CRDs are not installed: run `gpugate manifests crds | kubectl apply --server-side -f -`")
	}

	options := c.options.Engine
	options.Placeholders = c.options.Config.Placeholders
	options.Metered = true
	options.Kueue = c.options.Config.Kueue
	options.NoDispatch = !c.options.Config.Dispatch.IsEnabled()
	options.AnswerTimeout = cmp.Or(c.options.Config.Dispatch.AnswerTimeout.Duration, options.AnswerTimeout)
	options.Features, err = placement.FeaturesFor(server, c.options.FeatureGates)
	if err != nil {
		return nil, err
	}
	return engine.New(options), nil
}

// loop decides once for each batch of updates.
func (c *Controller) loop(ctx context.Context, e *engine.Engine, onReady func()) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var reportDue bool
	var nextReport time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.updates.added:
		case <-timer.C:
		}
		c.heartbeat.beat(time.Now())
		c.updates.applyTo(e)

		now := time.Now()
		out := e.Decide(ctx, now)
		decisionSeconds.Observe(time.Since(now).Seconds())
		planningPanics.Add(float64(out.Panics))
		if ctx.Err() != nil {
			// An interrupted search proves nothing, so nothing may follow from it.
			return
		}
		c.dryRunner.submit(out.DryRuns)
		if out.Ready {
			c.submitWrites(out)
			onReady()
		}

		reportDue = reportDue || out.Changed
		if reportDue && !now.Before(nextReport) {
			c.statusWriter.submit(e.Report())
			reportDue = false
			nextReport = now.Add(reportInterval)
		}

		wait := maxDecisionInterval
		if !out.Next.IsZero() {
			wait = min(wait, time.Until(out.Next))
		}
		if reportDue {
			wait = min(wait, time.Until(nextReport))
		}
		timer.Reset(wait)
	}
}

func (c *Controller) submitWrites(out engine.Output) {
	c.signalWriter.submit(out.Signals)
	c.jobWriter.submit(out.Intents)
	c.usageWriter.submit(out.Usage)
	c.jobWriter.workloads.submit(out.Outsiders)
	if c.fleet != nil {
		c.fleet.Submit(out.Orders)
	}
}
