// Package quota keeps the tree of Queues and the ledger of what each one uses,
// and says whose turn it is and who may take from whom.
package quota

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/stored"
)

// Tree is the Queues as they are at one moment. It never changes: build another.
type Tree struct {
	queues map[string]*Queue
	sorted []*Queue
	// reclaims and preempts are true if any queue has such a policy.
	reclaims, preempts bool
	withHalfLife       []*Queue
}

// Queue is a node of the tree.
type Queue struct {
	Name   string
	Spec   *v1alpha1.QueueSpec
	Quotas []*Quota
	// Path is the queue and then its ancestors, as far as they exist.
	Path     []*Queue
	Children []*Queue
	// Fault is nil for a queue that is set up correctly.
	Fault *Fault

	namespaces labels.Selector
	// accelerators counts every device, with or without a quota, for fair sharing.
	accelerators *Quota
	// rationed counts the devices that any queue has a quota for.
	rationed *Quota
	// weight is in thousandths, like a number of devices.
	weight int64
}

// Fault is a mistake in a Queue.
type Fault struct {
	Reason, Message string
}

// Blocks reports whether the fault stops the queue from admitting jobs.
func (f *Fault) Blocks() bool {
	return f != nil && f.Reason != v1alpha1.ReasonGuaranteesExceedParent && f.Reason != v1alpha1.ReasonNoParentMax
}

// NewTree links the queues. extendedResources maps each DeviceClass that has an
// extendedResourceName to it.
func NewTree(objects map[string]*v1alpha1.Queue, extendedResources map[string]string) *Tree {
	t := &Tree{queues: make(map[string]*Queue, len(objects))}
	rationed := &Quota{classes: sets.New[string](), aliases: sets.New[corev1.ResourceName]()}
	for _, name := range slices.Sorted(maps.Keys(objects)) {
		queue := newQueue(objects[name], extendedResources)
		queue.rationed = rationed
		for _, quota := range queue.Quotas {
			if quota.CountsDevices() {
				maps.Copy(rationed.classes, quota.classes)
				maps.Copy(rationed.aliases, quota.aliases)
			}
		}
		t.queues[name] = queue
		t.sorted = append(t.sorted, queue)
		t.reclaims = t.reclaims || queue.Spec.Preemption.Reclaim
		t.preempts = t.preempts || t.reclaims || queue.Spec.Preemption.WithinQueue
	}
	for _, queue := range t.sorted {
		t.link(queue)
		if queue.HalfLife() > 0 {
			t.withHalfLife = append(t.withHalfLife, queue)
		}
	}
	for _, queue := range t.sorted {
		if queue.Fault == nil {
			queue.Fault = cmp.Or(queue.checkGuarantees(), queue.linkLenders())
		}
	}
	return t
}

func newQueue(object *v1alpha1.Queue, extendedResources map[string]string) *Queue {
	queue := &Queue{Name: object.Name, Spec: &object.Spec, namespaces: labels.Everything()}
	queue.accelerators = &Quota{Queue: queue, anyAccelerator: true}
	for i := range object.Spec.Quotas {
		quota := newQuota(queue, &object.Spec.Quotas[i], extendedResources)
		queue.Quotas = append(queue.Quotas, quota)
		if quota.CountsDevices() {
			queue.accelerators.Min += quota.Min
		}
	}
	queue.weight = max(queue.accelerators.Min, 1000)
	if weight := object.Spec.Weight; weight != nil {
		queue.weight = queue.accelerators.amount(*weight, Unlimited)
	}
	if object.Spec.NamespaceSelector != nil {
		selector, err := metav1.LabelSelectorAsSelector(object.Spec.NamespaceSelector)
		if err != nil {
			selector = labels.Nothing()
			queue.Fault = &Fault{v1alpha1.ReasonInvalidSelector, fmt.Sprintf("queue %s has an invalid namespaceSelector: %v", queue.Name, err)}
		}
		queue.namespaces = selector
	}
	if fault := stored.Fault(object); fault != "" {
		queue.Fault = &Fault{v1alpha1.ReasonInvalid, fmt.Sprintf("queue %s: %s", queue.Name, fault)}
	}
	return queue
}

func (t *Tree) link(queue *Queue) {
	if parent := t.queues[queue.Spec.Parent]; parent != nil {
		parent.Children = append(parent.Children, queue)
	}
	queue.Path = []*Queue{queue}
	for last := queue; last.Spec.Parent != ""; {
		parent := t.queues[last.Spec.Parent]
		if parent == nil {
			queue.Fault = &Fault{v1alpha1.ReasonParentNotFound, fmt.Sprintf("queue %s names the parent %q, which does not exist", last.Name, last.Spec.Parent)}
			return
		}
		if slices.Contains(queue.Path, parent) {
			queue.Fault = &Fault{v1alpha1.ReasonCycle, "the parents form a cycle: " + strings.Join(append(queue.PathNames(), parent.Name), " -> ")}
			return
		}
		queue.Path = append(queue.Path, parent)
		last = parent
	}
}

// checkGuarantees compares each quota with the children's of the same name.
func (q *Queue) checkGuarantees() *Fault {
	for _, quota := range q.Quotas {
		var promised int64
		for _, child := range q.Children {
			for _, other := range child.Quotas {
				if other.Name == quota.Name {
					promised += other.Min
				}
			}
		}
		available, field := quota.Min, "min"
		if available == 0 {
			available, field = quota.Max, "max"
		}
		if promised > available {
			return &Fault{v1alpha1.ReasonGuaranteesExceedParent, fmt.Sprintf("the children are guaranteed %s of %s, above this queue's %s of %s",
				quota.Format(promised), quota.Name, field, quota.Format(available))}
		}
	}
	return nil
}

// Queue returns the named queue, or nil.
func (t *Tree) Queue(name string) *Queue { return t.queues[name] }

// Queues returns every queue, by name.
func (t *Tree) Queues() []*Queue { return t.sorted }

// HasReclaim reports whether any queue's jobs may evict another's.
func (t *Tree) HasReclaim() bool { return t.reclaims }

// HasPreemption reports whether any queue's jobs may evict at all.
func (t *Tree) HasPreemption() bool { return t.preempts }

// WithHalfLife returns the queues whose past use counts.
func (t *Tree) WithHalfLife() []*Queue { return t.withHalfLife }

// Resolve returns the queues that bind a job admitted under the recorded path.
// The tree as it is now decides; the record bridges queues that were deleted.
func (t *Tree) Resolve(recorded []string) []*Queue {
	var path []*Queue
	for i := 0; i < len(recorded); i++ {
		queue := t.queues[recorded[i]]
		if queue == nil || slices.Contains(path, queue) {
			continue
		}
		if path == nil {
			path = slices.Clip(queue.Path)
		} else {
			// A former ancestor may since have moved below a queue that pays already.
			path = append(path, slices.DeleteFunc(slices.Clone(queue.Path), func(q *Queue) bool { return slices.Contains(path, q) })...)
		}
		missing := slices.Index(recorded, path[len(path)-1].Spec.Parent)
		if missing <= i {
			break
		}
		i = missing
	}
	return path
}

// PathNames returns the names of Path.
func (q *Queue) PathNames() []string {
	names := make([]string, len(q.Path))
	for i, queue := range q.Path {
		names[i] = queue.Name
	}
	return names
}

// Refuses returns the queue on the path that does not take jobs from a namespace
// with these labels, or nil.
func (q *Queue) Refuses(namespaceLabels map[string]string) *Queue {
	for _, queue := range q.Path {
		if !queue.namespaces.Matches(labels.Set(namespaceLabels)) {
			return queue
		}
	}
	return nil
}

// StoppedBy returns the queue on the path that has one of the policies, or nil.
func (q *Queue) StoppedBy(policies ...v1alpha1.StopPolicy) *Queue {
	for _, queue := range q.Path {
		if slices.Contains(policies, queue.Spec.StopPolicy) {
			return queue
		}
	}
	return nil
}

// MaxPriority returns the lowest cap on the path.
func (q *Queue) MaxPriority() int32 {
	highest := int32(math.MaxInt32)
	for _, queue := range q.Path {
		highest = min(highest, ptr.Deref(queue.Spec.MaxPriority, highest))
	}
	return highest
}
