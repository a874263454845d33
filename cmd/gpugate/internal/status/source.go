package status

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/cmd/gpugate/internal/kube"
	"github.com/gpugate/gpugate/internal/stored"
)

// Source makes Reports from as much of a cluster as its user may see.
type Source struct {
	Client client.Client
	// Namespace, if set, is the only one whose jobs are shown.
	Namespace string
	// OwnNamespace is where to look for jobs if looking everywhere is forbidden.
	OwnNamespace        string
	ControllerNamespace string

	watched client.Reader
	// ticketsIn is set once listing all Tickets has been refused.
	ticketsIn string
	forbidden []string
}

// Report reads the cluster.
func (s *Source) Report(ctx context.Context, now time.Time) (*Report, error) {
	var o objects
	kinds := []struct {
		name string
		list client.ObjectList
	}{{"Queues", &o.queues}, {"Tickets", &o.tickets}, {"GPUPools", &o.pools}, {"ReadinessRules", &o.rules}, {"Nodes", &o.nodes}}
	for _, kind := range kinds {
		if slices.Contains(s.forbidden, kind.name) {
			continue
		}
		err := s.list(ctx, kind.list)
		if apierrors.IsForbidden(err) && kind.list == &o.tickets {
			s.ticketsIn = s.OwnNamespace
			err = s.list(ctx, kind.list)
		}
		switch {
		// With nothing at all to show, the refusal is the answer.
		case apierrors.IsForbidden(err) && len(s.forbidden) < len(kinds)-1:
			s.forbidden = append(s.forbidden, kind.name)
		case meta.IsNoMatchError(err):
			return nil, errors.New("gpugate is not installed in this cluster: it has no CRD for " + kind.name)
		case err != nil:
			return nil, fmt.Errorf("listing %s: %w", kind.name, err)
		}
	}
	if slices.ContainsFunc(o.queues.Items, func(queue v1alpha1.Queue) bool { return len(queue.Spec.Workers) > 0 }) {
		// They are few, so they need no watch, which a user without the right could not start.
		if err := s.Client.List(ctx, &o.workers); err != nil && !apierrors.IsForbidden(err) {
			return nil, fmt.Errorf("listing WorkerClusters: %w", err)
		}
	}
	o.allTickets = s.ticketsIn == ""
	report := o.report(s.Namespace)
	report.Warnings = append(s.warnings(ctx, now), stored.Faults(&o.queues, &o.pools, &o.rules, &o.workers, &o.tickets)...)
	return report, nil
}

func (s *Source) list(ctx context.Context, list client.ObjectList) error {
	if s.watched != nil {
		return s.watched.List(ctx, list, client.UnsafeDisableDeepCopy)
	}
	// A namespace means nothing to the kinds other than Tickets.
	return s.Client.List(ctx, list, client.InNamespace(s.ticketsIn))
}

func (s *Source) warnings(ctx context.Context, now time.Time) []string {
	var warnings []string
	if len(s.forbidden) > 0 {
		warnings = append(warnings, "you may not list "+strings.Join(s.forbidden, ", ")+", so they are left out")
	}
	if s.ticketsIn != "" && !slices.Contains(s.forbidden, "Tickets") {
		warnings = append(warnings, "you may list only the jobs of namespace "+s.ticketsIn+", so positions are unknown")
	}
	// Asked anew each time, this also shows when a watch has lost the server.
	switch lease, err := kube.Lease(ctx, s.Client, s.ControllerNamespace); {
	case err != nil && !apierrors.IsForbidden(err):
		warnings = append(warnings, fmt.Sprintf("this may be out of date: %v", err))
	case lease != nil && kube.Holder(lease, now) == "":
		warnings = append(warnings, "no controller holds the lease, so this may be out of date")
	}
	return warnings
}

// Watch makes later Reports come from watches, which last as long as the
// context. Call Report first: it learns what the user may see.
func (s *Source) Watch(ctx context.Context, config *rest.Config) error {
	options := cache.Options{Scheme: s.Client.Scheme(), Mapper: s.Client.RESTMapper(), DefaultTransform: cache.TransformStripManagedFields()}
	if s.ticketsIn != "" {
		options.DefaultNamespaces = map[string]cache.Config{s.ticketsIn: {}}
	}
	watched, err := cache.New(config, options)
	if err != nil {
		return err
	}
	// Start fails only when it is called twice.
	go func() { _ = watched.Start(ctx) }()
	watched.WaitForCacheSync(ctx)
	s.watched = watched
	return nil
}
