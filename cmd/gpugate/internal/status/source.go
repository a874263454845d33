package status

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/cmd/gpugate/internal/kube"
	"github.com/gpugate/gpugate/internal/accounting"
	"github.com/gpugate/gpugate/internal/stored"
)

// leaseTimeout is how long the server may take to answer before it counts as out of reach.
const leaseTimeout = 5 * time.Second

// Source makes Reports from as much of a cluster as its user may see. Report and
// Overview must not run at once.
type Source struct {
	Filter              Filter
	ControllerNamespace string

	config *rest.Config
	client client.Client
	// ownNamespace is where to look for jobs if looking everywhere is forbidden.
	ownNamespace string
	watched      client.Reader
	// ticketsIn is set once listing all Tickets has been refused.
	ticketsIn  string
	forbidden  []string
	gpuClasses accounting.Classes
}

// Connect must be called first.
func (s *Source) Connect(flags kube.Flags) (err error) {
	if s.config, err = flags.ToRESTConfig(); err != nil {
		return err
	}
	if s.client, err = flags.Client(); err != nil {
		return err
	}
	s.ownNamespace, _, err = flags.ToRawKubeConfigLoader().Namespace()
	return err
}

// Report reads the cluster.
func (s *Source) Report(ctx context.Context, now time.Time) (*Report, error) {
	o, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	report := o.report(s.Filter)
	report.Warnings, err = s.warnings(ctx, o, now)
	if err != nil {
		report.Warnings = append(report.Warnings, fmt.Sprintf("this may be out of date: %v", err))
	}
	return report, nil
}

// listing is a kind of object, and where to put its items.
type listing struct {
	kind string
	list client.ObjectList
}

func (s *Source) read(ctx context.Context) (*objects, error) {
	var o objects
	listings := []listing{{"Queues", &o.queues}, {"Tickets", &o.tickets}, {"GPUPools", &o.pools}, {"ReadinessRules", &o.rules}, {"Nodes", &o.nodes}}
	if err := s.listAll(ctx, listings); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(listings, func(l listing) bool { return s.mayList(l.kind) }) {
		return nil, fmt.Errorf("listing Tickets in namespace %s is forbidden, and so is all else that is shown here; pass -n to name your namespace", s.ticketsIn)
	}
	if _, exists := o.parents()[s.Filter.Queue]; s.Filter.Queue != "" && !exists && s.mayList("Queues") && s.watched == nil {
		return nil, fmt.Errorf("queue %q does not exist", s.Filter.Queue)
	}
	if slices.ContainsFunc(o.queues.Items, func(queue v1alpha1.Queue) bool { return len(queue.Spec.Workers) > 0 }) {
		// They are few, so they need no watch, which a user without the right could not start.
		if err := s.client.List(ctx, &o.workers); err != nil && !apierrors.IsForbidden(err) {
			return nil, fmt.Errorf("listing WorkerClusters: %w", err)
		}
	}
	if s.gpuClasses == nil {
		s.gpuClasses = s.readGPUClasses(ctx)
	}
	o.gpuClasses = s.gpuClasses
	o.allTickets = s.ticketsIn == ""
	return &o, nil
}

// readGPUClasses returns none if they cannot be read.
func (s *Source) readGPUClasses(ctx context.Context) accounting.Classes {
	classes := accounting.Classes{}
	var list resourcev1.DeviceClassList
	if s.client.List(ctx, &list) == nil {
		for i := range list.Items {
			classes.Set(&list.Items[i])
		}
	}
	return classes
}

// listAll leaves empty the lists that the user may not read.
func (s *Source) listAll(ctx context.Context, listings []listing) error {
	for _, l := range listings {
		if !s.mayList(l.kind) {
			continue
		}
		err := s.list(ctx, l.list)
		if apierrors.IsForbidden(err) && l.kind == "Tickets" {
			s.ticketsIn = s.ownNamespace
			err = s.list(ctx, l.list)
		}
		switch {
		case apierrors.IsForbidden(err):
			s.forbidden = append(s.forbidden, l.kind)
		case meta.IsNoMatchError(err):
			return errors.New("gpugate is not installed in this cluster: it does not serve " + l.kind)
		case err != nil:
			return fmt.Errorf("listing %s: %w", l.kind, err)
		}
	}
	return nil
}

func (s *Source) mayList(kind string) bool { return !slices.Contains(s.forbidden, kind) }

var notEnded = fields.ParseSelectorOrDie("status.phase!=Succeeded,status.phase!=Failed")

func (s *Source) list(ctx context.Context, list client.ObjectList) error {
	if s.watched != nil {
		return s.watched.List(ctx, list, client.UnsafeDisableDeepCopy)
	}
	switch list.(type) {
	case *v1alpha1.TicketList:
		return s.client.List(ctx, list, client.InNamespace(s.ticketsIn))
	case *corev1.PodList:
		return s.client.List(ctx, list, client.MatchingFieldsSelector{Selector: notEnded})
	default:
		return s.client.List(ctx, list)
	}
}

// warnings asks the server anew each time, so its error also shows when the watches have lost it.
func (s *Source) warnings(ctx context.Context, o *objects, now time.Time) (warnings []string, unreachable error) {
	if len(s.forbidden) > 0 {
		warnings = append(warnings, "you may not list "+strings.Join(s.forbidden, ", ")+", so they are left out")
	}
	if !s.mayList("Queues") {
		warnings = append(warnings, "the ClusterRole gpugate-queue-reader would show you each Queue's quota and use")
	}
	if s.ticketsIn != "" && s.mayList("Tickets") {
		warnings = append(warnings, "you may list only the jobs of namespace "+s.ticketsIn)
	}
	warnings = append(warnings, stored.Faults(&o.queues, &o.pools, &o.rules, &o.workers, &o.tickets)...)

	ctx, cancel := context.WithTimeout(ctx, leaseTimeout)
	defer cancel()
	switch lease, err := kube.Lease(ctx, s.client, s.ControllerNamespace); {
	case err != nil && !apierrors.IsForbidden(err):
		return warnings, err
	case lease != nil && kube.Holder(lease, now) == "":
		warnings = append(warnings, "no controller holds the lease, so this may be out of date")
	}
	return warnings, nil
}

// Watch makes later Reports and Overviews come from watches, which last as long as
// the context. Make one first: that learns what the user may see.
func (s *Source) Watch(ctx context.Context) error {
	log.SetLogger(klog.NewKlogr())
	tickets := cache.ByObject{}
	if s.ticketsIn != "" {
		tickets.Namespaces = map[string]cache.Config{s.ticketsIn: {}}
	}
	watched, err := cache.New(s.config, cache.Options{
		Scheme: s.client.Scheme(), Mapper: s.client.RESTMapper(), DefaultTransform: trim,
		ByObject: map[client.Object]cache.ByObject{&v1alpha1.Ticket{}: tickets, &corev1.Pod{}: {Field: notEnded}},
	})
	if err != nil {
		return err
	}
	// Start fails only when it is called twice.
	go func() { _ = watched.Start(ctx) }()
	watched.WaitForCacheSync(ctx)
	s.watched = watched
	return nil
}
