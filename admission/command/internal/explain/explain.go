// Package explain tells whether a job fits, where, and if not why. The judging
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

	cluster := saved.objects
	var forbidden error
	if q.Live != nil {
		cluster, err = snapshot.Take(ctx, q.Live.Client, q.Live.Clientset.Discovery())
		if apierrors.IsForbidden(err) && len(q.JobFiles) == 0 {
			cluster, forbidden = q.Live.tickets(ctx, job.Namespace), err
		} else if err != nil {
			return nil, err
		}
	}
	// A job in a file is a new submission, even if the file came from the cluster.
	if len(q.JobFiles) == 0 {
		switch ticket, err := q.findTicket(ctx, job, cluster, saved); {
		case err != nil:
			return nil, err
		case forbidden != nil:
			return answer.fromTicketAlone(ticket, job, forbidden)
		case answer.fromTicket(ticket, job):
			return answer, nil
		case ticket != nil:
			// The controller may know the job's queue from a label of another project.
			job.Queue = cmp.Or(job.Queue, ticket.Spec.Queue)
		}
	}
	return answer, q.judge(ctx, answer, job, cluster, given)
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
			answer.Verdict, answer.Message = verdictInvalid, refusal.Error()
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
	explanation := e.Explain(ctx, job, realPods)
	answer.Verdict, answer.Message, answer.PodSets = explanation.Verdict, explanation.Message, explanation.PodSets
	answer.Notes = append(answer.Notes, explanation.Notes...)
	if isKueues(job) {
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
