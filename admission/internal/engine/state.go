package engine

import (
	"time"

	"k8s.io/klog/v2"

	"github.com/gpugate/gpugate/admission/internal/pending"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/admission/internal/ticket"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// state is what the modes and the cycle share.
type state struct {
	options Options
	// now is the time that the current call of Decide was given, and out is its result so far.
	now    time.Time
	out    Output
	logger klog.Logger

	observed  *observed
	tree      *quota.Tree
	ledger    *quota.Ledger
	histories histories
	likeJobs  likeJobs
	pools     *poolState
	shapes    *shapeCache
	failures  *failures

	jobs    *jobStore
	tickets *ticket.Tracker
	pending *pending.Queues[*jobState, classState]
	trigger cycleTrigger
	budget  *cycleBudget
	effort  effort
	// hadHolders is true if the last cycle kept capacity for some job.
	hadHolders bool
}

func newState(options Options) *state {
	observed := newObserved(options.Features)
	return &state{
		options:   options,
		observed:  observed,
		pools:     newPoolState(options.MaxPlaceholders),
		histories: histories{},
		likeJobs:  likeJobs{waiting: map[string]int{}, arrivals: map[*jobState]arrival{}},
		budget:    &cycleBudget{tenants: map[tenant]*pass{}},
		effort:    defaultEffort,
		shapes:    newShapeCache(),
		jobs:      newJobStore(),
		tickets:   &ticket.Tracker{ProductOf: observed.productOf},
		pending:   pending.NewQueues[*jobState, classState](),
		failures:  newFailures(),
	}
}

// timeoutsFor returns the defaults for a job whose queue is gone.
func (s *state) timeoutsFor(job *jobState) timeouts {
	if queue := s.tree.Queue(job.ticket.Queue()); queue != nil {
		return timeoutsOf(queue.Spec)
	}
	return timeoutsOf(&v1alpha1.QueueSpec{})
}

// changeCluster makes a change to the table of nodes, and reports whether it may let a job fit.
func (s *state) changeCluster(change func(*placement.Cluster)) (freed bool) {
	before := s.observed.cluster.Freed()
	change(s.observed.cluster)
	return s.observed.cluster.Freed() != before
}
