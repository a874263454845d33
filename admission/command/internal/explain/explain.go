// Package explain tells whether a job will start, where, and if not why. The judging
// is the engine's, as in the controller; this package gathers what it needs from
// files or from a cluster.
package explain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/gpugate/gpugate/admission/command/internal/snapshot"
	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/autoscalers"
)

// Question names a job and a cluster.
type Question struct {
	// JobFiles hold the job, and objects to judge as if they were applied with it.
	JobFiles []string
	// Name is KIND/NAME. It picks a job from the files, or else from the live cluster.
	Name string
	// ClusterFiles stand in for the live cluster.
	ClusterFiles []string
	// Live must be set unless ClusterFiles are.
	Live *Live
	// Namespace is that of a job that names none.
	Namespace string

	Kinds       []jobs.Kind
	QueueLabels []string
	// KubernetesVersion and FeatureGates override what the cluster implies.
	KubernetesVersion string
	FeatureGates      map[string]bool

	Stdin    io.Reader
	Warnings io.Writer
}

// Answer answers the question. An error means that an input could not be read.
func (q *Question) Answer(ctx context.Context) (*Answer, error) {
	reader, err := jobs.NewReader(q.Kinds, q.QueueLabels)
	if err != nil {
		return nil, err
	}
	// Report a mistake in a flag before reading a large cluster.
	if _, err := q.features(nil); err != nil {
		return nil, err
	}
	given, err := q.read(q.JobFiles, q.Namespace, reader)
	if err != nil {
		return nil, err
	}
	saved, err := q.read(q.ClusterFiles, "default", reader)
	if err != nil {
		return nil, err
	}
	job, err := q.findJob(ctx, reader, given, saved)
	if err != nil {
		return nil, err
	}
	answer := &Answer{Job: Job{Kind: job.Ref.Kind, Namespace: job.Namespace, Name: job.Ref.Name}}

	cluster, forbidden, err := q.readCluster(ctx, job.Namespace, saved)
	if err != nil {
		return nil, err
	}
	var ticket *v1alpha1.Ticket
	// A job in a file is a new submission, even if the file came from the cluster.
	if len(q.JobFiles) == 0 {
		if ticket, err = q.findTicket(ctx, job, cluster, saved); err != nil {
			return nil, err
		}
		if ticket != nil {
			// The controller may know the job's queue from a label of another project.
			job.Queue = cmp.Or(job.Queue, ticket.Spec.Queue)
		}
	}
	switch {
	case len(q.JobFiles) == 0 && answer.fromTicket(ticket, job):
	case forbidden == nil:
		err = q.judge(ctx, answer, job, cluster, given)
	case ticket != nil:
		answer.Notes = append(answer.Notes, "Only the Ticket is shown, since you may not read the whole cluster.")
	case len(q.JobFiles) == 0:
		err = forbidden
	case job.Problem != "":
		answer.refuse(job.Problem)
	default:
		if ticket, err = q.askController(ctx, reader, job, given); err != nil {
			return nil, fmt.Errorf("you may not read the whole cluster, so the controller was asked to judge a suspended copy of the job: %w", err)
		}
		answer.fromEvaluation(ticket)
	}
	answer.addStanding(job, slices.Concat(cluster, given.objects))
	return answer, err
}

// readCluster returns the Queues and one namespace's Tickets, as far as those may be read, if the rest is forbidden.
func (q *Question) readCluster(ctx context.Context, namespace string, saved *files) (objects []runtime.Object, forbidden, err error) {
	if q.Live == nil {
		return saved.objects, nil, nil
	}
	objects, err = snapshot.Take(ctx, q.Live.Client, q.Live.Clientset.Discovery())
	if apierrors.IsForbidden(err) {
		return append(q.Live.readable(ctx, &v1alpha1.TicketList{}, namespace), q.Live.readable(ctx, &v1alpha1.QueueList{}, "")...), err, nil
	}
	// The answer is still of use to someone who may not read these.
	scalers, _ := autoscalers.List(ctx, q.Live.Client)
	return append(objects, scalers...), nil, err
}

func (q *Question) judge(ctx context.Context, answer *Answer, job *jobs.Job, cluster []runtime.Object, given *files) error {
	features, err := q.features(cluster)
	if err != nil {
		return err
	}
	var realPods map[string]*corev1.Pod
	if q.Live != nil && job.Problem == "" {
		realPods, err = q.Live.realPods(ctx, job)
		refusal, refused := errors.AsType[*refusal](err)
		switch {
		case refused && refusal.isFinal(given.names):
			answer.refuse(refusal.Error())
			return nil
		case refused:
			answer.Notes = append(answer.Notes, "The pod templates were judged as written, without what LimitRanges and webhooks add: "+refusal.Error())
		case err != nil:
			return err
		}
	}

	engineOptions := engine.DefaultOptions
	engineOptions.Features = features
	e := engine.New(engineOptions)
	for _, object := range slices.DeleteFunc(slices.Concat(cluster, given.objects), keepsNoRoom) {
		e.Set(object)
	}
	explanation := e.Explain(ctx, snapshot.Time(cluster), job, realPods)
	answer.Verdict, answer.Message, answer.PodSets = explanation.Verdict, explanation.Message, explanation.PodSets
	answer.Notes = append(answer.Notes, explanation.Notes...)
	// The controller knows the jobs ahead, but does not say whether a wait will ever end.
	if answer.Ticket == nil || answer.Outlook == engine.Waits && answer.reason == explanation.Reason && explanation.Outlook == engine.NeverStarts {
		answer.Outlook = explanation.Outlook
	}
	if answer.Ticket == nil {
		answer.Obstacle = explanation.Obstacle
		answer.reason = explanation.Reason
	}
	if isKueues(job) {
		if answer.Outlook == engine.StartsNow {
			answer.Outlook = engine.CannotTell
			answer.Obstacle = "it fits, and Kueue decides on its quota"
		}
		answer.Notes = append(answer.Notes, "Kueue's quota, and the node labels and tolerations of its flavors, were not considered.")
	}
	return ctx.Err()
}

func (q *Question) features(cluster []runtime.Object) (placement.Features, error) {
	text := cmp.Or(q.KubernetesVersion, snapshot.Version(cluster))
	if text == "" {
		return placement.FeaturesFor(nil, q.FeatureGates)
	}
	parsed, err := version.ParseGeneric(text)
	if err != nil || parsed.Major() != 1 {
		return placement.Features{}, fmt.Errorf("%q is no Kubernetes version; pass one such as --kubernetes-version=1.34", text)
	}
	return placement.FeaturesFor(parsed, q.FeatureGates)
}
