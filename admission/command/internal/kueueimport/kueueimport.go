// Package kueueimport turns Kueue's objects into Queues, and says what it cannot carry over.
package kueueimport

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/gpugate/gpugate/admission/internal/names"
	"github.com/gpugate/gpugate/admission/internal/objectfile"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Result is an import.
type Result struct {
	// Queues has each parent before its children.
	Queues []Queue
	// Notes name what has no counterpart, or behaves otherwise.
	Notes []string
}

// Queue is a Queue and what it stands for.
type Queue struct {
	v1alpha1.Queue
	Origin string
}

type notes struct{ lines []string }

func (n *notes) note(kind, name, format string, args ...any) {
	n.lines = append(n.lines, strings.TrimSpace(kind+" "+name)+": "+fmt.Sprintf(format, args...))
}

// member is a ClusterQueue or a Cohort, in the tree that they form.
type member struct {
	kind, name string
	shares
	// clusterQueue is nil for a Cohort.
	clusterQueue *clusterQueue
	parent       *member
	children     []*member
	queueName    string
}

func (m *member) String() string { return m.kind + " " + m.name }

// importer makes the Queues of one setup.
type importer struct {
	*setup
	quotas *quotaMaker
	taken  sets.Set[string]
	queues []Queue
}

// Import converts the objects, which may include others than Kueue's.
func Import(objects []objectfile.Object) (*Result, error) {
	s, err := read(objects)
	if err != nil {
		return nil, err
	}
	if len(s.clusterQueues) == 0 {
		return nil, errors.New("found no ClusterQueue to import")
	}
	members, err := s.link()
	if err != nil {
		return nil, err
	}
	im := &importer{setup: s, taken: sets.New[string]()}
	if im.quotas, err = newQuotaMaker(s, members); err != nil {
		return nil, err
	}
	// Jobs name ClusterQueues' Queues, so those get their names first.
	for _, m := range members {
		m.queueName = im.freeName(m.name, strings.ToLower(m.kind))
		if m.queueName != m.name {
			s.note(m.kind, m.name, "its Queue is named %s, since its own name is taken or too long", m.queueName)
		}
	}
	for _, m := range members {
		if m.parent != nil {
			continue
		}
		if err := im.convert(m); err != nil {
			return nil, err
		}
	}
	s.noteTheRest()
	slices.Sort(s.lines)
	return &Result{Queues: im.queues, Notes: slices.Compact(s.lines)}, nil
}

// link returns the ClusterQueues and then the Cohorts, which include those that are only named.
func (s *setup) link() ([]*member, error) {
	var members []*member
	cohorts := map[string]*member{}
	var join func(m *member, name string) error
	join = func(m *member, name string) error {
		if name == "" {
			return nil
		}
		if faults := validation.IsDNS1123Subdomain(name); len(faults) > 0 {
			return fmt.Errorf("%s: %q is no valid name for a Cohort", m, name)
		}
		parent, known := cohorts[name]
		if !known {
			parent = &member{kind: "Cohort", name: name}
			cohorts[name] = parent
		}
		for above := parent; above != nil; above = above.parent {
			if above == m {
				return fmt.Errorf("%s is its own ancestor", m)
			}
		}
		m.parent = parent
		parent.children = append(parent.children, m)
		if spec := s.cohorts[name]; spec != nil && !known {
			parent.shares = spec.shares
			return join(parent, cmp.Or(spec.ParentName, spec.Parent))
		}
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(s.clusterQueues)) {
		spec := s.clusterQueues[name]
		m := &member{kind: "ClusterQueue", name: name, shares: spec.shares, clusterQueue: spec}
		members = append(members, m)
		if err := join(m, cmp.Or(spec.CohortName, spec.Cohort)); err != nil {
			return nil, err
		}
	}
	for name := range s.cohorts {
		if cohorts[name] == nil {
			s.note("Cohort", name, "it is left out with its quota, since no ClusterQueue is below it")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(cohorts)) {
		members = append(members, cohorts[name])
	}
	return members, nil
}

// freeName returns a name for a Queue that no other has, and that fits in a label.
func (im *importer) freeName(wanted, suffix string) string {
	name := names.LabelValue(wanted)
	for im.taken.Has(name) {
		wanted += "-" + suffix
		name = names.LabelValue(wanted)
	}
	im.taken.Insert(name)
	return name
}

func (im *importer) add(name, origin string, spec v1alpha1.QueueSpec) {
	queue := Queue{Queue: v1alpha1.Queue{Spec: spec}, Origin: origin}
	queue.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("Queue"))
	queue.Name = name
	im.queues = append(im.queues, queue)
}

// convert adds the Queues of a member and of all below it.
func (im *importer) convert(m *member) error {
	spec := v1alpha1.QueueSpec{Quotas: im.quotas.of(m)}
	im.quotas.noteOverlaps(m)
	if m.parent != nil {
		spec.Parent = m.parent.queueName
		spec.Weight = im.weightOf(m)
	}
	if m.clusterQueue != nil {
		return im.convertClusterQueue(m, spec)
	}
	im.add(m.queueName, m.String(), spec)
	for _, child := range m.children {
		if err := im.convert(child); err != nil {
			return err
		}
	}
	return nil
}

// Write prints the Queues as YAML.
func (r *Result) Write(out io.Writer) error {
	for _, queue := range r.Queues {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&queue.Queue)
		if err != nil {
			return err
		}
		document, err := yaml.Marshal(fields)
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintf(out, "---\n# %s\n%s", queue.Origin, document); err != nil {
			return err
		}
	}
	return nil
}
