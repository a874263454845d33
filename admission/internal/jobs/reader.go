package jobs

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/stored"
)

// KueueQueueLabel names the LocalQueue of a job that is submitted to Kueue.
const KueueQueueLabel = "kueue.x-k8s.io/queue-name"

// Reader reads the jobs of some kinds. It is safe for concurrent use.
type Reader struct {
	kinds       map[schema.GroupKind]*compiledKind
	queueLabels []string
}

// NewReader checks the kinds, of which a later one replaces an earlier one of
// the same group and name. queueLabels name a queue where gpugate's label does not.
func NewReader(kinds []Kind, queueLabels []string) (*Reader, error) {
	r := &Reader{kinds: map[schema.GroupKind]*compiledKind{}, queueLabels: []string{v1alpha1.LabelQueue}}
	for _, label := range queueLabels {
		if errs := validation.IsQualifiedName(label); len(errs) > 0 {
			return nil, fmt.Errorf("queue label %q: %s", label, errs[0])
		}
		if !slices.Contains(r.queueLabels, label) {
			r.queueLabels = append(r.queueLabels, label)
		}
	}
	for _, kind := range kinds {
		compiled, err := compile(kind)
		if err != nil {
			return nil, err
		}
		r.kinds[kind.GroupVersionKind().GroupKind()] = compiled
	}
	for _, kind := range r.kinds {
		if kind.Child == nil {
			continue
		}
		if child := r.find(kind.Child.APIVersion, kind.Child.Kind); child == nil || len(child.PodSets) == 0 {
			return nil, fmt.Errorf("job kind %s: child: %s must be one of the kinds, and have podSets", kind.Kind.Kind, kind.Child.Kind)
		}
	}
	return r, nil
}

// Read reads a job as it is written in a file. It needs neither a queue label
// nor the API server's defaults.
func Read(kinds []Kind, obj *unstructured.Unstructured) (*Job, error) {
	r, err := NewReader(kinds, nil)
	if err != nil {
		return nil, err
	}
	kind := r.find(obj.GetAPIVersion(), obj.GetKind())
	if kind == nil && IsService(obj.GroupVersionKind()) {
		return r.readService(obj)
	}
	if kind == nil || !kind.isWrittenAs(obj.GetAPIVersion()) {
		var known []string
		for _, k := range r.Kinds() {
			known = append(known, k.APIVersion+" "+k.Kind)
		}
		return nil, fmt.Errorf("%w %s %s; the known ones are %s", ErrUnknownKind, obj.GetAPIVersion(), obj.GetKind(), strings.Join(known, ", "))
	}
	switch obj.GroupVersionKind() {
	case BatchJob:
		var job batchv1.Job
		if err := decode(obj.Object, &job); err != nil {
			return nil, fmt.Errorf("reading Job %s: %w", obj.GetName(), err)
		}
		return r.Batch(&job), nil
	case PlainPod:
		var pod corev1.Pod
		if err := decode(obj.Object, &pod); err != nil {
			return nil, fmt.Errorf("reading Pod %s: %w", obj.GetName(), err)
		}
		return r.member(&pod).asWritten(), nil
	default:
		return r.Custom(obj), nil
	}
}

var preRelease = regexp.MustCompile(`(alpha|beta)\d+$`)

// isWrittenAs accepts any pre-release of a custom kind's major version, which one CRD serves. Another major
// version may be another operator's: kubeflow.org/v1 MPIJob is the Training Operator's, and is not queued.
func (k *Kind) isWrittenAs(apiVersion string) bool {
	return apiVersion == k.APIVersion || k.Suspend != "" && preRelease.ReplaceAllString(apiVersion, "") == preRelease.ReplaceAllString(k.APIVersion, "")
}

// ErrUnknownKind is Read's error for an object that is no job.
var ErrUnknownKind = errors.New("unknown job kind")

// decode is slower than the unstructured converter, but its errors name the field.
func decode(value, into any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	err = json.Unmarshal(data, into)
	// The error of a quantity names neither the field nor the value.
	isQuantity := errors.Is(err, resource.ErrFormatWrong) || errors.Is(err, resource.ErrSuffix) || errors.Is(err, resource.ErrNumeric)
	var fields map[string]any
	if isQuantity && json.Unmarshal(data, &fields) == nil {
		if faults := stored.Prune(fields, into); len(faults) > 0 {
			return errors.New(faults[0])
		}
	}
	return err
}

// Kinds returns the kinds in the order of their names.
func (r *Reader) Kinds() []*Kind {
	var kinds []*Kind
	for _, kind := range r.kinds {
		kinds = append(kinds, &kind.Kind)
	}
	slices.SortFunc(kinds, func(a, b *Kind) int { return strings.Compare(a.Kind+a.APIVersion, b.Kind+b.APIVersion) })
	return kinds
}

// Kind returns the kind with that group and name, in whichever version, or nil.
func (r *Reader) Kind(apiVersion, kind string) *Kind {
	if found := r.find(apiVersion, kind); found != nil {
		return &found.Kind
	}
	return nil
}

func (r *Reader) find(apiVersion, kind string) *compiledKind {
	return r.kinds[schema.FromAPIVersionAndKind(apiVersion, kind).GroupKind()]
}

// QueueLabels returns the labels that name a queue, strongest first.
func (r *Reader) QueueLabels() []string { return slices.Clone(r.queueLabels) }

// Queued reports whether the object asks for a queue as a job in its own right.
//
// What a job controls never does, although operators copy labels to it. That
// holds even if the parent has no label: its controller owns the child's switch,
// and would undo every suspension.
func (r *Reader) Queued(obj metav1.Object) bool {
	_, labelled := r.queue(obj)
	return labelled && obj.GetDeletionTimestamp() == nil && !r.isChild(obj)
}

func (r *Reader) isChild(obj metav1.Object) bool {
	parent := metav1.GetControllerOfNoCopy(obj)
	// A pod that launches jobs does not run them.
	return parent != nil && parent.Kind != PlainPod.Kind && r.find(parent.APIVersion, parent.Kind) != nil
}

func (r *Reader) queue(obj metav1.Object) (name string, labelled bool) {
	labels := obj.GetLabels()
	for _, label := range r.queueLabels {
		if name, ok := labels[label]; ok {
			return name, true
		}
	}
	return "", false
}

// newJob reads what all kinds have in common.
func (r *Reader) newJob(gvk schema.GroupVersionKind, obj metav1.Object) *Job {
	job := &Job{
		Ref:             v1alpha1.JobReference{APIVersion: gvk.GroupVersion().String(), Kind: gvk.Kind, Name: obj.GetName(), UID: obj.GetUID()},
		Namespace:       obj.GetNamespace(),
		ResourceVersion: obj.GetResourceVersion(),
		Created:         obj.GetCreationTimestamp().Time,
		Labels:          obj.GetLabels(),
		Annotations:     without(obj.GetAnnotations(), corev1.LastAppliedConfigAnnotation),
	}
	job.Admission = job.Annotations[v1alpha1.AnnotationAdmission]
	var labelled bool
	job.Queue, labelled = r.queue(obj)
	if _, both := job.Labels[KueueQueueLabel]; both && labelled {
		job.refuse("it names both a gpugate queue and a Kueue queue (%s); remove one of the labels", KueueQueueLabel)
	}
	return job
}

// refuse records a problem, unless the job has one already.
func (j *Job) refuse(format string, args ...any) {
	if j.Problem == "" {
		j.Problem = fmt.Sprintf(format, args...)
	}
}

// without returns a copy of m that lacks the keys, or nil if nothing is left.
func without(m map[string]string, keys ...string) map[string]string {
	m = maps.Clone(m)
	for _, key := range keys {
		delete(m, key)
	}
	if len(m) == 0 {
		return nil
	}
	return m
}
