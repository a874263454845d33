package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"github.com/gpugate/gpugate/admission/internal/clients"
	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/jobclient"
	"github.com/gpugate/gpugate/admission/internal/kueue"
	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

const (
	jobWorkers    = 128
	pinsAtOnce    = 16
	maxHeldEvents = 8
)

// jobWriter carries out intents. One job's writes are made in order; those of
// different jobs side by side.
type jobWriter struct {
	clients   *clients.Set
	jobs      *jobclient.Client
	workloads *workloadWriter
	signals   *signalWriter
	updates   *updateQueue
	queue     *workQueue[jobKey]

	mu      sync.Mutex
	records map[types.UID]*record
	burst   burstDetector
}

type jobKey struct {
	Namespace string
	UID       types.UID
}

func (k jobKey) namespace() string { return k.Namespace }

func keyOf(intent engine.Intent) jobKey { return jobKey{intent.Ticket.Namespace, intent.UID} }

// record is what should be and what is, for one job.
type record struct {
	// intent has no Ticket until the engine has sent one.
	intent engine.Intent
	// stored is the newest version of the Ticket that was written or seen.
	stored *v1alpha1.Ticket
	// urgent is true until a write that moves GPUs is begun.
	urgent bool
	// deferredSince is zero unless a write waits for a burst to end.
	deferredSince time.Time

	// Only the worker that holds the job's key uses the fields below.

	// wrote is the Ticket's version after the write of the intent with revision wroteRevision.
	wrote         string
	wroteRevision uint64
	// stepped is the last step that succeeded, and the job's version before it.
	stepped stepDone
	// pinned are pods that intents may still list, as the engine observes their release later.
	pinned map[types.UID]bool
}

type stepDone struct {
	step    engine.Step
	version string
}

func newJobWriter(set *clients.Set, jobs *jobclient.Client, signals *signalWriter, updates *updateQueue) *jobWriter {
	return &jobWriter{
		clients: set, jobs: jobs, signals: signals, updates: updates,
		queue: newFairWorkQueue[jobKey]("gpugate-jobs", jobWorkers), records: map[types.UID]*record{},
	}
}

func (w *jobWriter) run(ctx context.Context) error { return w.queue.run(ctx, w.sync) }

func (w *jobWriter) submit(intents []engine.Intent) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, intent := range intents {
		countEvents(intent)
		r := w.records[intent.UID]
		if r == nil {
			r = &record{}
			w.records[intent.UID] = r
		}
		events := slices.Concat(r.intent.Events, intent.Events)
		intent.Events = events[max(0, len(events)-maxHeldEvents):]

		priority := priorityOf(intent, r.intent)
		r.intent = intent
		r.urgent = r.urgent || priority > 0
		w.queue.AddWithOpts(priorityqueue.AddOpts{Priority: &priority}, keyOf(intent))
	}
}

// priorityOf starts the jobs that are admitted before it admits more, and lets nothing
// that moves GPUs wait behind a backlog of explanations.
func priorityOf(intent, previous engine.Intent) int {
	switch {
	case len(intent.Pins) > 0:
		return 2
	case intent.Step != engine.NoStep, len(intent.Surplus) > 0, intent.Job == nil, holdsQuota(previous.Ticket) != holdsQuota(intent.Ticket):
		return 1
	default:
		return 0
	}
}

func holdsQuota(ticket *v1alpha1.Ticket) bool {
	if ticket == nil {
		return false
	}
	dispatch := ticket.Status.Dispatch
	return ticket.Status.Admission != nil || dispatch != nil && dispatch.Choice != nil && dispatch.Choice.Phase == v1alpha1.DispatchOffered
}

func (w *jobWriter) sync(ctx context.Context, key jobKey) error {
	w.mu.Lock()
	r := w.records[key.UID]
	if r == nil || r.intent.Ticket == nil {
		w.mu.Unlock()
		return nil
	}
	intent, stored := r.intent, r.stored
	skipEvents, skipTicket := w.deferDuringBurst(r)
	if skipEvents {
		intent.Events = nil
	} else {
		r.intent.Events = nil
	}
	w.mu.Unlock()

	err := w.write(ctx, r, intent, stored, skipTicket)
	if isRefusal(err) {
		w.updates.add(func(e *engine.Engine) { e.WriteRefused(key.UID, err, time.Now()) })
	}
	// Events come last, as nothing waits for them, and are sent even if a write fails.
	w.sendEvents(ctx, intent)
	return err
}

// isRefusal reports whether validation, a policy, a webhook or a lack of rights stopped a write.
func isRefusal(err error) bool {
	var status apierrors.APIStatus
	return errors.As(err, &status) && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) && !apierrors.IsNotFound(err) &&
		!apierrors.IsTooManyRequests(err) && !apierrors.IsServerTimeout(err) && !apierrors.IsTimeout(err)
}

func (w *jobWriter) write(ctx context.Context, r *record, intent engine.Intent, stored *v1alpha1.Ticket, skipTicket bool) error {
	var err error
	if !skipTicket {
		err = w.writeTicket(ctx, r, intent, stored)
	}
	if err != nil {
		err = fmt.Errorf("writing Ticket %s: %w", klog.KObj(intent.Ticket), err)
		// A job may always be stopped, but never started without its Ticket.
		if holdsQuota(intent.Ticket) || intent.Job == nil {
			return err
		}
	}
	if intent.Job == nil {
		w.forget(r, intent)
		return nil
	}
	if intent.Step == engine.Resume || len(intent.Pins) > 0 {
		for _, key := range intent.Withdrawn {
			if err := w.signals.withdraw(ctx, key); err != nil {
				return err
			}
		}
	}
	return errors.Join(err, w.step(ctx, r, intent), w.jobs.DeleteSurplus(ctx, intent.Surplus), w.pin(ctx, r, intent.Pins))
}

// deferDuringBurst queues the job again for the writes that can wait, and says which
// they are. The caller holds mu.
func (w *jobWriter) deferDuringBurst(r *record) (events, ticket bool) {
	now := time.Now()
	if r.urgent {
		w.burst.observeWrite(now)
		r.urgent = false
	}
	due := cmp.Or(r.deferredSince, now)
	if r.intent.Job != nil && w.burst.defers(due, now) {
		events = onlyAnnounceAdmission(r.intent.Events)
		ticket = onlyRecordsBinding(r.stored, r.intent.Ticket)
	}
	r.deferredSince = time.Time{}
	if events || ticket {
		r.deferredSince = due
		w.queue.AddAfter(keyOf(r.intent), burstGap)
	}
	return events, ticket
}

func (w *jobWriter) forget(r *record, intent engine.Intent) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if r.intent.Job == nil && r.intent.Revision == intent.Revision {
		delete(w.records, intent.UID)
	}
}

func (w *jobWriter) step(ctx context.Context, r *record, intent engine.Intent) error {
	job := intent.Job
	done := stepDone{intent.Step, job.ResourceVersion}
	if intent.Step == engine.NoStep || done == r.stepped {
		return nil
	}
	var err error
	switch step := intent.Step; {
	case kueue.IsWorkload(job.Ref):
		err = w.workloads.step(ctx, step, job)
	case step == engine.Resume:
		err = w.jobs.Resume(ctx, job, intent.Ticket.Status.Admission.ID)
	case step == engine.Suspend:
		err = w.jobs.Suspend(ctx, job)
	case step == engine.AddHold:
		err = w.jobs.Annotate(ctx, job, v1alpha1.AnnotationHold, new(v1alpha1.HoldSuspended))
	case step == engine.HoldAtLimit:
		err = w.jobs.Annotate(ctx, job, v1alpha1.AnnotationHold, new(v1alpha1.HoldTimeLimit))
	case step == engine.DropHold:
		err = w.jobs.Annotate(ctx, job, v1alpha1.AnnotationHold, nil)
	}
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("writing %s %s/%s: %w", job.Ref.Kind, job.Namespace, job.Ref.Name, err)
	}
	r.stepped = done
	return nil
}

func (w *jobWriter) pin(ctx context.Context, r *record, pins []pinning.Pin) error {
	errs := make([]error, len(pins))
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), pinsAtOnce, len(pins), func(i int) {
		pod := pins[i].Pod
		if r.pinned[pod.UID] {
			return
		}
		err := w.release(ctx, pins[i])
		if err == nil {
			w.updates.add(func(e *engine.Engine) { e.Pinned(pod.UID) })
		} else if !apierrors.IsNotFound(err) {
			errs[i] = fmt.Errorf("releasing pod %s: %w", klog.KObj(pod), err)
		}
	})
	r.pinned = nil
	for i, pin := range pins {
		if errs[i] == nil {
			if r.pinned == nil {
				r.pinned = map[types.UID]bool{}
			}
			r.pinned[pin.Pod.UID] = true
		}
	}
	return errors.Join(errs...)
}

func (w *jobWriter) release(ctx context.Context, pin pinning.Pin) error {
	send := func(build func() ([]byte, error), subresource ...string) error {
		patch, err := build()
		if err == nil {
			_, err = w.clients.Kube.CoreV1().Pods(pin.Pod.Namespace).Patch(ctx, pin.Pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, subresource...)
		}
		return err
	}
	if pin.Nominate {
		if err := send(pin.NominationPatch, "status"); err != nil {
			return err
		}
	}
	return send(pin.Patch)
}

func (w *jobWriter) sendEvents(ctx context.Context, intent engine.Intent) {
	if intent.Job == nil {
		return
	}
	ref := intent.Job.Ref
	about := corev1.ObjectReference{APIVersion: ref.APIVersion, Kind: ref.Kind, Namespace: intent.Job.Namespace, Name: ref.Name, UID: ref.UID}
	// A pod group is no object, so its oldest pod stands for it.
	if members := intent.Job.Members; len(members) > 0 {
		pod := members[0].Ref
		about.Kind, about.Name, about.UID = pod.Kind, pod.Name, pod.UID
	}
	for _, event := range intent.Events {
		if !event.OnService {
			sendEvent(ctx, w.clients, about, event)
		} else if service, err := w.jobs.ServiceReference(ctx, intent.Job); err == nil {
			sendEvent(ctx, w.clients, service, event)
		} else {
			klog.FromContext(ctx).V(2).Info("Dropped an event", "object", klog.KRef(about.Namespace, intent.Job.Service.Name), "reason", event.Reason, "err", err)
		}
	}
}
