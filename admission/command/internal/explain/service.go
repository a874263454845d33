package explain

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/admission/internal/jobs"
)

// jobOfService returns the job that tells most about a service in the cluster: its oldest
// replica or group that waits, or else that runs. It returns nil if it has no queued pod.
func (q *Question) jobOfService(ctx context.Context, reader *jobs.Reader, ref reference, saved *files) (*jobs.Job, error) {
	objects := saved.objects
	if q.Live != nil {
		var pods corev1.PodList
		if err := q.Live.Client.List(ctx, &pods, client.InNamespace(q.Namespace)); err != nil {
			return nil, err
		}
		objects = make([]runtime.Object, len(pods.Items))
		for i := range pods.Items {
			objects[i] = &pods.Items[i]
		}
	}

	groups := map[types.UID]*jobs.Group{}
	for _, object := range objects {
		pod, isPod := object.(*corev1.Pod)
		if !isPod || pod.Namespace != q.Namespace {
			continue
		}
		if member := reader.Member(pod); member != nil && member.Service == (jobs.Service{Kind: ref.kind, Name: ref.name}) {
			groups[member.Owner] = cmp.Or(groups[member.Owner], &jobs.Group{})
			groups[member.Owner].Set(member)
		}
	}
	var waiting, running []*jobs.Job
	for _, group := range groups {
		switch job := group.Job(); {
		case job == nil || job.Finished:
		case job.Suspended:
			waiting = append(waiting, job)
		default:
			running = append(running, job)
		}
	}
	for _, candidates := range [][]*jobs.Job{waiting, running} {
		if len(candidates) > 0 {
			return slices.MinFunc(candidates, func(a, b *jobs.Job) int {
				return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Ref.Name, b.Ref.Name))
			}), nil
		}
	}
	return nil, nil
}
