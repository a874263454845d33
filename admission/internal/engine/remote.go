package engine

import (
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/dispatch"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// remoteMode makes this cluster a manager: it keeps a job's quota, and a worker cluster
// runs a copy of the job.
type remoteMode struct {
	shared *state
	// local syncs a job for as long as no worker has it.
	local   *localMode
	workers map[string]dispatch.Worker
	// listed is true once workers has every WorkerCluster.
	listed bool
	// unordered jobs may need a new Order.
	unordered sets.Set[*jobState]
	// askers are the jobs that ask the workers in this cycle, by what they ask for.
	askers map[string]*askers
}

// remoteState is one job's share. A successor rebuilds it from the Ticket and the workers.
type remoteState struct {
	// askedAt is set while workers evaluate the job, and hash is what they evaluate.
	askedAt time.Time
	hash    string
	// chosenIn is the first revision whose Ticket has the choice.
	chosenIn uint64
	// heard is true once the chosen worker has acted on the choice.
	heard bool
	// silentSince is when that worker was first found reachable, and not to have acted.
	silentSince time.Time

	order  *dispatch.Order
	copies map[string]dispatch.Copy
}

func newRemoteMode(s *state, local *localMode) *remoteMode {
	return &remoteMode{shared: s, local: local, workers: map[string]dispatch.Worker{}, unordered: sets.New[*jobState]()}
}

// holdsWorker reports whether a worker may be running the job, or making capacity for it.
func (job *jobState) holdsWorker() bool {
	return job.ticket != nil && job.ticket.Choice() != nil && job.ticket.Choice().Phase != v1alpha1.DispatchFinished
}

// isOffered reports whether the job holds a worker that has never admitted it.
func (job *jobState) isOffered() bool {
	return job.holdsWorker() && (job.ticket.Choice().Phase == v1alpha1.DispatchOffered || job.ticket.Choice().Phase == v1alpha1.DispatchWithdrawing)
}

// owns is false for a job that was admitted here before its queue had workers.
func (m *remoteMode) owns(job *jobState) bool {
	if job.ticket != nil && job.ticket.Status().Dispatch != nil {
		return true
	}
	return job.object != nil && !job.isAdmitted() && (job.object.ManagedBy == v1alpha1.ManagedByDispatch || len(m.workersFor(job)) > 0)
}

func (m *remoteMode) workersFor(job *jobState) []string {
	if queue := m.shared.tree.Queue(job.object.Queue); queue != nil {
		return queue.Spec.Workers
	}
	return nil
}

func (m *remoteMode) placesPods() bool { return false }

func (m *remoteMode) validate(job *jobState, queue *quota.Queue) *refusal {
	ref := job.object.Ref
	_, supported := dispatch.KeyOf(ref.APIVersion, ref.Kind, job.namespace, ref.Name)
	switch {
	case len(queue.Spec.Workers) == 0:
		return invalid("the job has spec.managedBy: %s, but queue %s has no workers", v1alpha1.ManagedByDispatch, queue.Name)
	case m.shared.options.NoDispatch:
		return invalid("queue %s has workers, but dispatch.enabled is false in the controller's configuration", queue.Name)
	case !supported:
		return invalid("queue %s has workers, and only a batch/v1 Job or a JobSet can be dispatched", queue.Name)
	case job.object.ManagedBy != v1alpha1.ManagedByDispatch:
		return invalid("queue %s has workers, so the job needs spec.managedBy: %s; that field is immutable, so add it and create the job again", queue.Name, v1alpha1.ManagedByDispatch)
	}
	return nil
}

func (m *remoteMode) sync(job *jobState) {
	m.unordered.Insert(job)
	m.noteMissingWorkers(job)
	if job.holdsWorker() {
		m.shared.dequeue(job)
		m.followChoice(job)
	}
	switch {
	case !job.holdsWorker():
		m.local.sync(job)
		if job.ticket != nil && !m.shared.pending.Has(job) {
			job.stopAsking()
		}
	case job.object == nil:
		job.step = NoStep
	case !job.isAdmitted():
		job.setStep(stepToWait(job.object))
	default:
		// The job has no pod in this cluster that would have to stop first.
		stopped := *job.object
		stopped.Stopped = stopped.Suspended
		job.setStep(stepToRun(&stopped, job.ticket.Status().Admission.ID))
	}
}

// stopAsking has the copies that are only evaluated removed.
func (job *jobState) stopAsking() {
	job.remote.askedAt = time.Time{}
	job.ticket.SetAnswers(nil)
}

func (m *remoteMode) account(job *jobState) {
	s := m.shared
	if !job.holdsWorker() {
		s.account(job)
		return
	}
	choice := job.ticket.Choice()
	charge := &quota.Charge{Namespace: job.namespace, Path: s.tree.Resolve(append([]string{job.ticket.Queue()}, choice.Parents...))}
	for _, pods := range choice.Charges {
		charge.Items = append(charge.Items, quota.Item{Pods: int(pods.Pods), Usage: pods.PerPod, NodeLabels: pods.NodeSelector, Unplaced: true})
	}
	s.book(job, charge, !job.isAdmitted() && choice.Phase != v1alpha1.DispatchOffered)
}
