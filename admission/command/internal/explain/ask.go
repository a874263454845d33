package explain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os/signal"
	"slices"
	"syscall"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

const (
	standInPrefix = "gpugate-explain-"
	answerTimeout = 30 * time.Second
	pollInterval  = 200 * time.Millisecond
)

// askController is for a user who may not read the cluster. It creates a suspended
// stand-in for the job, which the controller only evaluates, returns that one's
// Ticket, and deletes all that it created.
func (q *Question) askController(ctx context.Context, reader *jobs.Reader, job *jobs.Job, given *files) (ticket *v1alpha1.Ticket, err error) {
	standIn, err := standInFor(reader, job, given)
	if err != nil {
		return nil, err
	}
	// A terminal that closes must not leave the stand-in behind either.
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP)
	defer stop()
	created := &temporaries{client: q.Live.Client, warnings: q.Warnings}
	defer created.deleteAll(ctx)

	newNames := map[string]string{}
	for _, obj := range given.objects {
		if template, ok := obj.(*resourcev1.ResourceClaimTemplate); ok && template.Namespace == job.Namespace {
			temporary := &resourcev1.ResourceClaimTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: job.Namespace}, Spec: template.Spec}
			if err := created.create(ctx, temporary); err != nil {
				return nil, err
			}
			newNames[template.Name] = temporary.Name
		}
	}
	renameTemplates(standIn.Object, newNames)
	if job.Queue == "" {
		job.Queue = q.Live.defaultQueue(ctx, standIn)
	}
	standIn.SetLabels(map[string]string{v1alpha1.LabelQueue: job.Queue})
	if err := created.create(ctx, standIn); err != nil {
		return nil, err
	}
	created.addLeftovers(ctx, standIn)

	err = wait.PollUntilContextTimeout(ctx, pollInterval, answerTimeout, false, func(ctx context.Context) (bool, error) {
		var list v1alpha1.TicketList
		err := q.Live.Client.List(ctx, &list, client.InNamespace(job.Namespace), client.MatchingLabels{v1alpha1.LabelJob: standIn.GetName()})
		if len(list.Items) > 0 {
			ticket = &list.Items[0]
		}
		return ticket != nil && ticket.Status.Evaluation != nil && !awaitsWorkers(ticket), err
	})
	if wait.Interrupted(err) && ctx.Err() == nil {
		return nil, fmt.Errorf("it gave no answer in %s", answerTimeout)
	}
	return ticket, err
}

func awaitsWorkers(ticket *v1alpha1.Ticket) bool {
	admitted := meta.FindStatusCondition(ticket.Status.Conditions, v1alpha1.ConditionAdmitted)
	return admitted != nil && admitted.Reason == v1alpha1.ReasonDispatching
}

// defaultQueue returns the queue that the cluster's policies would give a job, or else "default".
func (l *Live) defaultQueue(ctx context.Context, job *object) string {
	tried := job.DeepCopy()
	// A refusal comes again, and is reported, when the job is created.
	_ = l.Client.Create(ctx, tried, client.DryRunAll)
	return cmp.Or(tried.GetLabels()[v1alpha1.LabelQueue], "default")
}

// standInFor returns a suspended job with the same pods. It has none of the job's labels,
// nor its name, so that no other controller acts on it.
func standInFor(reader *jobs.Reader, job *jobs.Job, given *files) (standIn *object, err error) {
	kind := reader.Kind(job.Ref.APIVersion, job.Ref.Kind)
	switch {
	case isKueues(job):
		return nil, errors.New("a job of Kueue's is judged only once it is submitted")
	case kind != nil && kind.Suspend != "":
		standIn, err = suspendedCopy(job, kind, given)
	case len(job.PodSets) == 1:
		standIn, err = batchJobLike(job)
	default:
		return nil, errors.New("a job of this kind with several pod templates is judged only once it is submitted")
	}
	if err != nil {
		return nil, err
	}
	annotations := map[string]string{}
	maps.Copy(annotations, job.Annotations)
	annotations[v1alpha1.AnnotationEvaluateOnly] = engine.EvaluateAndExplain
	standIn.Object["metadata"] = map[string]any{"namespace": job.Namespace, "generateName": standInPrefix}
	standIn.SetAnnotations(annotations)
	delete(standIn.Object, "status")
	return standIn, nil
}

func suspendedCopy(job *jobs.Job, kind *jobs.Kind, given *files) (*object, error) {
	candidates, err := given.candidates(job.Namespace)
	if err != nil {
		return nil, err
	}
	for _, obj := range slices.Backward(candidates) {
		if obj.GetKind() == job.Ref.Kind && obj.GetName() == job.Ref.Name {
			return obj, unstructured.SetNestedField(obj.Object, true, kind.SuspendPath()...)
		}
	}
	return nil, fmt.Errorf("the files hold no %s %s", job.Ref.Kind, job.Ref.Name)
}

func batchJobLike(job *jobs.Job) (*object, error) {
	template := job.PodSets[0].Template.DeepCopy()
	template.OwnerReferences = nil
	for _, label := range []string{batchv1.JobNameLabel, "job-name", batchv1.ControllerUidLabel, "controller-uid", v1alpha1.LabelPodGroup, v1alpha1.LabelQueue} {
		delete(template.Labels, label)
	}
	template.Spec.RestartPolicy = corev1.RestartPolicyNever
	// Even if something else resumes it, no pod runs.
	template.Spec.SchedulingGates = append(template.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: v1alpha1.SchedulingGate})
	like := &batchv1.Job{Spec: batchv1.JobSpec{Suspend: new(true), Parallelism: new(int32(job.PodSets[0].Count)), Template: *template}}
	like.SetGroupVersionKind(jobs.BatchJob)
	if job.Deadline > 0 {
		like.Spec.ActiveDeadlineSeconds = new(int64(job.Deadline.Seconds()))
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(like)
	return &object{Object: fields}, err
}

// renameTemplates changes references to ResourceClaimTemplates, wherever a kind keeps its pod templates.
func renameTemplates(value any, newNames map[string]string) {
	const field = "resourceClaimTemplateName"
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			renameTemplates(item, newNames)
		}
	case map[string]any:
		if name, _ := value[field].(string); newNames[name] != "" {
			value[field] = newNames[name]
		}
		for _, item := range value {
			renameTemplates(item, newNames)
		}
	}
}
