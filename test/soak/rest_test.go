package soak

import (
	"errors"
	"fmt"
	"maps"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

// atRest holds the promises that may be broken for a moment, but not for good. Without churn and
// faults they must all come true together, so it does not matter that the lists differ in age.
func (s *soak) atRest() error {
	s.churn.repair(s.t.Context())
	var (
		jobs    batchv1.JobList
		tickets v1alpha1.TicketList
		pods    corev1.PodList
		nodes   corev1.NodeList
	)
	s.List(&jobs)
	s.List(&tickets)
	s.List(&pods)
	s.List(&nodes)

	errs := []error{s.chargesMatch(pods.Items)}
	broken := func(format string, args ...any) { errs = append(errs, fmt.Errorf(format, args...)) }
	running := map[types.UID]map[string]int{}
	for _, pod := range pods.Items {
		if isOnANode(&pod) {
			if running[jobOf(&pod)] == nil {
				running[jobOf(&pod)] = map[string]int{}
			}
			running[jobOf(&pod)][pod.Spec.NodeName]++
		}
	}
	byJob := map[types.UID]*v1alpha1.Ticket{}
	for _, ticket := range tickets.Items {
		byJob[ticket.Spec.JobRef.UID] = &ticket
	}
	for _, job := range jobs.Items {
		ticket := byJob[job.UID]
		delete(byJob, job.UID)
		switch {
		case job.Status.CompletionTime != nil:
		case ticket == nil:
			broken("%s has no Ticket", job.Name)
		case *job.Spec.Suspend == (ticket.Status.Admission != nil):
			broken("%s has suspend=%t, but its Ticket says %s", job.Name, *job.Spec.Suspend, reasonOf(ticket))
		case !maps.Equal(running[job.UID], seatsOf(ticket.Status.Admission)):
			broken("%s runs on %v, and is admitted to %v", job.Name, running[job.UID], seatsOf(ticket.Status.Admission))
		}
	}
	for _, ticket := range byJob {
		broken("Ticket %s has no job", ticket.Name)
	}
	for _, pod := range pods.Items {
		if isGated(&pod) {
			broken("pod %s/%s is left gated (placeholder: %t)", pod.Namespace, pod.Name, isPlaceholder(&pod))
		}
	}
	for _, node := range nodes.Items {
		if isStarting(&node) && hasReadyGPUs(&node) {
			broken("node %s is ready and still has its startup taint", node.Name)
		}
	}
	return errors.Join(errs...)
}

// chargesMatch compares what each Queue reports with what its pods really have on the nodes.
func (s *soak) chargesMatch(pods []corev1.Pod) error {
	var claims resourcev1.ResourceClaimList
	s.List(&claims)
	claimed := claimedGPUs{}
	for _, claim := range claims.Items {
		claimed.add(&claim)
	}

	type usage struct{ gpus, milliCPU int64 }
	onNodes := map[string]usage{}
	for _, pod := range pods {
		if !isOnANode(&pod) {
			continue
		}
		for _, queue := range []string{pod.Labels[queueLabel], rootQueue} {
			onNodes[queue] = usage{onNodes[queue].gpus + int64(claimed.by(&pod)), onNodes[queue].milliCPU + milliCPUOf(&pod)}
		}
	}

	var queues v1alpha1.QueueList
	s.List(&queues)
	var errs []error
	for _, queue := range queues.Items {
		gpus, cpu := queue.Status.Used[fixture.GPUResource], queue.Status.Used[string(corev1.ResourceCPU)]
		if reported := (usage{gpus.Value(), cpu.MilliValue()}); reported != onNodes[queue.Name] {
			errs = append(errs, fmt.Errorf("queue %s reports %+v, and its pods have %+v", queue.Name, reported, onNodes[queue.Name]))
		}
	}
	return errors.Join(errs...)
}

func isOnANode(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" && mayUseItsNode(pod) }

// drained is true once every job that nobody deleted has run to its end.
func (s *soak) drained() error {
	errs := []error{s.atRest()}
	var jobs batchv1.JobList
	s.List(&jobs)
	for _, job := range jobs.Items {
		if job.Status.CompletionTime == nil {
			var why []string
			if ticket := s.Ticket(&job); ticket != nil {
				for _, condition := range ticket.Status.Conditions {
					why = append(why, condition.Message)
				}
			}
			errs = append(errs, fmt.Errorf("%s has not finished: %s", job.Name, strings.Join(why, "; ")))
		}
	}
	return errors.Join(errs...)
}

// checkToTheEnd moves every watch on, so that no change is left unchecked.
func (s *soak) checkToTheEnd() {
	end := currentRevision(s.Cluster)
	s.AddNodes(fixture.Node{Name: "last", GPUs: gpusPerNode})
	s.Create(s.churn.nextJob(false))
	s.waitFor(func() error { return s.history.checkedUpTo(end) })
	s.replicas.killAll()
	s.failOnViolation()
}
