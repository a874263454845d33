package engine_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

var explained = annotated(v1alpha1.AnnotationEvaluateOnly, engine.EvaluateAndExplain)

// Each job fits on node b, which is kept for a gang.
func TestExplainAndTheControllerAgreeAboutKeptNodes(t *testing.T) {
	for name, test := range map[string]struct {
		running, job []jobOption
		want         engine.Outlook
	}{
		"no limit":                       {want: engine.Waits},
		"a short limit":                  {job: []jobOption{runTime("5m")}, want: engine.StartsNow},
		"a long limit":                   {job: []jobOption{runTime("1h")}, want: engine.Waits},
		"it ends before the gang starts": {running: []jobOption{runTime("2h")}, job: []jobOption{runTime("1h")}, want: engine.StartsNow},
		"it ends after the gang starts":  {running: []jobOption{runTime("2h")}, job: []jobOption{runTime("115m")}, want: engine.Waits},
		"a higher priority":              {job: []jobOption{priority(1)}, want: engine.StartsNow},
		"a queue within its guarantee":   {job: []jobOption{inQueue("guaranteed")}, want: engine.StartsNow},
		"a queue that borrows less":      {job: []jobOption{inQueue("idle")}, want: engine.StartsNow},
		"a queue that borrows more":      {job: []jobOption{inQueue("busy")}, want: engine.Waits},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, queue("default"), queue("guaranteed", guaranteed(8)), queue("idle"), queue("busy"))
			w.addNodes(8, nil, "a", "b")
			w.submit("running", 1, test.running...)
			w.submit("also-running", 4, append(test.running, inQueue("busy"))...)
			w.submit("gang", 8, pods(2))
			w.pass(11 * time.Minute)
			w.submit("job", 4, append(test.job, explained)...)

			x := w.explain("job")
			equal(t, "explain", []string{string(x.Outlook), x.Verdict}, []string{string(test.want), engine.VerdictFits})
			w.settle()
			equal(t, "the controller", *w.ticket("job").Status.Evaluation.Explanation, v1alpha1.Explanation{Outlook: string(test.want), Verdict: x.Verdict, Message: x.Message})
		})
	}
}

func TestExplainPromisesNoQuotaThatMayBeKept(t *testing.T) {
	w := newWorld(t, queue("default", atMost(8)), queue("other"))
	w.addNodes(8, nil, "a", "b", "c")
	w.submit("running", 4)
	w.submit("large", 8)
	w.pass(11 * time.Minute)
	w.submit("small", 1)
	w.submit("elsewhere", 1, inQueue("other"))
	equal(t, "in the same queue", w.explain("small").Outlook, engine.CannotTell)
	equal(t, "in another", w.explain("elsewhere").Outlook, engine.StartsNow)
	w.expect(v1alpha1.ReasonQuotaExceeded, "small")
}

func TestExplainHeedsQuotaForJobsThatWaitForNodes(t *testing.T) {
	pool := gpuPool("p", 6)
	limited := buyingFrom("p")
	atMost(16)(&limited.Spec)
	w := newWorld(t, limited, declare(pool))
	w.submit("gang", 8, pods(2))
	w.expect(asksForNodes, "gang")
	w.submit("job", 8, explained)
	w.settle()
	limited.Status = w.status("default")
	w.set(limited)
	x := w.explain("job")
	equal(t, "explain", []string{string(x.Outlook), x.Reason}, []string{string(engine.Waits), v1alpha1.ReasonQuotaExceeded})
	equal(t, "the controller", w.ticket("job").Status.Evaluation.Explanation.Outlook, string(x.Outlook))
}

func TestAJobThatIsOnlyEvaluatedTakesNoPosition(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.submit("first", 8)
	w.submit("copy", 8, explained, priority(1))
	w.submit("second", 8)
	w.pass(time.Minute)
	position := func(name string) int32 { return w.ticket(name).Status.Position }
	equal(t, "positions", []int32{position("copy"), position("first"), position("second")}, []int32{0, 1, 2})
}

func TestExplainKeepsNoQuotaFromTheJobThatItIsFor(t *testing.T) {
	limited := buyingFrom("p")
	atMost(16)(&limited.Spec)
	w := newWorld(t, limited, declare(gpuPool("p", 6)))
	w.submit("first", 8)
	w.submit("second", 8)
	w.expect(asksForNodes, "first", "second")
	limited.Status = w.status("default")
	w.set(limited)
	equal(t, "reason", w.explain("first").Reason, asksForNodes)
}

func TestTicketsNameNoJobOfAnotherNamespace(t *testing.T) {
	elsewhere := func(j *modelJob) { j.Namespace = "classified" }
	expectSilence := func(w *world, name string) {
		t.Helper()
		text, err := json.Marshal([]any{w.ticket(name), w.events[name]})
		if err != nil || strings.Contains(string(text), "classified") || strings.Contains(string(text), "secret") {
			t.Errorf("the Ticket and events of %s: %s, %v", name, text, err)
		}
	}
	w := newWorld(t, queue("default", withinQueue))
	w.addNodes(8, nil, "a")
	template := fixture.GPUTemplate(8)
	template.Namespace = "classified"
	w.objects["the other namespace's template"] = template
	w.restart()
	w.submit("victim", 8, stopAfter(time.Minute))
	w.expect(admitted, "victim")
	w.submit("secret", 8, priority(1), elsewhere, withPod("elsewhere", func(*corev1.PodSpec) {}))
	w.submit("behind", 1)
	w.expect(preempted, "victim")
	w.expectMessage("victim", "preempted by a job of another namespace in queue default")
	expectSilence(w, "victim")
	expectSilence(w, "behind")

	// The last release stored the name.
	w.ticket("victim").Status.Evictions.By = "classified/secret"
	w.restart()
	w.pass(2 * time.Minute)
	w.expect(admitted, "secret")
	expectSilence(w, "victim")
	equal(t, "the victim's events", w.eventsOf("victim"), []string{admitted, preempted, v1alpha1.ReasonReclaimed, noFit})
}
