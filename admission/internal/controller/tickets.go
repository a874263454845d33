package controller

import (
	"context"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/jobclient"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// observe records a Ticket's event, so that one that someone else changes or deletes
// is put back. It reports whether the Ticket's job was known.
func (w *jobWriter) observe(ticket *v1alpha1.Ticket, exists bool) (known bool) {
	uid := ticket.Spec.JobRef.UID
	w.mu.Lock()
	defer w.mu.Unlock()
	r, known := w.records[uid]
	switch {
	case !known && exists:
		w.records[uid] = &record{stored: ticket}
	case !known:
	case !exists && r.intent.Ticket == nil:
		delete(w.records, uid)
	case r.intent.Ticket != nil && client.ObjectKeyFromObject(r.intent.Ticket) != client.ObjectKeyFromObject(ticket):
		// A copy under another name is not the ledger.
	case !exists && (r.stored == nil || r.stored.UID == ticket.UID):
		r.stored = nil
		w.enqueue(r)
	case exists && isNewer(ticket, r.stored):
		r.stored = ticket
		w.enqueue(r)
	case exists && ticket.ResourceVersion == r.stored.ResourceVersion:
		// Sharing the watch's copy of the Ticket saves memory.
		r.stored = ticket
	}
	return known
}

// enqueue syncs a job again, if the engine has said what it wants for it. The caller holds mu.
func (w *jobWriter) enqueue(r *record) {
	if r.intent.Ticket != nil {
		w.queue.Add(keyOf(r.intent))
	}
}

func isNewer(a, b *v1alpha1.Ticket) bool {
	if b == nil {
		return true
	}
	order, err := resourceversion.CompareResourceVersion(a.ResourceVersion, b.ResourceVersion)
	return err != nil || order > 0
}

// writeTicket makes the stored Ticket match the intent, and tells the engine once
// the API server holds no older admission.
func (w *jobWriter) writeTicket(ctx context.Context, r *record, intent engine.Intent, stored *v1alpha1.Ticket) error {
	wanted := intent.Ticket
	tickets := w.clients.Tickets(wanted.Namespace)
	confirm := func() {
		w.updates.add(func(e *engine.Engine) { e.Written(intent.UID, intent.Revision) })
	}

	var err error
	switch {
	case intent.Job == nil:
		if err := client.IgnoreNotFound(tickets.Delete(ctx, wanted.Name, metav1.DeleteOptions{})); err != nil {
			return err
		}
		confirm()
		return nil
	case stored != nil && stored.ResourceVersion == r.wrote && intent.Revision == r.wroteRevision:
		return nil
	case len(wanted.Status.Conditions) == 0:
		// The job is being suspended and has no verdict yet.
		return nil
	case stored == nil:
		stored, err = tickets.Create(ctx, merge(&v1alpha1.Ticket{}, intent), metav1.CreateOptions{})
		if apierrors.IsForbidden(err) && !holdsQuota(wanted) {
			// A namespace that takes no Ticket must not keep its jobs' capacity.
			confirm()
		}
	case !sameContent(stored, wanted) || !hasMetadata(stored, intent):
		updated := merge(stored, intent)
		// A Ticket has one author. One empty entry turns off field management, which is half of an update's cost.
		updated.ManagedFields = make([]metav1.ManagedFieldsEntry, 1)
		stored, err = tickets.Update(ctx, updated, metav1.UpdateOptions{})
	}
	if apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		w.reread(ctx, r, wanted)
	}
	if err != nil {
		return err
	}

	r.wrote = stored.ResourceVersion
	r.wroteRevision = intent.Revision
	stored = withoutManagedFields(stored)
	w.mu.Lock()
	if isNewer(stored, r.stored) {
		r.stored = stored
	}
	w.mu.Unlock()
	confirm()
	return nil
}

// reread corrects what is thought to be stored, for the retry.
func (w *jobWriter) reread(ctx context.Context, r *record, wanted *v1alpha1.Ticket) {
	current, err := w.clients.Tickets(wanted.Namespace).Get(ctx, wanted.Name, metav1.GetOptions{})
	w.mu.Lock()
	defer w.mu.Unlock()
	if apierrors.IsNotFound(err) {
		r.stored = nil
	} else if err == nil {
		r.stored = current
	}
}

func withoutManagedFields(ticket *v1alpha1.Ticket) *v1alpha1.Ticket {
	if ticket.ManagedFields == nil {
		return ticket
	}
	lean := *ticket
	lean.ManagedFields = nil
	return &lean
}

// merge returns base with the intent's content, keeping the labels and annotations that others added.
func merge(base *v1alpha1.Ticket, intent engine.Intent) *v1alpha1.Ticket {
	wanted, merged := intent.Ticket, *base
	merged.Namespace = wanted.Namespace
	merged.Name = wanted.Name
	merged.Labels = labels.Merge(base.Labels, wanted.Labels)
	merged.OwnerReferences = jobclient.OwnerReferences(intent.Job)
	merged.Spec = wanted.Spec
	merged.Status = wanted.Status
	return &merged
}

// hasMetadata reports whether the stored Ticket has the intent's labels and owner.
func hasMetadata(stored *v1alpha1.Ticket, intent engine.Intent) bool {
	return labels.SelectorFromValidatedSet(intent.Ticket.Labels).Matches(labels.Set(stored.Labels)) &&
		equality.Semantic.DeepEqual(stored.OwnerReferences, jobclient.OwnerReferences(intent.Job))
}

// sameContent compares as the API server would store, which is with times in seconds.
func sameContent(stored, wanted *v1alpha1.Ticket) bool {
	return storedEquality.DeepEqual(stored.Spec, wanted.Spec) && storedEquality.DeepEqual(stored.Status, wanted.Status)
}

var storedEquality = func() conversion.Equalities {
	equalities := equality.Semantic.Copy()
	utilruntime.Must(equalities.AddFunc(func(a, b metav1.Time) bool { return a.Unix() == b.Unix() }))
	return equalities
}()
