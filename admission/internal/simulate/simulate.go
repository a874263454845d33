// Package simulate replays a trace through the engine, in simulated time. It plays
// all that surrounds the engine: the controller's writers, the Job controller, the
// scheduler, and an autoscaler with its cloud. Only jobs and booting nodes take time.
//
// It has no client and no wall clock, and the same input gives the same result.
package simulate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/trace"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Options say what neither the trace nor the cluster's objects do.
type Options struct {
	// Queue takes the jobs of the teams that have no Queue of their name.
	Queue string
	// GPUResource is what pods ask for. On DRA nodes DeviceClass serves it, unless
	// a class has it as its extendedResourceName.
	GPUResource corev1.ResourceName
	DeviceClass string
	// Tolerate are the keys of the taints that pods tolerate, besides the GPU
	// resource and the taints of the GPUPools' shapes.
	Tolerate []string
	Cloud    CloudOptions
	// Progress, if set, is called at every step with the number of jobs that have ended.
	Progress func(ended int)
	// OnTicket, if set, sees each Ticket that is written, with its row's index. Only then do
	// Tickets have positions and expected starts.
	OnTicket func(row int, ticket *v1alpha1.Ticket)
}

// DefaultOptions suit NVIDIA's software and the Cluster Autoscaler.
var DefaultOptions = Options{
	Queue:       "default",
	GPUResource: "nvidia.com/gpu",
	DeviceClass: "gpu.nvidia.com",
	Cloud:       CloudOptions{JoinTime: 2 * time.Minute, ReadyTime: 3 * time.Minute, ScaleDownAfter: 10 * time.Minute, Seed: 1},
}

// patience is how long a job may go on retrying when nothing else happens. It is
// many times the engine's longest back-off.
const patience = 24 * time.Hour

// Run replays the jobs on a cluster of the given objects, which it does not modify.
func Run(ctx context.Context, rows []trace.Job, objects []runtime.Object, options Options) (*Result, error) {
	if len(rows) == 0 {
		return nil, errors.New("the trace has no jobs")
	}
	start, err := newSetup(ctx, objects, options)
	if err != nil {
		return nil, err
	}
	s := newSimulation(start, rows, options.Cloud)
	s.progress = options.Progress
	s.trials = map[jobShape]*JobResult{}
	if err := s.run(ctx); err != nil {
		return nil, err
	}
	result := newResult(s.jobs.all, s.timeline)
	result.Notes = start.notes
	return result, nil
}

// simulation is one replay.
type simulation struct {
	setup    *setup
	clock    *clock
	engine   *engine.Engine
	timeline *timeline
	jobs     *jobController
	cloud    *cloud
	progress func(ended int)
	// trials has how each kind of job fares alone. It is nil within such a trial.
	trials map[jobShape]*JobResult
}

func newSimulation(start *setup, rows []trace.Job, cloudOptions CloudOptions) *simulation {
	s := &simulation{setup: start, clock: &clock{now: epoch}, engine: engine.New(start.engineOptions), timeline: &timeline{}}
	s.engine.SetCanRequest(true)
	for _, object := range start.objects {
		s.engine.Set(object)
	}
	nodes := newNodeTable(s.engine, s.clock, s.timeline, start.gpus)
	s.jobs = newJobController(s.engine, s.clock, s.timeline, start, newScheduler(s.engine, nodes), rows)
	s.cloud = newCloud(s.clock, nodes, start.pools, cloudOptions)

	// The nodes are there from the first submission.
	s.clock.now = s.clock.next()
	for _, machine := range start.machines {
		s.cloud.adopt(nodes.add(machine))
	}
	return s
}

func (s *simulation) run(ctx context.Context) error {
	longestLull := s.longestLull()
	for {
		engineWakes, err := s.settle(ctx)
		if err != nil {
			return err
		}
		if err := s.withdrawHopeless(ctx); err != nil {
			return err
		}
		cloudWakes := s.cloud.reconcile(ctx)
		if s.progress != nil {
			s.progress(s.jobs.ended)
		}

		next := earliest(s.clock.next(), engineWakes, cloudWakes)
		isStuck := next.IsZero() || s.jobs.submitted == len(s.jobs.all) && next.Sub(s.jobs.progressAt) > longestLull
		if isStuck || s.jobs.ended == len(s.jobs.all) {
			return nil
		}
		s.clock.advanceTo(next)
	}
}

// longestLull is how long it may take from one job's submission or end to the next end.
// A job may be preempted just before its end, by one that runs as long.
func (s *simulation) longestLull() time.Duration {
	longest := slices.MaxFunc(s.jobs.all, func(a, b *job) int { return cmp.Compare(a.runTime(), b.runTime()) })
	return 2*longest.runTime() + s.cloud.options.JoinTime + s.cloud.options.ReadyTime + patience
}

// settle carries out the engine's decisions until it has none left for this
// moment, and returns when it wants to decide again.
func (s *simulation) settle(ctx context.Context) (time.Time, error) {
	now := s.clock.now
	// Under waitForPodsScheduled every waiting job takes a few rounds of its own.
	for range 1000 + 10*len(s.jobs.active) {
		out := s.engine.Decide(ctx, now)
		if err := ctx.Err(); err != nil {
			return time.Time{}, err
		}
		for _, request := range out.DryRuns {
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: request.Namespace, Labels: request.Template.Labels}, Spec: request.Template.Spec}
			s.engine.SetRealPod(request.Key, pod, nil, now)
		}
		s.cloud.setSignals(out.Signals)
		for i := range out.Intents {
			s.jobs.carryOut(&out.Intents[i])
		}
		if len(out.DryRuns) == 0 && len(out.Intents) == 0 && (out.Next.IsZero() || out.Next.After(now)) {
			return out.Next, nil
		}
	}
	return time.Time{}, fmt.Errorf("the engine does not stop deciding at second %v of the trace; please report this", secondsOf(now))
}

// withdrawHopeless takes out the jobs that failed to get nodes and could not run
// on an idle cluster either. The engine would ask for their nodes every hour, for ever.
func (s *simulation) withdrawHopeless(ctx context.Context) error {
	failed := s.jobs.takeFailedScaleUps()
	if s.trials == nil {
		return nil
	}
	for _, job := range failed {
		alone, err := s.tryAlone(ctx, job)
		if err != nil {
			return err
		}
		if alone.StartSeconds == nil {
			// The timer makes the engine decide again.
			s.clock.at(s.clock.now, func() { s.jobs.withdraw(job, alone.Reason, alone.Message) })
		}
	}
	return nil
}

func (s *simulation) tryAlone(ctx context.Context, job *job) (*JobResult, error) {
	if known := s.trials[job.shape()]; known != nil {
		return known, nil
	}
	// Bad luck with broken nodes must not count against the job.
	options := s.cloud.options
	if options.BrokenShare < 1 {
		options.BrokenShare = 0
	}
	row := *job.row
	row.Duration = 0
	trial := newSimulation(s.setup, []trace.Job{row}, options)
	if err := trial.run(ctx); err != nil {
		return nil, err
	}
	s.trials[job.shape()] = &trial.jobs.all[0].result
	return s.trials[job.shape()], nil
}
