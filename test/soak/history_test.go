package soak

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/testenv"
)

// change is one write to the cluster.
type change struct {
	revision int64
	object   client.Object
	deleted  bool
}

// history joins five watches into the one order in which etcd made the writes. A change is
// checked only once every watch has passed it, so the checker sees states that really existed.
type history struct {
	journal *journal

	mu      sync.Mutex
	reached []int64
	pending []change
	checker *checker
	err     error
}

func watchHistory(t *testing.T, c *testenv.Cluster, j *journal) *history {
	lists := []client.ObjectList{&batchv1.JobList{}, &v1alpha1.TicketList{}, &corev1.PodList{}, &corev1.NodeList{}, &resourcev1.ResourceClaimList{}}
	h := &history{journal: j, reached: make([]int64, len(lists)), checker: newChecker()}
	start := currentRevision(c)
	for i, list := range lists {
		go func() {
			from := start
			wait.UntilWithContext(t.Context(), func(ctx context.Context) { from = h.follow(ctx, c.Client, list, i, from) }, 200*time.Millisecond)
		}()
	}
	return h
}

// follow watches from a revision until the watch ends, and returns how far it got.
func (h *history) follow(ctx context.Context, c client.WithWatch, list client.ObjectList, stream int, from int64) int64 {
	watcher, err := c.Watch(ctx, list, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: fmt.Sprint(from)}})
	if err != nil {
		return from
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		if event.Type == watch.Error {
			if err := apierrors.FromObject(event.Object); apierrors.IsResourceExpired(err) {
				h.mu.Lock()
				h.err = cmp.Or(h.err, fmt.Errorf("the history has a gap: %w", err))
				h.mu.Unlock()
			}
			break
		}
		object := event.Object.(client.Object)
		from = revisionOf(object.GetResourceVersion())
		h.add(stream, change{from, object, event.Type == watch.Deleted})
	}
	return from
}

func (h *history) add(stream int, c change) {
	h.journal.record(c)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reached[stream] = c.revision
	at, _ := slices.BinarySearchFunc(h.pending, c, func(a, b change) int { return cmp.Compare(a.revision, b.revision) })
	h.pending = slices.Insert(h.pending, at, c)
	for complete := slices.Min(h.reached); len(h.pending) > 0 && h.pending[0].revision <= complete; h.pending = h.pending[1:] {
		if err := h.checker.apply(h.pending[0]); err != nil && h.err == nil {
			h.err = fmt.Errorf("at revision %d: %w", h.pending[0].revision, err)
		}
	}
}

func (h *history) violation() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.err
}

func (h *history) checkedUpTo(revision int64) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if slices.Min(h.reached) < revision {
		return fmt.Errorf("the watches have reached the revisions %v, and not all %d", h.reached, revision)
	}
	return nil
}

func (h *history) totals() totals {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.checker.totals
}

func currentRevision(c *testenv.Cluster) int64 {
	var list corev1.NamespaceList
	c.List(&list)
	return revisionOf(list.ResourceVersion)
}

// revisionOf relies on the sandbox keeping every resource in one etcd.
func revisionOf(resourceVersion string) int64 {
	revision, _ := strconv.ParseInt(resourceVersion, 10, 64)
	return revision
}
