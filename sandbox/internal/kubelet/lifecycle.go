package kubelet

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/internal/fixture"
)

const (
	forever        = time.Duration(math.MaxInt64)
	exitTerminated = 143
)

type stage int

const (
	starting stage = iota
	running
	terminating
	ended
)

func stageOf(pod *corev1.Pod) stage {
	switch {
	case pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed:
		return ended
	case pod.DeletionTimestamp != nil:
		return terminating
	case pod.Status.Phase == corev1.PodRunning:
		return running
	default:
		return starting
	}
}

// action is what to do with a pod now. At most one field is set.
type action struct {
	status *corev1.PodStatus
	remove bool
	wait   time.Duration
}

// script is a pod's life, as its annotations tell it.
type script struct {
	lasts    map[stage]time.Duration
	exitCode int32
}

func scriptOf(pod *corev1.Pod, defaultRunTime time.Duration) (script, error) {
	s := script{lasts: map[stage]time.Duration{running: forever}}
	if defaultRunTime > 0 {
		s.lasts[running] = defaultRunTime
	}
	for stage, annotation := range []string{
		starting: fixture.StartAfterAnnotation, running: fixture.RunForAnnotation, terminating: fixture.StopAfterAnnotation,
	} {
		if err := s.read(stage, pod.Annotations[annotation]); err != nil {
			return script{}, fmt.Errorf("annotation %s: %w", annotation, err)
		}
	}
	if text, ok := pod.Annotations[fixture.ExitCodeAnnotation]; ok {
		code, err := strconv.ParseUint(text, 10, 8)
		if err != nil {
			return script{}, fmt.Errorf("annotation %s: %q is not a number from 0 to 255", fixture.ExitCodeAnnotation, text)
		}
		s.exitCode = int32(code)
	}
	return s, nil
}

func (s script) read(index int, text string) (err error) {
	switch text {
	case "":
	case fixture.Never:
		s.lasts[stage(index)] = forever
	default:
		s.lasts[stage(index)], err = time.ParseDuration(text)
	}
	return err
}

// step decides what happens to a pod that has spent elapsed in its current stage.
func step(pod *corev1.Pod, elapsed, defaultRunTime time.Duration, now time.Time) action {
	current := stageOf(pod)
	if current == ended {
		return action{remove: pod.DeletionTimestamp != nil}
	}
	s, err := scriptOf(pod, defaultRunTime)
	if err != nil {
		status := exited(pod, 1, now)
		status.Reason = "InvalidAnnotation"
		status.Message = err.Error()
		return action{status: status}
	}
	switch lasts := s.lasts[current]; {
	case lasts == forever:
		return action{}
	case elapsed < lasts:
		return action{wait: lasts - elapsed}
	case current == starting:
		return action{status: started(pod, now)}
	case current == running:
		return action{status: exited(pod, s.exitCode, now)}
	default:
		return action{status: exited(pod, exitTerminated, now)}
	}
}

// collect does to a pod whose node is gone what the pod garbage collector does a minute later.
func collect(pod *corev1.Pod, now time.Time) action {
	if stageOf(pod) == ended {
		return action{remove: true}
	}
	status := pod.Status.DeepCopy()
	status.Phase = corev1.PodFailed
	setCondition(status, corev1.PodCondition{
		Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue,
		Reason: "DeletionByPodGC", Message: "PodGC: node no longer exists",
	}, now)
	return action{status: status}
}

func started(pod *corev1.Pod, now time.Time) *corev1.PodStatus {
	state := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(now)}}
	return statusWith(pod, corev1.PodRunning, state, now)
}

func exited(pod *corev1.Pod, code int32, now time.Time) *corev1.PodStatus {
	phase, reason := corev1.PodSucceeded, "Completed"
	if code != 0 {
		phase, reason = corev1.PodFailed, "Error"
	}
	state := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode: code, Reason: reason, FinishedAt: metav1.NewTime(now),
	}}
	return statusWith(pod, phase, state, now)
}

func statusWith(pod *corev1.Pod, phase corev1.PodPhase, state corev1.ContainerState, now time.Time) *corev1.PodStatus {
	status := pod.Status.DeepCopy()
	status.Phase = phase
	if status.StartTime == nil {
		status.StartTime = &metav1.Time{Time: now}
	}
	isRunning, ready := phase == corev1.PodRunning, corev1.ConditionFalse
	if isRunning {
		ready = corev1.ConditionTrue
	}
	setCondition(status, corev1.PodCondition{Type: corev1.PodInitialized, Status: corev1.ConditionTrue}, now)
	setCondition(status, corev1.PodCondition{Type: corev1.ContainersReady, Status: ready}, now)
	setCondition(status, corev1.PodCondition{Type: corev1.PodReady, Status: ready}, now)
	status.ContainerStatuses = nil
	for _, c := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, Image: c.Image, State: state, Ready: isRunning, Started: &isRunning,
		})
	}
	return status
}

func setCondition(status *corev1.PodStatus, condition corev1.PodCondition, now time.Time) {
	condition.LastTransitionTime = metav1.NewTime(now)
	i := slices.IndexFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == condition.Type })
	if i < 0 {
		status.Conditions = append(status.Conditions, condition)
	} else if status.Conditions[i].Status != condition.Status {
		status.Conditions[i] = condition
	}
}
