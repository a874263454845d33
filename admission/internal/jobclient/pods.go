package jobclient

import (
	"context"
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

func (w *watcher) watchPods(ctx context.Context) cache.InformerSynced {
	// Released pods all have a queue label, and most are those of Jobs.
	selectors := w.reader.QueueLabels()
	for i := range selectors {
		selectors[i] += ",!" + batchv1.ControllerUidLabel
	}

	groups := map[types.UID]*jobs.Group{}
	report := func(owner types.UID) {
		if job := groups[owner].Job(); job != nil {
			w.set(job)
		} else {
			w.remove(owner)
		}
	}
	leave := func(m *jobs.Member) {
		anyLeft := groups[m.Owner].Remove(m)
		report(m.Owner)
		if !anyLeft {
			delete(groups, m.Owner)
		}
	}
	return follow(ctx, w, w.core.Pods(""), selectors, &feed[*corev1.Pod, jobs.Member]{
		example: &corev1.Pod{},
		read: func(pod *corev1.Pod) *jobs.Member {
			m := w.reader.Member(pod)
			if m != nil {
				w.templates.share(m.Job)
			}
			return m
		},
		set: func(old, m *jobs.Member) {
			if old != nil && old.Owner != m.Owner {
				leave(old)
			}
			if groups[m.Owner] == nil {
				groups[m.Owner] = &jobs.Group{}
			}
			groups[m.Owner].Set(m)
			report(m.Owner)
		},
		remove: leave,
	})
}

// resumePods records the admission on one pod. The others get it as they are released.
func (c *Client) resumePods(ctx context.Context, job *jobs.Job, admissionID string) error {
	i := slices.IndexFunc(job.Members, (*jobs.Member).Live)
	if i < 0 {
		return fmt.Errorf("%s %s has no pod left to run", job.Ref.Kind, job.Ref.Name)
	}
	return c.annotatePods(ctx, job.Members[i:i+1], v1alpha1.AnnotationAdmission, &admissionID)
}

// suspendPods deletes only what an admission has released. Gated pods wait on.
func (c *Client) suspendPods(ctx context.Context, job *jobs.Job) error {
	var kept []*jobs.Member
	for _, m := range job.Members {
		if m.State != jobs.MemberReleased {
			kept = append(kept, m)
			continue
		}
		err := c.core.Pods(m.Namespace).Delete(ctx, m.Ref.Name, *metav1.NewPreconditionDeleteOptions(string(m.Ref.UID)))
		// Either error means that this pod is gone already.
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			return err
		}
	}
	return c.annotatePods(ctx, kept, v1alpha1.AnnotationAdmission, nil)
}

func (c *Client) annotatePods(ctx context.Context, members []*jobs.Member, key string, value *string) error {
	for _, m := range members {
		current, has := m.Annotations[key]
		if done := has == (value != nil) && (!has || current == *value); done || !m.Live() {
			continue
		}
		if err := c.patch(ctx, m.Job, annotation(m.Job, key, value)); err != nil {
			return err
		}
	}
	return nil
}

// ServiceReference looks up the service that a job's pods were made for.
func (c *Client) ServiceReference(ctx context.Context, job *jobs.Job) (corev1.ObjectReference, error) {
	kind := job.Service.Kind
	resource, _ := meta.UnsafeGuessKindToResource(kind)
	service, err := c.metadata.Resource(resource).Namespace(job.Namespace).Get(ctx, job.Service.Name, metav1.GetOptions{})
	if err != nil {
		return corev1.ObjectReference{}, err
	}
	return corev1.ObjectReference{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Namespace: service.Namespace, Name: service.Name, UID: service.UID}, nil
}
