// Package engine makes every admission decision. It has no client and no clock:
// objects go in through Set and Delete, and Decide says what to write.
//
// Decide works in three steps. It syncs each job that an event concerns, by the job's
// mode. It runs a cycle, which plans each waiting job in turn and commits the outcome.
// And it turns every changed Ticket into an Intent.
//
// The engine is the only author of Tickets, so it reads them once, when it starts,
// and from then on the API server follows it. That is safe across a crash because
// capacity is taken at once, but given back only after the API server has the change.
package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/gpugate/gpugate/admission/internal/kueue"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
)

// Options tune an Engine. Start from DefaultOptions.
type Options struct {
	Features placement.Features
	// MaxPlaceholders caps the placeholders of all jobs together. Zero allows none.
	MaxPlaceholders int
	Placeholders    scaleup.Settings
	// BindBackoff and ScaleUpBackoff are the first waits after a failure. Each
	// doubles, up to an hour.
	BindBackoff, ScaleUpBackoff time.Duration
	Kueue                       kueue.Options
	// NoDispatch refuses the jobs of queues that have workers.
	NoDispatch bool
	// AnswerTimeout is how long a worker that is reachable may take to answer.
	AnswerTimeout time.Duration
	// MessageInterval is the least time between updates to a message whose reason stays the same.
	MessageInterval time.Duration
	// Metered has the engine follow who has which GPUs, for StartMetering.
	Metered bool
	// ForecastInterval is the least time between updates to positions and expected starts. Zero is for none.
	ForecastInterval time.Duration
}

// DefaultOptions are the controller's defaults. New uses them for most durations that are zero.
var DefaultOptions = Options{
	MaxPlaceholders: 1000, BindBackoff: time.Minute, ScaleUpBackoff: time.Minute, AnswerTimeout: 15 * time.Second, MessageInterval: time.Second,
	ForecastInterval: 2 * time.Second,
}

// Engine holds all admission state. It is not safe for concurrent use.
type Engine struct {
	state  *state
	local  *localMode
	kueue  *kueueMode
	remote *remoteMode
	// metering is nil unless Options.Metered is set.
	metering *metering

	forecaster *forecaster

	// arrivals are the jobs that may need a Ticket.
	arrivals []*jobState
	census   census
	told     serviceEvents
	// treeStale is set when a Queue has changed, and statusSeen when a status was
	// observed, which may not be the one that was reported.
	treeStale, statusSeen bool
	// warm is true once the dry runs are in that a new engine needs first.
	warm bool
}

// New returns an engine that knows of nothing.
func New(options Options) *Engine {
	options.BindBackoff = cmp.Or(options.BindBackoff, DefaultOptions.BindBackoff)
	options.ScaleUpBackoff = cmp.Or(options.ScaleUpBackoff, DefaultOptions.ScaleUpBackoff)
	options.AnswerTimeout = cmp.Or(options.AnswerTimeout, DefaultOptions.AnswerTimeout)
	options.MessageInterval = cmp.Or(options.MessageInterval, DefaultOptions.MessageInterval)
	s := newState(options)
	local := newLocalMode(s)
	e := &Engine{state: s, local: local, kueue: newKueueMode(s), remote: newRemoteMode(s, local), forecaster: &forecaster{state: s}, census: census{}, told: serviceEvents{}, treeStale: true}
	if options.Metered {
		e.metering = newMetering(s, e.kueue.workloads)
	}
	return e
}

// Decide acts on everything that was set or deleted since the last call. The first
// call must come after every existing object has been set. Decisions are logged to
// the context's logger, at level 2.
func (e *Engine) Decide(ctx context.Context, now time.Time) Output {
	s := e.state
	s.now = now
	s.tickets.Now = now
	s.out = Output{}
	s.logger = klog.FromContext(ctx)

	e.refreshDerived()
	e.createTickets()
	s.jobs.resyncDue(now)
	s.out.Changed = s.failures.expire(now)
	e.syncJobs()
	e.warm = e.warm || e.warmUp()
	if !e.warm {
		return Output{DryRuns: s.shapes.takeDryRuns()}
	}
	isBusy := s.trigger.isDue(now)
	if isBusy {
		newCycle(ctx, s).run(s.observed.gaps, e.kueue, e.remote, e.metering)
		e.syncJobs()
	}
	s.scheduleRecheck()
	s.histories.recordUse(s.tree, s.ledger, now)
	forecastAt := e.forecaster.refresh(ctx, isBusy)
	usage, usageDue := e.metering.flush()
	e.writeIntents(s.logger)

	out := s.out
	out.Ready = true
	out.DryRuns = s.shapes.takeDryRuns()
	out.Orders = e.remote.takeOrders()
	out.Outsiders = e.kueue.workloads.takeOutsiders()
	out.Changed = out.Changed || e.statusSeen
	out.Next = earliest(earliest(s.trigger.next(now), s.jobs.timers.next()), forecastAt)
	out.Next = earliest(out.Next, earliest(s.failures.nextReportChange(), usageDue))
	out.Usage = usage
	e.statusSeen = false
	return out
}

// refreshDerived rebuilds what follows from the objects that changed.
func (e *Engine) refreshDerived() {
	s := e.state
	if e.treeStale {
		e.treeStale = false
		// Charges are worked out against one tree, so the ledger starts anew with it.
		s.tree = quota.NewTree(s.observed.queues, s.observed.extendedResources)
		s.ledger = quota.NewLedger()
		for _, job := range s.jobs.byUID {
			job.charge = nil
			s.jobs.resync(job)
		}
		s.trigger.layout++
		s.trigger.wakeAll()
	}
	if s.pools.stale {
		s.pools.refresh(s.observed)
		s.pools.bootTimes = s.pools.bootTimes.next(s.pools, s.now)
		s.trigger.layout++
		s.trigger.wakeAll()
	}
	e.kueue.workloads.refresh(e)
}

// createTickets gives new jobs their Tickets, in the order they were seen. A list has no
// such order, so those that were there at the start go by name.
func (e *Engine) createTickets() {
	arrivals := slices.DeleteFunc(e.arrivals, func(job *jobState) bool { return job.object == nil })
	e.arrivals = nil
	slices.SortStableFunc(arrivals, func(a, b *jobState) int {
		if order := a.object.Created.Compare(b.object.Created); order != 0 || e.warm {
			return order
		}
		return cmp.Compare(a.object.Ref.Name, b.object.Ref.Name)
	})
	for _, job := range arrivals {
		if job.ticket == nil {
			job.ticket = e.state.tickets.New(job.namespace, job.object.Ref, job.object.Created)
		}
		job.ticket.Touch()
	}
}

// warmUp asks for the real pods of the jobs that had capacity, or were nominated for it,
// before a restart. Judged by their bare templates, they could lose it.
func (e *Engine) warmUp() (warm bool) {
	s := e.state
	for _, job := range inOrder(maps.Values(s.jobs.byUID)) {
		if !s.pending.Has(job) || !job.isNominated() {
			continue
		}
		for i := range job.object.PodSets {
			if set := &job.object.PodSets[i]; !s.shapes.get(job.namespace, set, s.now).answered {
				s.shapes.await(job, set, s.now)
			}
		}
	}
	return !s.shapes.isAwaited()
}

// syncJobs acts on the events of each job that has some.
func (e *Engine) syncJobs() {
	due := e.state.jobs.takeUnsynced()
	for _, job := range due {
		e.sync(job)
	}
	if len(due) == 0 {
		return
	}
	// Any of those may have been what another job's pods waited for.
	for _, job := range inOrder(maps.Keys(e.local.releaser.blocked)) {
		e.sync(job)
	}
}

// sync does all that concerns one job alone. To hand out capacity concerns other jobs
// too, and is left to the cycle.
func (e *Engine) sync(job *jobState) {
	s := e.state
	job.clock = clock{now: s.now}
	job.mode = e.modeOf(job)
	job.findLivePods()
	job.priceLivePods(s.observed)
	job.mode.sync(job)
	job.mode.account(job)
	e.metering.observeJob(job)
	syncEvaluation(job, s.pending.Has(job))

	s.jobs.timers.set(job, job.clock.next)
	if job.object == nil && job.ticket == nil && len(job.pods) == 0 {
		e.census.count(job)
		s.jobs.remove(job)
	}
}

// writeIntents turns every changed Ticket into an Intent.
func (e *Engine) writeIntents(logger klog.Logger) {
	s := e.state
	changed := sets.New[*jobState]()
	for _, t := range s.tickets.Changed() {
		if job := s.jobs.byUID[t.JobRef().UID]; job != nil && job.ticket == t {
			changed.Insert(job)
			e.forecaster.setPosition(job)
		}
	}
	s.tickets.ClearChanged()
	for _, job := range inOrder(maps.Keys(changed)) {
		e.census.count(job)
		// A Ticket is first written with its verdict, which saves a write.
		if job.object != nil && job.ticket.Verdict() == nil && job.step == NoStep {
			continue
		}
		revision := job.ticket.TakeRevision()
		intent := Intent{UID: job.uid, Revision: revision.Number, Job: job.object, Ticket: revision.Object, Step: job.step, Events: revision.Events}
		if job.isAdmitted() {
			intent.Withdrawn = job.admission.withdrawn
			intent.Surplus = s.surplusOf(job)
			intent.Pins = s.pendingPins(job)
		}
		logEvictions(logger, job, intent.Events)
		intent.Events = e.withServiceEvents(job, intent.Events)
		s.out.Intents = append(s.out.Intents, intent)
		s.out.Changed = true
	}
}
