package engine_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

func TestAPodIsChargedWhileItsNodeRegistersAgain(t *testing.T) {
	w := newWorld(t, queue("default", atMost(8)))
	w.addNodes(8, nil, "a", "b")
	w.submit("job", 8, pods(2), annotated(v1alpha1.AnnotationMinPods, "1"))
	w.settle()
	node := w.objects["*v1.Node/a"]
	w.unset(node)
	w.pass(3 * time.Second)
	w.set(node)
	w.pass(time.Hour)
	equal(t, "nodes", w.nodesOf("job"), []string{"a"})
	equal(t, "assignments", len(assignmentsOf(w.ticket("job"))), 1)
	equal(t, "used", w.used("default"), 8)
}

func TestAPodIsChargedItsPresentSize(t *testing.T) {
	w := newWorld(t, queue("default", func(s *v1alpha1.QueueSpec) {
		s.Quotas = append(s.Quotas, v1alpha1.Quota{Resource: "cpu", Max: amount(4)})
	}))
	w.addNodes(8, nil, "a")
	w.submit("job", 1, withCPU(1000))
	w.settle()
	w.pods[0].Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("4")}
	w.engine.Set(w.pods[0].DeepCopy())
	w.submit("next", 1, withCPU(1000))
	w.expect(quotaExceeded, "next")
}

func TestAPlainPodIsJudgedByItsOwnClaimAndNotItsTemplate(t *testing.T) {
	w := newWorld(t, queue("default", atMost(4)))
	w.addNodes(8, nil, "a")
	w.submit("pod", 8, func(j *modelJob) { j.PodSets[0].Real = true })
	w.createPod(w.jobs["pod"])
	w.createClaim(w.pods[0])
	w.set(fixture.Claim(w.pods[0].Name, fixture.GPUClass, 8))
	w.pods = nil
	w.expect(quotaExceeded, "pod")

	smaller := fixture.GPUTemplate(1)
	smaller.Name = fixture.GPUTemplate(8).Name
	w.set(smaller)
	w.expect(quotaExceeded, "pod")
}

func TestARunningJobThatCannotMakeItsPodsGivesBackItsQuota(t *testing.T) {
	for cause, change := range map[string]jobOption{
		"were not created": func(j *modelJob) { j.podLimit = new(0) },
		"more devices": func(j *modelJob) {
			j.gpus, j.PodSets = 8, []jobs.PodSet{{Name: "main", Key: "gpus-8", Count: 1, Template: &fixture.Job("job", fixture.GPUs(8)).Spec.Template}}
		},
	} {
		w := newWorld(t, queue("default", atMost(1)))
		w.addNodes(8, nil, "a")
		w.submit("job", 1)
		w.pass(time.Hour)
		w.edit("job", change)
		w.removePod(w.pods[0])
		// The Job controller may back off for ten seconds after a first failure.
		w.pass(2*time.Minute + 9*time.Second)
		w.expect(admitted, "job")
		w.pass(time.Second)
		w.expect(v1alpha1.ReasonBindTimeout, "job")
		w.expectMessage("job", cause)
		equal(t, "used", w.used("default"), 0)
	}
}

func TestAnAssignmentIsKeptWhenAPodsClaimIsSeenToGoBeforeThePod(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	w.submit("job", 8)
	w.settle()
	w.submit("next", 8)
	w.expect(noFit, "next")

	pod := w.pods[0]
	freed := pod.claim.DeepCopy()
	freed.Status = resourcev1.ResourceClaimStatus{}
	w.set(freed)
	w.decideAndWrite()
	equal(t, "the next job", w.reasons()["next"], noFit)

	w.removePod(pod)
	w.expect(noFit, "next")
	equal(t, "nodes", w.nodesOf("job"), []string{"a"})
}

func TestAnEvictedJobsReleasedPodKeepsItsNodeUntilItIsGone(t *testing.T) {
	w := newWorld(t, queue("default", withinQueue))
	w.addNodes(8, nil, "a")
	w.stuck = map[string]bool{"a": true}
	w.submit("victim", 2)
	w.settle()

	// Until the Job controller deletes the pod, the scheduler may still bind it.
	w.submit("urgent", 8, priority(1))
	for range 5 {
		w.decideAndWrite()
	}
	equal(t, "reasons", []string{w.reasons()["victim"], w.reasons()["urgent"]}, []string{preempted, noFit})

	w.stuck = nil
	w.expect(admitted, "urgent")
}
