package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/kueue"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// A CronJob stands for the Jobs that it makes, and a pod group for its pods.
var (
	cronJob  = batchv1.SchemeGroupVersion.WithKind("CronJob")
	podGroup = corev1.SchemeGroupVersion.WithKind(jobs.PodGroupKind)
)

type object = unstructured.Unstructured

// reference is a parsed KIND/NAME.
type reference struct {
	kind schema.GroupVersionKind
	name string
}

// explainable returns the kinds that a reference may name.
func explainable(reader *jobs.Reader) []*jobs.Kind {
	return append(reader.Kinds(),
		&jobs.Kind{APIVersion: jobs.Deployment.GroupVersion().String(), Kind: jobs.Deployment.Kind, Resource: "deployments"},
		&jobs.Kind{APIVersion: jobs.StatefulSet.GroupVersion().String(), Kind: jobs.StatefulSet.Kind, Resource: "statefulsets"},
		&jobs.Kind{APIVersion: jobs.LeaderWorkerSet.GroupVersion().String(), Kind: jobs.LeaderWorkerSet.Kind, Resource: "leaderworkersets"},
		&jobs.Kind{APIVersion: cronJob.GroupVersion().String(), Kind: cronJob.Kind, Resource: "cronjobs"},
		&jobs.Kind{APIVersion: podGroup.Version, Kind: podGroup.Kind, Resource: "podgroups"},
		&jobs.Kind{APIVersion: kueue.GroupVersion.String(), Kind: kueue.WorkloadGVK.Kind, Resource: "workloads"})
}

// parseReference takes a kind as kubectl does: job, Jobs or job.batch.
func parseReference(text string, reader *jobs.Reader) (reference, error) {
	written, name, ok := strings.Cut(text, "/")
	if !ok || name == "" || strings.Contains(name, "/") {
		return reference{}, fmt.Errorf("%q does not name a job; write KIND/NAME, such as job/train, or pass a file with -f", text)
	}
	resource := schema.ParseGroupResource(strings.ToLower(written))
	var known []string
	for _, kind := range explainable(reader) {
		singular := strings.ToLower(kind.Kind)
		if (resource.Resource == singular || resource.Resource == kind.Resource) && (resource.Group == "" || resource.Group == kind.GroupVersionKind().Group) {
			return reference{kind.GroupVersionKind(), name}, nil
		}
		known = append(known, singular)
	}
	return reference{}, fmt.Errorf("%q is no kind of job; the kinds are %s", written, strings.Join(known, ", "))
}

// referenceTo returns the job that an object is, or is a part of.
func referenceTo(obj *object) reference {
	if group := jobs.GroupName(obj.GetLabels()); group != "" && obj.GroupVersionKind() == jobs.PlainPod {
		return reference{podGroup, group}
	}
	return reference{obj.GroupVersionKind(), obj.GetName()}
}

func (r reference) String() string { return strings.ToLower(r.kind.Kind) + "/" + r.name }

func (q *Question) findJob(ctx context.Context, reader *jobs.Reader, given, saved *files) (*jobs.Job, error) {
	var wanted reference
	if q.Name != "" {
		var err error
		if wanted, err = parseReference(q.Name, reader); err != nil {
			return nil, err
		}
	}
	if jobs.IsService(wanted.kind) && len(q.JobFiles) == 0 {
		if job, err := q.jobOfService(ctx, reader, wanted, saved); job != nil || err != nil {
			return job, err
		}
	}
	var (
		parts []*object
		child *object
		err   error
	)
	switch {
	case len(q.JobFiles) > 0:
		parts, err = given.pick(strings.Join(q.JobFiles, ", "), wanted, q.Namespace, false)
		// The job's own pods are not load on the cluster.
		given.objects = slices.DeleteFunc(given.objects, func(o runtime.Object) bool { _, isPod := o.(*corev1.Pod); return isPod })
	case q.Live == nil:
		parts, err = saved.pick(strings.Join(q.ClusterFiles, ", "), wanted, q.Namespace, true)
	default:
		parts, child, err = q.Live.get(ctx, reader, wanted, q.Namespace)
	}
	if err != nil {
		return nil, err
	}
	if len(q.JobFiles) > 0 {
		for _, part := range parts {
			asNew(part)
		}
	}
	return q.readJob(reader, parts, child)
}

// pick returns the one object, or the pods of the one group, that is the job.
func (f *files) pick(paths string, wanted reference, namespace string, thatNamespaceOnly bool) ([]*object, error) {
	candidates, err := f.candidates(namespace)
	if err != nil {
		return nil, err
	}
	// A file may hold a job and the services that it needs.
	if wanted.name == "" && slices.ContainsFunc(candidates, func(obj *object) bool { return !jobs.IsService(obj.GroupVersionKind()) }) {
		candidates = slices.DeleteFunc(candidates, func(obj *object) bool { return jobs.IsService(obj.GroupVersionKind()) })
	}
	var parts []*object
	all, picked := sets.New[string](), sets.New[string]()
	for _, obj := range candidates {
		if thatNamespaceOnly && obj.GetNamespace() != namespace {
			continue
		}
		ref := referenceTo(obj)
		all.Insert(ref.String())
		if wanted.name == "" || ref == wanted {
			parts = append(parts, obj)
			picked.Insert(obj.GetNamespace() + " " + ref.String())
		}
	}
	switch {
	case len(parts) == 0 && wanted.name != "":
		return nil, fmt.Errorf("%s: holds no %s in namespace %s", paths, wanted, namespace)
	case len(parts) == 0:
		return nil, fmt.Errorf("%s: holds no job, only %s; a kind that is not built in needs --config", paths, cmp.Or(few(f.kinds), "an empty list"))
	case picked.Len() > 1:
		return nil, fmt.Errorf("%s: holds %d jobs (%s); name one as an argument, or give it a file of its own", paths, picked.Len(), few(sets.List(all)))
	case referenceTo(parts[0]).kind != podGroup:
		// As with kubectl apply, the last one wins.
		return parts[len(parts)-1:], nil
	}
	return parts, nil
}

func few(words []string) string {
	const most = 8
	if words = sets.List(sets.New(words...)); len(words) > most {
		words = append(words[:most], "...")
	}
	return strings.Join(words, ", ")
}

// asNew drops the past of a job that was saved with kubectl get.
func asNew(obj *object) {
	delete(obj.Object, "status")
	obj.SetUID("new." + obj.GetUID())
	unstructured.RemoveNestedField(obj.Object, "metadata", "annotations", v1alpha1.AnnotationAdmission)
}

func (q *Question) readJob(reader *jobs.Reader, parts []*object, child *object) (*jobs.Job, error) {
	obj := parts[0]
	if obj.GroupVersionKind() == kueue.WorkloadGVK {
		return kueue.ReadWorkload(obj).Job, nil
	}
	if len(parts) > 1 || obj.GroupVersionKind() == jobs.PlainPod && len(q.JobFiles) == 0 {
		if job, err := readGroup(reader, parts, len(q.JobFiles) > 0); job != nil || err != nil {
			return job, err
		}
	}
	if obj.GroupVersionKind() == cronJob {
		template, _, _ := unstructured.NestedMap(obj.Object, "spec", "jobTemplate")
		obj = &object{Object: template}
		obj.SetGroupVersionKind(jobs.BatchJob)
		obj.SetNamespace(parts[0].GetNamespace())
		obj.SetName(parts[0].GetName())
		obj.SetUID(parts[0].GetUID())
	}
	job, err := jobs.Read(q.Kinds, obj)
	if err != nil {
		return nil, err
	}
	for _, label := range q.QueueLabels {
		job.Queue = cmp.Or(job.Queue, job.Labels[label])
	}
	switch kind := reader.Kind(obj.GetAPIVersion(), obj.GetKind()); {
	case kind == nil || kind.Child == nil:
		return job, nil
	case child == nil:
		return job.WithChild(nil, kind.Child), nil
	default:
		return job.WithChild(reader.Custom(child), kind.Child), nil
	}
}

// readGroup returns nil for a single pod that asks for no queue.
func readGroup(reader *jobs.Reader, pods []*object, toBeGated bool) (*jobs.Job, error) {
	var group jobs.Group
	for _, obj := range pods {
		var pod corev1.Pod
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &pod); err != nil {
			return nil, err
		}
		if toBeGated {
			pod.Spec.SchedulingGates = append(pod.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: v1alpha1.SchedulingGate})
		}
		member := reader.Member(&pod)
		switch {
		case member == nil && len(pods) == 1:
			return nil, nil
		case member == nil:
			return nil, fmt.Errorf("pod %s is in a group, but lacks the label %s or belongs to a job", pod.Name, v1alpha1.LabelQueue)
		}
		group.Set(member)
	}
	return group.Job(), nil
}
