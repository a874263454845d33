package fleet

import (
	"context"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"

	"github.com/gpugate/gpugate/admission/internal/clients"
	"github.com/gpugate/gpugate/admission/internal/dispatch"
	"github.com/gpugate/gpugate/admission/internal/watch"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

const (
	// pingInterval and requestTimeout bound how long a dead worker goes unnoticed.
	pingInterval   = 3 * time.Second
	requestTimeout = 10 * time.Second
)

var tickets = v1alpha1.GroupVersion.WithResource("tickets")

// session is one unbroken connection to a worker.
type session struct {
	fleet        *Fleet
	name, origin string
	api          *clients.Set
	metadata     metadata.Interface
	queue        workqueue.TypedRateLimitingInterface[dispatch.Key]
}

func newSession(fleet *Fleet, name, origin string, config *rest.Config) (s *session, err error) {
	s = &session{fleet: fleet, name: name, origin: origin}
	if s.api, err = clients.New(config); err != nil {
		return nil, err
	}
	s.metadata, err = metadata.NewForConfig(config)
	return s, err
}

func (s *session) selector() string { return v1alpha1.LabelOrigin + "=" + s.origin }

func (s *session) canList(ctx context.Context, resource schema.GroupVersionResource) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := s.metadata.Resource(resource).List(ctx, metav1.ListOptions{LabelSelector: s.selector(), Limit: 1})
	return err
}

// ping checks that the worker answers, has gpugate, and grants what the watches need.
func (s *session) ping(ctx context.Context) error {
	err := s.canList(ctx, tickets)
	if apierrors.IsNotFound(err) {
		return faultf(v1alpha1.ReasonCRDNotInstalled, "the worker has no Ticket CRD: install gpugate there")
	}
	if err == nil {
		err = s.canList(ctx, dispatch.Jobs)
	}
	return err
}

// run works until ctx ends, the kubeconfig changes or a ping fails, which is its only
// error. Nothing of the session goes on afterwards.
func (s *session) run(ctx context.Context, rotated <-chan struct{}) error {
	var working sync.WaitGroup
	defer working.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	s.queue = newQueue[dispatch.Key]()
	defer s.enlist()()
	working.Go(func() { work(ctx, "gpugate-dispatch-copies", s.queue, s.sync) })
	s.watch(ctx, dispatch.Jobs)
	s.watch(ctx, tickets)

	for hasJobSets := false; ; {
		// A worker need not have JobSet, and may get it at any time.
		if !hasJobSets && s.canList(ctx, dispatch.JobSets) == nil {
			hasJobSets = true
			s.watch(ctx, dispatch.JobSets)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-rotated:
			return nil
		case <-time.After(pingInterval):
		}
		if err := s.ping(ctx); err != nil {
			return fmt.Errorf("lost the connection: %w", err)
		}
	}
}

// enlist has the session told of orders, those that there are included.
func (s *session) enlist() (leave func()) {
	f := s.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sessions[s.name] = s
	for _, order := range f.orders {
		if order.Concerns(s.name) {
			s.queue.Add(order.Key)
		}
	}
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.sessions, s.name)
	}
}

// watch only says which copy to look at. What is done to it rests on fresh reads.
func (s *session) watch(ctx context.Context, resource schema.GroupVersionResource) {
	look := func(obj any) {
		object := obj.(metav1.Object)
		if resource != tickets {
			s.queue.Add(dispatch.Key{Resource: resource, Namespace: object.GetNamespace(), Name: object.GetName()})
		} else if job := metav1.GetControllerOfNoCopy(object); job != nil {
			if key, ok := dispatch.KeyOf(job.APIVersion, job.Kind, object.GetNamespace(), job.Name); ok {
				s.queue.Add(key)
			}
		}
	}
	watch.Start(ctx, s.metadata.Resource(resource), watch.Options{Example: &metav1.PartialObjectMetadata{}, Labels: s.selector(), Set: look, Delete: look})
}
