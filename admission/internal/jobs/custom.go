package jobs

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/google/cel-go/cel"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// compiledKind is a Kind with its expressions ready to run.
type compiledKind struct {
	Kind
	stopped, finished, priorityClass, deadlineSeconds, managedBy, childPatch *expression

	refuse []*expression
	rules  []*compiledRule
}

type compiledRule struct {
	PodSetRule
	when, count, late, labels, sidecars, volumeClaims *expression
}

func compile(kind Kind) (*compiledKind, error) {
	c := compiler{errs: []error{kind.checkFields()}}
	anyMap := cel.MapType(cel.StringType, cel.DynType)
	k := &compiledKind{
		Kind:            kind,
		stopped:         c.compile("stopped", kind.Stopped, cel.BoolType),
		finished:        c.compile("finished", kind.Finished, cel.BoolType),
		priorityClass:   c.compile("priorityClass", kind.PriorityClass, cel.StringType),
		deadlineSeconds: c.compile("deadlineSeconds", kind.DeadlineSeconds, cel.IntType),
		managedBy:       c.compile("managedBy", kind.ManagedBy, cel.StringType),
	}
	if kind.Child != nil {
		k.childPatch = c.compile("child.patch", kind.Child.Patch, anyMap)
	}
	for i, refusal := range kind.Refuse {
		k.refuse = append(k.refuse, c.compile(fmt.Sprintf("refuse[%d].when", i), refusal.When, cel.BoolType))
	}
	for i, rule := range kind.PodSets {
		field := fmt.Sprintf("podSets[%d].", i)
		k.rules = append(k.rules, &compiledRule{
			PodSetRule:   rule,
			when:         c.compile(field+"when", rule.When, cel.BoolType),
			count:        c.compile(field+"count", rule.Count, cel.IntType),
			late:         c.compile(field+"late", rule.Late, cel.BoolType),
			labels:       c.compile(field+"labels", rule.Labels, anyMap),
			sidecars:     c.compile(field+"sidecars", rule.Sidecars, cel.ListType(cel.DynType)),
			volumeClaims: c.compile(field+"volumeClaims", rule.VolumeClaims, anyMap),
		})
	}
	if err := errors.Join(c.errs...); err != nil {
		return nil, fmt.Errorf("job kind %s: %w", cmp.Or(kind.Kind, "with no name"), err)
	}
	return k, nil
}

// Custom reads a custom resource of one of the reader's kinds. What cannot be
// read becomes the job's Problem. A kind with a child also needs WithChild.
func (r *Reader) Custom(obj *unstructured.Unstructured) *Job {
	kind := r.find(obj.GetAPIVersion(), obj.GetKind())
	job := r.newJob(kind.GroupVersionKind(), obj)
	suspended, _, err := unstructured.NestedBool(obj.Object, path(kind.Suspend)...)
	s := newScope(obj.Object)
	s.err = err

	job.Suspended = suspended
	job.SuspendedByApply = suspended && job.Admission != "" && wasApplied(obj, path(kind.Suspend))
	job.Finished, job.Endless = evaluate(s, kind.finished, false), kind.Finished == ""
	job.FinishedAt = customFinishedAt(obj)
	job.Stopped = suspended && (obj.GetGeneration() <= 1 || evaluate(s, kind.stopped, true))
	job.PriorityClass = evaluate(s, kind.priorityClass, "")
	job.Deadline = seconds(evaluate(s, kind.deadlineSeconds, int64(0)))
	job.ManagedBy = evaluate(s, kind.managedBy, "")
	for i, when := range kind.refuse {
		if evaluate(s, when, false) {
			job.refuse("%s", kind.Refuse[i].Message)
		}
	}
	if err := cmp.Or(s.err, kind.readPodSets(job, obj)); err != nil {
		job.refuse("%v", err)
	}
	return job
}

func (k *compiledKind) readPodSets(job *Job, obj *unstructured.Unstructured) error {
	sites, err := k.sites(obj)
	if err != nil {
		return err
	}
	if len(sites) == 0 && k.Child == nil {
		return errors.New("it has no pod template")
	}
	for _, site := range sites {
		if err := site.read(job); err != nil {
			return fmt.Errorf("pod set %q: %w", site.name, err)
		}
	}
	return nil
}

// WithChild returns the job with the pod sets of the child that its controller
// has rendered it into, which is nil until there is one.
func (j *Job) WithChild(child *Job, rule *ChildRule) *Job {
	job := *j
	if child == nil {
		job.refuse("its pods are not known until its controller has made a %s for it", rule.Kind)
		return &job
	}
	job.PodSets = child.PodSets
	job.PriorityClass = cmp.Or(job.PriorityClass, child.PriorityClass)
	job.Stopped = job.Stopped && child.Stopped
	if child.Problem != "" {
		job.refuse("its %s: %s", rule.Kind, child.Problem)
	}
	return &job
}
