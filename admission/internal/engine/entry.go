package engine

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/names"
	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// entry is everything about one job. Its job, Ticket and pods come and go in any
// order, and it lasts until all of them are gone.
type entry struct {
	uid       types.UID
	namespace string
	job       *jobs.Job
	// ticket is as it should be stored. Only the engine has this copy.
	ticket *v1alpha1.Ticket
	// pods are those that are gated or that gpugate released.
	pods map[types.UID]*trackedPod

	// plan is set from the admission until the Ticket is stored without it.
	plan *plan
	// charge is what the ledger has booked for the entry.
	charge *quota.Charge
	// nodes are the keys under which Engine.byNode lists the entry.
	nodes []string

	// place is set while the job is in line.
	place *place
	// draining is true from a preemption until the job's pods are gone.
	draining bool
	// endedAt is when the job was first seen to have ended with pods still running.
	endedAt time.Time
	// remote is set for a job of a queue with workers.
	remote remote

	// stored is the revision of the last intent whose Ticket was written.
	stored uint64
	// retiredIn is the first revision that asks for the Ticket's deletion, or zero.
	retiredIn   uint64
	step        Step
	stepVersion string
	withdrawn   []string
	events      []Event
	counted     censusKey

	alarm      time.Time
	alarmIndex int
}

// plan is an admission as the engine works with it.
type plan struct {
	seats []pinning.StoredAssignment
	// shed are seats that were given up. They stay charged until revision shedIn is stored.
	shed   []pinning.StoredAssignment
	shedIn uint64
	// path is the job's queue and then its parents.
	path []string
	// shapes are the pod sets' keys that the plan was made for, if this engine made it.
	shapes map[string]string
	// pods are the real pods, by those keys.
	pods map[string]*shape
	// lostNode is the node that the job is recovering from, if this engine saw it go.
	lostNode string
	// revokedIn is the first revision whose Ticket lacks the admission, or zero.
	revokedIn uint64
	// progressAt is when the job was admitted or last had a pod released.
	progressAt time.Time
	// unbound are the seats that wait for a pod to bind.
	unbound []pinning.StoredAssignment
	// hadQuota and flavors are what Kueue has given, or is expected to give, to a Workload.
	hadQuota bool
	flavors  map[string][]string
}

func (en *entry) isAdmitted() bool { return en.plan != nil && en.plan.revokedIn == 0 }

func (en *entry) name() string { return en.namespace + "/" + en.ticket.Spec.JobRef.Name }

func (e *Engine) entryFor(uid types.UID, namespace string) *entry {
	en := e.entries[uid]
	if en == nil {
		en = &entry{uid: uid, namespace: namespace}
		e.entries[uid] = en
	}
	e.untended.Insert(en)
	return en
}

// SetJob records a job that asks for a queue, or a new version of one.
func (e *Engine) SetJob(job *jobs.Job) {
	en := e.entryFor(job.Ref.UID, job.Namespace)
	if en.job == nil {
		e.arrivals, en.retiredIn = append(e.arrivals, en), 0
		e.unwritten.Insert(en)
	}
	en.job, en.namespace = job, job.Namespace
}

// DeleteJob records that a job is gone or no longer asks for a queue.
func (e *Engine) DeleteJob(uid types.UID) {
	if en := e.entries[uid]; en != nil {
		en.job = nil
		e.untended.Insert(en)
	}
}

// Written records that the Ticket of an Intent is stored.
func (e *Engine) Written(uid types.UID, revision uint64) {
	en := e.entries[uid]
	if en == nil || revision <= en.stored {
		return
	}
	en.stored = revision
	if en.job == nil || en.plan != nil && (!en.isAdmitted() || len(en.plan.shed) > 0) || e.dispatch.offered.Has(en) {
		e.untended.Insert(en)
	}
}

// adoptTicket takes over a Ticket that an earlier engine wrote.
func (e *Engine) adoptTicket(ticket *v1alpha1.Ticket) {
	if en := e.entries[ticket.Spec.JobRef.UID]; en != nil && en.ticket != nil {
		return
	}
	en := e.entryFor(ticket.Spec.JobRef.UID, ticket.Namespace)
	en.ticket = ticket.DeepCopy()
	if admission := en.ticket.Status.Admission; admission != nil {
		en.plan = &plan{seats: pinning.StoredAssignments(admission.PodSets), path: append([]string{ticket.Spec.Queue}, admission.Parents...)}
		if admission.Cluster != "" {
			// The nodes are a worker's.
			en.plan.seats = nil
		}
	}
	e.scale.rememberFailures(en.ticket.Status.ScaleUp)
	// The writer needs an intent even for a Ticket that is right, to restore it if it is deleted.
	e.unwritten.Insert(en)
}

// enrollArrivals gives new jobs their Tickets. Creation times count only seconds,
// so jobs of one second are spaced out in the order they were seen. A list has no such
// order, so those that were there at the start go by name.
func (e *Engine) enrollArrivals() {
	arrivals := slices.DeleteFunc(e.arrivals, func(en *entry) bool { return en.job == nil })
	e.arrivals = nil
	slices.SortStableFunc(arrivals, func(a, b *entry) int {
		if order := a.job.Created.Compare(b.job.Created); order != 0 || e.warm {
			return order
		}
		return cmp.Compare(a.job.Ref.Name, b.job.Ref.Name)
	})
	for _, en := range arrivals {
		if en.ticket != nil {
			continue
		}
		job := en.job
		queuedAt := job.Created
		if e.lastQueuedAt.Truncate(time.Second).Equal(queuedAt) {
			queuedAt = e.lastQueuedAt.Add(time.Microsecond)
		}
		e.lastQueuedAt = queuedAt
		en.ticket = &v1alpha1.Ticket{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: job.Namespace,
				Name:      names.WithHash(job.Ref.Name, job.Ref.UID),
				Labels:    map[string]string{v1alpha1.LabelJob: names.LabelValue(job.Ref.Name)},
			},
			Spec: v1alpha1.TicketSpec{JobRef: job.Ref, QueuedAt: metav1.NewMicroTime(queuedAt)},
		}
	}
}

// writeIntents turns every changed entry into an Intent.
func (e *Engine) writeIntents() {
	for _, en := range inOrder(e.unwritten) {
		e.count(en)
		// A job's Ticket is first written with its verdict, which saves a write.
		if en.ticket == nil || en.job != nil && en.verdict() == nil && en.step == NoStep {
			continue
		}
		e.revision++
		intent := Intent{UID: en.uid, Revision: e.revision, Job: en.job, Ticket: en.ticket.DeepCopy(), Step: en.step, Events: en.events}
		en.events = nil
		if en.isAdmitted() {
			intent.Withdrawn, intent.Pins = en.withdrawn, en.pendingPins()
		}
		e.out.Intents = append(e.out.Intents, intent)
		e.out.Changed = true
	}
	e.unwritten = renewed(e.unwritten)
}

// forget drops an entry that holds nothing any more.
func (e *Engine) forget(en *entry) {
	e.alarms.clear(en)
	e.count(en)
	delete(e.entries, en.uid)
}
