package status

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Story is what has happened to one job.
type Story struct {
	QueuedJob
	QueuedAt metav1.Time           `json:"queuedAt"`
	Status   v1alpha1.TicketStatus `json:"status"`
	// Events are oldest first. The API server drops them after a while, an hour by default.
	Events          []Event `json:"events"`
	EventsForbidden bool    `json:"eventsForbidden,omitempty"`
}

// Event is an event on a job.
type Event struct {
	At      metav1.Time `json:"at"`
	Reason  string      `json:"reason"`
	Message string      `json:"message"`
}

// Story reads a Ticket and its job's events. It may run alongside any other method.
func (s *Source) Story(ctx context.Context, key client.ObjectKey) (*Story, error) {
	var ticket v1alpha1.Ticket
	if err := s.client.Get(ctx, key, &ticket); err != nil {
		return nil, err
	}
	var events corev1.EventList
	err := s.client.List(ctx, &events, client.InNamespace(key.Namespace), client.MatchingFields{"involvedObject.uid": string(ticket.Spec.JobRef.UID)})
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	story := &Story{QueuedJob: queuedJobOf(&ticket), QueuedAt: queuedAt(&ticket), Status: ticket.Status, Events: []Event{}, EventsForbidden: err != nil}
	for _, event := range events.Items {
		story.Events = append(story.Events, Event{cmp.Or(event.LastTimestamp, event.CreationTimestamp), event.Reason, event.Message})
	}
	slices.SortStableFunc(story.Events, func(a, b Event) int { return a.At.Compare(b.At.Time) })
	return story, nil
}
