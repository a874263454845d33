package jobclient

import (
	"runtime"
	"sync"
	"weak"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/admission/internal/jobs"
)

// templates lets like pod templates share the lists and maps of their specs.
// Each keeps its own metadata, which names its job.
type templates struct {
	mu    sync.Mutex
	byKey map[string]weak.Pointer[corev1.PodTemplateSpec]
}

// share makes a job that nobody else has seen yet use the shared copies.
func (t *templates) share(job *jobs.Job) *jobs.Job {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey == nil {
		t.byKey = map[string]weak.Pointer[corev1.PodTemplateSpec]{}
	}
	for i := range job.PodSets {
		set := &job.PodSets[i]
		// Only SchedulingKey covers the volumes that a job's controller adds.
		key := set.Key + set.SchedulingKey
		if shared := t.byKey[key].Value(); shared != nil {
			set.Template.Spec = shared.Spec
			continue
		}
		t.byKey[key] = weak.Make(set.Template)
		runtime.AddCleanup(set.Template, t.forget, key)
	}
	return job
}

func (t *templates) forget(key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey[key].Value() == nil {
		delete(t.byKey, key)
	}
}
