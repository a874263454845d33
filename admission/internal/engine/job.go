package engine

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/admission/internal/ticket"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// jobState is everything about one job. Its object, Ticket and pods come and go in any
// order, and it lasts until all of them are gone.
type jobState struct {
	uid       types.UID
	namespace string
	object    *jobs.Job
	ticket    *ticket.Ticket
	// pods are those that are gated or that gpugate released.
	pods map[types.UID]*trackedPod

	// ended are the pods that have ended by themselves since the last sync.
	ended []*trackedPod

	// mode, clock and live are from the last sync. live are the released pods that may
	// still use their node, oldest first.
	mode  mode
	clock clock
	live  []*trackedPod

	// admission is set from the admission until the Ticket is stored without it.
	admission *admission
	// charge is what the ledger has booked, and nodes are the job's keys in jobStore.byNode.
	charge *quota.Charge
	nodes  []string

	// lacksCapacity is true from an eviction, or a plan that found none, until the admission.
	lacksCapacity bool
	// draining is true from a preemption until the job's pods are gone.
	draining bool
	// endedAt is when the job was first seen to have ended with pods still running.
	endedAt time.Time
	// deletedIn is the first revision that asks for the Ticket's deletion, or zero.
	deletedIn uint64
	// step is the write that the job's object needs, as of stepVersion.
	step        Step
	stepVersion string
	// refusedWrite is the API server's last refusal since the admission, and refusedWriteAt the last event about one.
	refusedWrite   string
	refusedWriteAt time.Time

	// standing and limit are as of when the job was last queued.
	standing standing
	limit    time.Duration
	// devices are what the job asks for, in thousandths, as far as that has been needed.
	devices int64
	// effects, drained and keptNodes are from the job's last outcome.
	effects   effects
	drained   *drainedFit
	keptNodes sets.Set[string]
	// lastTurn is nil until the job has been planned as it is now.
	lastTurn *turn
	// panicked says why the job's object, as it is now, could not be planned.
	panicked string

	remote  remoteState
	counted censusKey
	timer   timer
}

// phase is where a job is in its life. It is derived, and never stored.
type phase int

const (
	// waiting jobs hold nothing.
	waiting phase = iota
	// offered jobs are not admitted, but hold quota while a worker has a copy of them.
	offered
	admitted
	// recovering jobs are admitted, and wait to replace a lost node.
	recovering
	// revoking jobs keep their quota until their Ticket is stored without it.
	revoking
	// stopping jobs have pods left from an earlier admission.
	stopping
	finished
	deleted
)

func (job *jobState) phase() phase {
	switch {
	case job.admission != nil && job.admission.revokedIn > 0:
		return revoking
	case job.admission != nil && job.ticket.Status().Admission.RecoveringSince != nil:
		return recovering
	case job.admission != nil:
		return admitted
	case job.holdsWorker():
		return offered
	case len(job.live) > 0:
		return stopping
	case job.object == nil:
		return deleted
	case job.object.Finished:
		return finished
	default:
		return waiting
	}
}

func (job *jobState) isAdmitted() bool {
	phase := job.phase()
	return phase == admitted || phase == recovering
}

// awaitsWrite reports whether the job can move on once its Ticket is stored.
func (job *jobState) awaitsWrite() bool {
	if job.isAdmitted() {
		return len(job.admission.released) > 0
	}
	return job.object == nil || job.phase() == revoking || job.phase() == offered
}

// isNominated reports whether capacity is being made for the job, which jobs of other
// queues must not get first.
func (job *jobState) isNominated() bool {
	status := job.ticket.Status()
	return job.phase() == recovering || status.Reserving || status.Preempting || job.ticket.Attempt() != nil
}

// isResumed reports whether the job's object runs under its present admission.
func (job *jobState) isResumed() bool {
	return job.object.Admission == job.ticket.Status().Admission.ID && !job.object.Suspended
}

// hasScheduled reports whether all planned pods have been bound at some time.
func (job *jobState) hasScheduled() bool {
	return job.ticket.Condition(v1alpha1.ConditionPodsScheduled) != nil
}

func (job *jobState) isBackingOff() bool {
	notBefore := job.ticket.Evictions().NotBefore
	return notBefore != nil && !job.clock.hasPassed(notBefore.Time)
}

func (job *jobState) name() string { return job.namespace + "/" + job.ticket.JobRef().Name }

func (job *jobState) podSet(name string) *jobs.PodSet {
	if i := slices.IndexFunc(job.object.PodSets, func(set jobs.PodSet) bool { return set.Name == name }); i >= 0 {
		return &job.object.PodSets[i]
	}
	return nil
}

// setStep also renews the Intent when the object changes, since a step is checked for conflicts.
func (job *jobState) setStep(step Step) {
	if step != job.step || step != NoStep && job.stepVersion != job.object.ResourceVersion {
		job.ticket.Touch()
	}
	job.step = step
	if step != NoStep {
		job.stepVersion = job.object.ResourceVersion
	}
}

// deleteTicket has the Ticket of a job that is gone deleted, and then lets go of it.
func (job *jobState) deleteTicket() {
	switch {
	case job.ticket == nil:
	case job.deletedIn == 0:
		job.deletedIn = job.ticket.NextRevision()
		job.step = NoStep
		job.ticket.Touch()
	case job.ticket.IsStored(job.deletedIn) && job.admission == nil:
		job.ticket = nil
		job.deletedIn = 0
	}
}

func stepToWait(job *jobs.Job) Step {
	switch {
	case job.Finished, job.Suspended:
		return NoStep
	case job.Annotations[v1alpha1.AnnotationHold] == v1alpha1.HoldSuspended:
		return DropHold
	default:
		return Suspend
	}
}

func stepToRun(job *jobs.Job, admissionID string) Step {
	switch {
	case job.Admission == admissionID && job.Suspended && !job.SuspendedByApply:
		// gpugate resumed the job, so someone else has suspended it since.
		return AddHold
	case job.Admission == admissionID && !job.Suspended:
		return NoStep
	case job.Stopped:
		return Resume
	case job.Suspended:
		return NoStep
	default:
		// The template may lack the gate, and can be edited only while the job is suspended.
		return Suspend
	}
}
