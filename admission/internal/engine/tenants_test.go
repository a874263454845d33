package engine_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/klog/v2"

	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

// plans counts the decisions that are logged while something happens.
func (w *world) plans(during func()) (count int) {
	w.logger = funcr.New(func(_, _ string) { count++ }, funcr.Options{Verbosity: 2})
	during()
	w.logger = klog.Logger{}
	return count
}

func (w *world) startAndEndAnUnrelatedPod(node string) {
	pod := fixture.Pod("unrelated")
	pod.UID, pod.Spec.NodeName = "unrelated", node
	w.set(pod)
	w.pass(time.Minute)
	w.unset(pod)
	w.pass(time.Minute)
}

func TestAPanicMakesOnlyThatJobInvalid(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.submit("broken", 1)
	w.submit("like-it", 1)
	w.settle()
	var log string
	w.logger = funcr.New(func(_, line string) { log += line }, funcr.Options{})
	w.engine.PanicWhilePlanning(w.jobs["broken"].Ref.UID)
	w.addNodes(8, nil, "a")
	w.pass(time.Hour)
	w.expect(admitted, "like-it")
	w.expect(invalid, "broken")
	equal(t, "panics", w.panics, 1)
	equal(t, log, strings.Contains(log, "panickingMode.plan"), true)

	w.edit("broken", annotated("edited", "true"))
	w.expect(admitted, "broken")
}

func TestAHangingWebhookDelaysNoOtherJobForLong(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	w.hangs = func(request engine.DryRun) bool { return strings.Contains(request.Key, "cpu") }
	for i := range 48 {
		w.submit(fmt.Sprint("hanging-", i), 1, withCPU(i+1))
	}
	w.settle()
	w.submit("other", 8)
	w.pass(time.Second)
	w.expect(admitted, "other")
}

func TestASweepSharesOneDryRunAndARefusalBindsOnlyItsJob(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	for i := range 50 {
		w.submit(fmt.Sprint("job-", i), 1, withVariable(i))
	}
	w.refusals = map[string]error{w.jobs["job-0"].PodSets[0].Key: errors.New("the image is not allowed")}
	w.expect(invalid, "job-0")
	w.expect(admitted, "job-1", "job-8")
	w.expect(noFit, "job-9", "job-49")
	equal(t, "dry runs", w.dryRuns, 2)
}

func TestWhatCannotHelpAJobNeitherPlansItNorDryRunsIt(t *testing.T) {
	w := newWorld(t, queue("default", withinQueue, scalingUp, reservingAfter(100*time.Hour)))
	w.set(w.addPool("full", 1).NodeNamed("a").Objects()...)
	w.submit("running", 8)
	w.submit("huge", 8, pods(engine.MaxPods))
	for i := range 20 {
		w.submit(fmt.Sprint("job-", i), 1, withCPU(i+1))
	}
	w.pass(time.Hour)
	w.expectMessage("huge", "would need over 128 more nodes")
	dryRuns := w.dryRuns
	equal(t, "plans", w.plans(func() { w.startAndEndAnUnrelatedPod("a") }), 0)
	w.addNodes(0, nil, "no-gpus")
	w.pass(time.Hour)
	equal(t, "dry runs", w.dryRuns, dryRuns)
}

func TestAJobThatLacksCPUWakesWhenAnyPodEnds(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	hog := fixture.Pod("hog")
	hog.UID, hog.Spec.NodeName = "hog", "a"
	hog.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("60")}
	w.set(hog)
	w.submit("job", 1, withCPU(8000))
	w.pass(time.Minute)
	w.expect(noFit, "job")
	w.unset(hog)
	w.expect(admitted, "job")
}

func TestOneTenantCannotTakeEveryPlaceholder(t *testing.T) {
	w := newWorld(t, queue("default", scalingUp), queue("other", scalingUp))
	w.submit("mistyped", 1, pods(1000), withPod("typo", func(spec *corev1.PodSpec) { spec.NodeSelector = map[string]string{"tpyo": "true"} }))
	w.expect(v1alpha1.ReasonScalingUp, "mistyped")
	w.submit("small", 8, inQueue("other"))
	w.expect(v1alpha1.ReasonScalingUp, "small")
	w.expectMessage("mistyped", "its share")

	w.deleteJob("small")
	w.expect(v1alpha1.ReasonScalingUp, "mistyped")
}

func TestWithNoAutoscalerJobsAreToldSoAndOneIsStillFound(t *testing.T) {
	w := newWorld(t, queue("default", scalingUp))
	for i := range 100 {
		w.submit(fmt.Sprint("job-", i), 8)
	}
	w.pass(21 * time.Minute)
	w.expect(noFit, "job-0", "job-99")
	w.expectMessage("job-99", "no autoscaler has answered")
	signals := w.signals
	equal(t, "plans in a day", w.plans(func() { w.pass(24 * time.Hour) }) < 10, true)
	equal(t, "changes to signals", w.signals, signals)
	equal(t, "events", w.eventsOf("job-99"), []string{v1alpha1.ReasonScalingUp, noFit})
	equal(t, "placeholders", w.engine.Report().Placeholders, 1)

	w.engine.SetAnswer(scaleup.JobKey("probe"), scaleup.Answer{Message: "pod triggered scale-up"})
	w.expect(v1alpha1.ReasonScalingUp, "job-0", "job-99")
}

func TestAmongManyClassesOnlyThoseThatAnEventHelpsArePlanned(t *testing.T) {
	w := newWorld(t, queue("default", withinQueue, reservingAfter(time.Hour)))
	w.addNodes(8, nil, "a", "b")
	w.submit("low", 4)
	w.submit("first", 4, priority(1))
	w.submit("second", 2, priority(1))
	w.submit("third", 6, priority(1))
	w.settle()
	for i := range 50 {
		w.submit(fmt.Sprint("gang-", i), 8, pods(2), withCPU(1000+i))
	}
	w.submit("preemptor", 8, priority(1))
	w.expect(noFit, "preemptor")

	var decisions int
	w.logger = funcr.New(func(string, string) { decisions++ }, funcr.Options{Verbosity: 2})
	w.addNodes(1, nil, "small")
	w.settle()
	equal(t, "decisions", decisions, 0)
	w.edit("first", finished)
	w.edit("second", finished)
	w.edit("third", finished)
	w.expect(admitted, "preemptor")
	w.edit("low", finished)
	w.edit("preemptor", finished)
	w.expect(admitted, "gang-0")
}

// A master and its workers often have one template, and differ only in a generated label.
func TestPodSetsOfOneTemplateEachGetTheirDryRun(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.submit("job", 1, func(j *modelJob) {
		workers := j.PodSets[0]
		workers.Name = "workers"
		workers.SchedulingKey = "as a worker"
		j.PodSets = append(j.PodSets, workers)
	})
	w.expect(noFit, "job")
}
