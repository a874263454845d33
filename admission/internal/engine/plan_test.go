package engine_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr/funcr"

	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

func TestTheSameInputGivesTheSameWinnerAcrossTheTree(t *testing.T) {
	for range 30 {
		w := newWorld(t, queue("a"), queue("a1", under("a"), guaranteed(8)), queue("a2", under("a")), queue("b"))
		for _, name := range []string{"a2", "b", "a1"} {
			w.submit(name, 8, inQueue(name))
		}
		w.settle()
		w.addNodes(8, nil, "node")
		w.expect(admitted, "b")
	}
}

// explain asks a fresh engine about a job of the world, as if that were not queued.
func (w *world) explain(name string) engine.Explanation {
	options := w.options
	options.Features, _ = placement.FeaturesFor(nil, nil)
	e := engine.New(options)
	for _, key := range slices.Sorted(maps.Keys(w.objects)) {
		e.Set(w.objects[key])
	}
	for _, pod := range w.pods {
		e.Set(pod.Pod)
	}
	for _, ticket := range w.tickets {
		e.Set(ticket)
	}
	return e.Explain(context.Background(), w.now, &w.jobs[name].Job, nil)
}

func TestTheControllerExplainAndEvaluationGiveOneAnswer(t *testing.T) {
	for name, test := range map[string]struct {
		maxNodes          int
		explained, reason string
		evaluated         v1alpha1.Verdict
		onlyIfFits        string
	}{
		"a pool can grow":  {2, noFit, v1alpha1.ReasonScalingUp, v1alpha1.VerdictCanGrow, v1alpha1.ReasonEvaluated},
		"no pool can grow": {1, engine.VerdictFits, admitted, v1alpha1.VerdictFits, admitted},
	} {
		t.Run(name, func(t *testing.T) {
			start := func(options ...jobOption) *world {
				w := newWorld(t, queue("default", scalingUp))
				for _, pool := range []string{"p", "q"} {
					w.set(w.addPool(pool, test.maxNodes).NodeNamed(pool + "-0").Objects()...)
				}
				w.submit("gang", 8, append(options, pods(2))...)
				return w
			}
			equal(t, "explain", start().explain("gang").Verdict, test.explained)
			start().expect(test.reason, "gang")
			start(annotated(v1alpha1.AnnotationOnlyIfFits, "true")).expect(test.onlyIfFits, "gang")

			w := start(annotated(v1alpha1.AnnotationEvaluateOnly, "true"))
			w.settle()
			equal(t, "evaluation", w.ticket("gang").Status.Evaluation.Verdict, test.evaluated)
			equal(t, "changes to signals", w.signals, 0)
		})
	}
}

func TestACapOfZeroAllowsNoPlaceholder(t *testing.T) {
	w := newWorld(t, queue("default", scalingUp))
	w.options.MaxPlaceholders = 0
	w.restart()
	w.submit("job", 8)
	w.expect(noFit, "job")
	w.expectMessage("job", "cap of 0")
	equal(t, "changes to signals", w.signals, 0)
}

func TestAnAdoptedTicketGetsItsLabelsBack(t *testing.T) {
	w := newWorld(t, queue("default"))
	w.addNodes(8, nil, "a")
	w.submit("job", 8)
	w.settle()
	w.ticket("job").Labels = nil
	w.restart()
	w.settle()
	equal(t, "labels", w.ticket("job").Labels, map[string]string{v1alpha1.LabelJob: "job", v1alpha1.LabelQueue: "default"})
}

func TestEachDecisionIsOneLogLine(t *testing.T) {
	w := newWorld(t, queue("default", withinQueue))
	w.addNodes(8, nil, "a")
	w.submit("low", 8)
	w.settle()
	var lines []string
	w.logger = funcr.New(func(_, line string) { lines = append(lines, line) }, funcr.Options{Verbosity: 2})
	w.submit("high", 8, priority(1))
	w.settle()
	for _, want := range []string{
		`"job"={"name"="high" "namespace"="default"} "kind"="Job" "queue"="default" "outcome"="Preempt"`,
		`"outcome"="Evict" "reason"="Preempted" "why"="preempted by job default/high, whose priority 1 is higher than 0"`,
		`"outcome"="Admit" "reason"="" "why"="there is room for 1 pod on node a"`,
	} {
		if !slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, want) }) {
			t.Errorf("no line has %s:\n%s", want, strings.Join(lines, "\n"))
		}
	}
}
