package explain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/admission/internal/dryrun"
	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/kueue"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Live is a cluster.
type Live struct {
	Client    client.Client
	Clientset kubernetes.Interface
}

// get returns a job's object, or all the pods of its group, and the child that
// holds its templates if its kind has one.
func (l *Live) get(ctx context.Context, reader *jobs.Reader, ref reference, namespace string) (parts []*object, child *object, err error) {
	if ref.kind == podGroup {
		parts, err = l.group(ctx, ref.name, namespace)
		return parts, nil, err
	}
	key := client.ObjectKey{Namespace: namespace, Name: ref.name}
	obj := &object{}
	obj.SetGroupVersionKind(ref.kind)
	if err := l.Client.Get(ctx, key, obj); err != nil {
		return nil, nil, fmt.Errorf("namespace %s: %w", namespace, err)
	}
	if whole := referenceTo(obj); whole != ref {
		return l.get(ctx, reader, whole, namespace)
	}
	// What a job controls is queued as a part of that job, but its Workload in its place.
	if owner := metav1.GetControllerOf(obj); owner != nil && owner.Kind != jobs.PlainPod.Kind && ref.kind != kueue.WorkloadGVK {
		if kind := reader.Kind(owner.APIVersion, owner.Kind); kind != nil {
			return nil, nil, fmt.Errorf("%s is a part of %s; explain that instead", ref, reference{kind.GroupVersionKind(), owner.Name})
		}
	}
	if kind := reader.Kind(obj.GetAPIVersion(), obj.GetKind()); kind != nil && kind.Child != nil {
		child = &object{}
		child.SetGroupVersionKind(schema.FromAPIVersionAndKind(kind.Child.APIVersion, kind.Child.Kind))
		if err := l.Client.Get(ctx, key, child); err != nil {
			return []*object{obj}, nil, client.IgnoreNotFound(err)
		}
	}
	return []*object{obj}, child, nil
}

func (l *Live) group(ctx context.Context, name, namespace string) ([]*object, error) {
	var pods unstructured.UnstructuredList
	pods.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("PodList"))
	if err := l.Client.List(ctx, &pods, client.InNamespace(namespace)); err != nil {
		return nil, err
	}
	var members []*object
	for i, pod := range pods.Items {
		if jobs.GroupName(pod.GetLabels()) == name {
			members = append(members, &pods.Items[i])
		}
	}
	if len(members) == 0 {
		return nil, fmt.Errorf("namespace %s: no pod has the label %s=%s", namespace, v1alpha1.LabelPodGroup, name)
	}
	return members, nil
}

// readable returns no objects if they cannot be read.
func (l *Live) readable(ctx context.Context, list client.ObjectList, namespace string) []runtime.Object {
	if l.Client.List(ctx, list, client.InNamespace(namespace)) != nil {
		return nil
	}
	objects, _ := meta.ExtractList(list) // it is a list
	return objects
}

// workloads returns none if Kueue is gone, or its Workloads may not be listed.
func (l *Live) workloads(ctx context.Context, namespace string) ([]metav1.Object, error) {
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(kueue.GroupVersion.WithKind(kueue.WorkloadGVK.Kind + "List"))
	if err := l.Client.List(ctx, &list, client.InNamespace(namespace)); err != nil && !apierrors.IsForbidden(err) && !meta.IsNoMatchError(err) {
		return nil, fmt.Errorf("listing Kueue's Workloads: %w", err)
	}
	var workloads []metav1.Object
	for i := range list.Items {
		workloads = append(workloads, &list.Items[i])
	}
	return workloads, nil
}

// Names returns the namespace's queued jobs as KIND/NAME, for a shell to complete.
func (l *Live) Names(ctx context.Context, namespace string) []string {
	var names []string
	for _, ticket := range l.readable(ctx, &v1alpha1.TicketList{}, namespace) {
		job := ticket.(*v1alpha1.Ticket).Spec.JobRef
		names = append(names, strings.ToLower(job.Kind)+"/"+job.Name)
	}
	return names
}

// realPods returns, by pod set, the pods that the API server would make.
func (l *Live) realPods(ctx context.Context, job *jobs.Job) (map[string]*corev1.Pod, error) {
	pods := map[string]*corev1.Pod{}
	for _, set := range job.PodSets {
		if set.Real {
			continue
		}
		pod, err := l.dryRun(ctx, job, set.Template)
		if _, answered := errors.AsType[*apierrors.StatusError](err); answered {
			return nil, &refusal{podSet: set.Name, cause: err, forbiddenToAsk: apierrors.IsForbidden(err) && !l.mayCreatePods(ctx, job.Namespace)}
		} else if err != nil {
			return nil, err
		}
		pods[set.Name] = pod
	}
	return pods, nil
}

// dryRun satisfies gpugate's own policies if it must. They exempt the controller, but not the user.
func (l *Live) dryRun(ctx context.Context, job *jobs.Job, template *corev1.PodTemplateSpec) (*corev1.Pod, error) {
	pod, err := dryrun.Pod(ctx, l.Clientset, job.Namespace, template)
	if err == nil || !strings.Contains(err.Error(), "ValidatingAdmissionPolicy 'gpugate-") {
		return pod, err
	}
	held := template.DeepCopy()
	held.Spec.SchedulingGates = append(held.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: v1alpha1.SchedulingGate})
	metav1.SetMetaDataLabel(&held.ObjectMeta, v1alpha1.LabelQueue, cmp.Or(job.Queue, "default"))
	return dryrun.Pod(ctx, l.Clientset, job.Namespace, held)
}

// mayCreatePods tells a user who lacks the right from a pod that policy refuses.
func (l *Live) mayCreatePods(ctx context.Context, namespace string) bool {
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: "create", Resource: "pods"},
	}}
	return l.Client.Create(ctx, review) == nil && review.Status.Allowed
}

// refusal is the API server's no to a dry run.
type refusal struct {
	podSet         string
	cause          error
	forbiddenToAsk bool
}

func (r *refusal) Error() string {
	return fmt.Sprintf("the API server refused a dry run of pod set %q: %v", r.podSet, r.cause)
}

// isFinal reports whether the job's own controller would be refused too. It would
// not be for the lack of an object, such as a Namespace, that comes with the job.
func (r *refusal) isFinal(appliedWithJob []string) bool {
	message := r.cause.Error()
	lacks := func(name string) bool {
		return strings.Contains(message, strconv.Quote(name)+" not found") || strings.Contains(message, "with name "+name+" was found")
	}
	return !r.forbiddenToAsk && !slices.ContainsFunc(appliedWithJob, lacks)
}
