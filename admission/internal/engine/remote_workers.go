package engine

import (
	"cmp"
	"maps"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/dispatch"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// SetWorker records the state of the connection to a WorkerCluster.
func (e *Engine) SetWorker(name string, worker dispatch.Worker) {
	if e.remote.workers[name] == worker {
		return
	}
	e.remote.workers[name] = worker
	e.state.trigger.wakeAll()
	for _, job := range e.state.jobs.byUID {
		if !worker.Reachable {
			delete(job.remote.copies, name)
		}
		if job.remote.order.Concerns(name) {
			e.state.jobs.resync(job)
		}
	}
}

// SetWorkersListed records that every WorkerCluster has been given to SetWorker.
func (e *Engine) SetWorkersListed() {
	e.remote.listed = true
	e.state.trigger.wakeAll()
	e.state.jobs.resyncWhere(func(job *jobState) bool { return job.mode == e.remote })
}

// DeleteWorker records that a WorkerCluster is gone. Its jobs may run on, so it is
// given up no sooner than one that cannot be reached.
func (e *Engine) DeleteWorker(name string, now time.Time) {
	before := e.remote.workers[name]
	e.SetWorker(name, missingWorker(earliest(before.DownSince, now), before.LostAfter))
}

// SetCopy records what a worker has of a job.
func (e *Engine) SetCopy(uid types.UID, worker string, c dispatch.Copy) {
	job := e.state.jobs.byUID[uid]
	if job == nil || !job.remote.order.Concerns(worker) || reflect.DeepEqual(job.remote.copies[worker], c) {
		return
	}
	if job.remote.copies == nil {
		job.remote.copies = map[string]dispatch.Copy{}
	}
	job.remote.copies[worker] = c
	e.state.jobs.resync(job)
	e.state.trigger.wakeIf(e.state.pending.Has(job))
}

func missingWorker(since time.Time, lostAfter time.Duration) dispatch.Worker {
	return dispatch.Worker{Problem: "there is no such WorkerCluster", DownSince: since, LostAfter: cmp.Or(lostAfter, dispatch.DefaultLostAfter)}
}

// noteMissingWorkers dates the absence of a worker that the job needs. Until the list is
// in, one that is not known passes for one that is connecting.
func (m *remoteMode) noteMissingWorkers(job *jobState) {
	if !m.listed && !m.shared.options.NoDispatch {
		return
	}
	var needed []string
	if job.holdsWorker() {
		needed = append(needed, job.ticket.Choice().Cluster)
	}
	if job.object != nil {
		needed = append(needed, m.workersFor(job)...)
	}
	for _, name := range needed {
		if _, known := m.workers[name]; !known {
			m.workers[name] = missingWorker(m.shared.now, 0)
		}
	}
}

// answersFor reads what the workers say about the job with that hash.
func (m *remoteMode) answersFor(job *jobState, hash string) []dispatch.Answer {
	var answers []dispatch.Answer
	for _, name := range m.workersFor(job) {
		answer := dispatch.AnswerOf(name, m.workers[name], job.remote.copies[name], hash, job.ticket.SetbackOn(name), m.shared.now)
		if choice := job.ticket.Choice(); choice != nil && choice.Cluster == name {
			answer.Verdict = choice.Verdict
			answer.Message = "chosen"
		}
		answers = append(answers, answer)
	}
	return answers
}

func (job *jobState) setAnswers(answers []dispatch.Answer) {
	shown := make([]v1alpha1.WorkerAnswer, len(answers))
	for i := range answers {
		shown[i] = answers[i].WorkerAnswer
	}
	job.ticket.SetAnswers(shown)
}

// takeOrders returns the orders that changed.
func (m *remoteMode) takeOrders() map[types.UID]*dispatch.Order {
	if len(m.unordered) == 0 {
		return nil
	}
	changed := map[types.UID]*dispatch.Order{}
	for job := range m.unordered {
		if order := orderFor(job); !reflect.DeepEqual(order, job.remote.order) {
			changed[job.uid] = order
			job.remote.order = order
			maps.DeleteFunc(job.remote.copies, func(worker string, _ dispatch.Copy) bool { return !order.Concerns(worker) })
		}
	}
	m.unordered = sets.New[*jobState]()
	return changed
}

func orderFor(job *jobState) *dispatch.Order {
	if job.ticket == nil || job.ticket.Status().Dispatch == nil {
		return nil
	}
	ref := job.ticket.JobRef()
	key, _ := dispatch.KeyOf(ref.APIVersion, ref.Kind, job.namespace, ref.Name)
	order := &dispatch.Order{Key: key, UID: job.uid, Queue: job.ticket.Queue(), Hash: job.remote.hash, Suspended: job.object != nil && job.object.Suspended}
	for _, answer := range job.ticket.Status().Dispatch.Answers {
		order.Ask = append(order.Ask, answer.Cluster)
	}
	// A worker may act only on a choice that a successor would know of.
	if choice := job.ticket.Choice(); choice != nil && (job.ticket.IsStored(job.remote.chosenIn) || choice.Phase != v1alpha1.DispatchOffered) {
		order.Cluster = choice.Cluster
		order.Choice = choice.ID
		order.OnlyIfFits = choice.Verdict == v1alpha1.VerdictFits
		order.Stop = choice.Phase == v1alpha1.DispatchWithdrawing || choice.Phase == v1alpha1.DispatchStopping
	}
	return order
}

func onWorker(worker, message string) string { return "worker " + worker + ": " + message }
