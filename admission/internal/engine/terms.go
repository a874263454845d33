package engine

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// The largest job that is judged. They bound the time of a decision and the size of a Ticket.
const (
	MaxPods         = 10000
	MaxPodSets      = 32
	MaxClaimsPerPod = 16
)

// terms are a job's annotations about placement.
type terms struct {
	// minPods is zero for a gang.
	minPods                 int
	requireSame, preferSame string
}

// termsOf also refuses a job that is past the limits or could not be read.
func termsOf(job *jobs.Job) (terms, error) {
	if err := checkSize(job); err != nil {
		return terms{}, err
	}
	var t terms
	if text, ok := job.Annotations[v1alpha1.AnnotationMinPods]; ok {
		count, err := strconv.Atoi(strings.TrimSpace(text))
		if err != nil || count < 1 {
			return terms{}, fmt.Errorf("the annotation %s is %q, which is not a positive whole number", v1alpha1.AnnotationMinPods, text)
		}
		t.minPods = count
	}
	_, err := runTimeIn(job)
	if err != nil {
		return terms{}, err
	}
	if t.requireSame, err = labelKeyIn(job, v1alpha1.AnnotationRequireSame); err != nil {
		return terms{}, err
	}
	if t.preferSame, err = labelKeyIn(job, v1alpha1.AnnotationPreferSame); err != nil {
		return terms{}, err
	}
	return t, nil
}

func runTimeIn(job *jobs.Job) (time.Duration, error) {
	text, ok := job.Annotations[v1alpha1.AnnotationRunTime]
	if !ok {
		return 0, nil
	}
	limit, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || limit < time.Second {
		return 0, fmt.Errorf("the annotation %s is %q, which is not a time limit such as 90s, 30m or 48h", v1alpha1.AnnotationRunTime, text)
	}
	return limit, nil
}

func labelKeyIn(job *jobs.Job, annotation string) (string, error) {
	key, ok := job.Annotations[annotation]
	if ok && len(validation.IsQualifiedName(key)) > 0 {
		return "", fmt.Errorf("the annotation %s is %q, which is not the key of a node label", annotation, key)
	}
	return key, nil
}

func checkSize(job *jobs.Job) error {
	if job.Problem != "" {
		return errors.New(job.Problem)
	}
	if len(job.PodSets) > MaxPodSets {
		return fmt.Errorf("the job has %d pod shapes, and gpugate takes at most %d", len(job.PodSets), MaxPodSets)
	}
	var pods int
	for _, set := range job.PodSets {
		pods += set.Count
		if claims := len(set.Template.Spec.ResourceClaims); claims > MaxClaimsPerPod {
			return fmt.Errorf("a pod has %d claims, and gpugate takes at most %d", claims, MaxClaimsPerPod)
		}
		if set.Template.Spec.NodeName != "" {
			return errors.New("a pod sets nodeName, which bypasses scheduling: select the node by its label kubernetes.io/hostname")
		}
	}
	if pods > MaxPods {
		return fmt.Errorf("the job runs %d pods at once, and gpugate takes at most %d", pods, MaxPods)
	}
	return nil
}

// floors returns how many pods of each set the job cannot run without. min-pods
// counts the whole job, and only its largest set gives way, since the others are
// launchers and heads.
func (t terms) floors(sets []jobs.PodSet) []int {
	floors := make([]int, len(sets))
	var total, largest int
	for i, set := range sets {
		floors[i] = set.Count
		total += set.Count
		if set.Count >= sets[largest].Count {
			largest = i
		}
	}
	if t.minPods > 0 && t.minPods < total {
		floors[largest] = max(0, floors[largest]-(total-t.minPods))
	}
	return floors
}
