package jobs

import (
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// A finished job's conditions change no more, so the last change is its end.

func batchFinishedAt(job *batchv1.Job) (at time.Time) {
	for _, condition := range job.Status.Conditions {
		at = later(at, condition.LastTransitionTime.Time)
	}
	return at
}

func customFinishedAt(job *unstructured.Unstructured) (at time.Time) {
	status, _ := job.Object["status"].(map[string]any)
	conditions, _ := status["conditions"].([]any)
	texts := []any{status["completionTime"], status["endTime"]}
	for _, condition := range conditions {
		fields, _ := condition.(map[string]any)
		texts = append(texts, fields["lastTransitionTime"])
	}
	for _, value := range texts {
		text, _ := value.(string)
		// What is no time counts as the zero time.
		parsed, _ := time.Parse(time.RFC3339, text)
		at = later(at, parsed)
	}
	return at
}

func podFinishedAt(pod *corev1.Pod) (at time.Time) {
	for _, container := range pod.Status.ContainerStatuses {
		if terminated := container.State.Terminated; terminated != nil {
			at = later(at, terminated.FinishedAt.Time)
		}
	}
	return at
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
