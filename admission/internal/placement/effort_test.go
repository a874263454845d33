package placement

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/dynamic-resource-allocation/structured"
	"pgregory.net/rapid"

	"github.com/gpugate/gpugate/internal/fixture"
)

func TestExponentialClaimIsCutShortAndRemembered(t *testing.T) {
	c := exponentialCluster(20)
	first := c.View().Place(t.Context(), gang(1, customPod()))
	if want := "20 took too long"; first.Fits || !first.TimedOut || first.Invalid != nil || !strings.Contains(first.Message(), want) {
		t.Fatalf("got %+v, %q; want a timeout with %q", first, first.Message(), want)
	}
	if first.Steps < mostSteps || first.Steps > 2*mostSteps {
		t.Errorf("20 nodes took %d steps, want one full search and shorter ones", first.Steps)
	}
	if second := c.View().Place(t.Context(), gang(1, customPod())); !second.TimedOut || second.Steps > 40 {
		t.Errorf("a like pod: timed out %t after %d steps, want a step for each node", second.TimedOut, second.Steps)
	}
	if result := c.View().Place(t.Context(), gang(20, gpuPod(8))); !result.Fits {
		t.Errorf("another job: %s", result.Message())
	}
}

func TestSearchThatRunsOutGoesOnTheNextTime(t *testing.T) {
	c, request := exponentialCluster(300), gang(1, customPod())
	limit := c.refresh().stepLimit(0)
	first := c.View().Place(t.Context(), request)
	if !first.TimedOut || first.Steps < limit || first.Steps > limit+mostSteps {
		t.Fatalf("timed out %t after %d steps, want it stopped at %d", first.TimedOut, first.Steps, limit)
	}
	before := c.allocator.steps
	if message := first.Message(); !strings.Contains(message, "300 took too long") || c.allocator.steps-before > 300*20 {
		t.Errorf("explained in %d steps: %s", c.allocator.steps-before, message)
	}
	second := c.View().Place(t.Context(), request)
	third := c.View().Place(t.Context(), request)
	if second.Steps >= limit || third.Steps > 2*300 {
		t.Errorf("later searches took %d and %d steps, want the rest and then a step for each node", second.Steps, third.Steps)
	}
}

func TestCostlyCELIsLimitedBySteps(t *testing.T) {
	const ten = "[0,1,2,3,4,5,6,7,8,9]"
	loops := func(depth int) string {
		expression := "device.driver != ''"
		for i := range depth {
			expression = fmt.Sprintf("%s.all(v%d, %s)", ten, i, expression)
		}
		return expression
	}
	c := newTestCluster(basics(), gpuNode("a", 8), selecting(loops(5)))
	if result := c.View().Place(t.Context(), gang(1, customPod())); result.Fits || !result.TimedOut || result.Steps > 2*mostSteps {
		t.Errorf("fits %t, timed out %t, %d steps: %s", result.Fits, result.TimedOut, result.Steps, result.Message())
	}
	c.Set(selecting(loops(2)))
	if result := c.View().Place(t.Context(), gang(1, customPod())); !result.Fits {
		t.Errorf("a short loop: %s", result.Message())
	}
	if !c.allocator.isSimple(newSelector(c.classes.byName[gpuClass].Spec.Selectors)) {
		t.Error("the GPU class's selector does not count as simple")
	}
}

func TestPoolsAreTriedInOrderOnEveryVersion(t *testing.T) {
	features, _ := FeaturesFor(version.MustParse("1.34"), nil)
	for range 20 {
		c := newClusterWith(features, basics(), gpuNode("a", 0), slice("s", "p", "nodeName: a, "+devices("")), slice("t", "q", "nodeName: a, "+devices("")))
		c.Reserve("job", assignmentsOn(NewPod(gpuPod(1)), "a"))
		if first := c.refresh().get("a").pools[0]; first.free != 0 {
			t.Fatal("the pod did not get the device of the first pool")
		}
	}
}

func TestSameInputTakesTheSameSteps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		for range 12 {
			w.change(t)
		}
		look := func() []string {
			fresh := w.rebuilt(t)
			return append(fresh.decisions(), fmt.Sprint(fresh.cluster.allocator.steps))
		}
		if diff := cmp.Diff(look(), look()); diff != "" {
			t.Fatal(diff)
		}
	})
}

// panickingLister makes the upstream allocator panic when it looks up one class.
type panickingLister struct {
	structured.DeviceClassLister
	class string
}

func (l panickingLister) Get(name string) (*resourcev1.DeviceClass, error) {
	if name == l.class {
		panic("in the allocator")
	}
	return l.DeviceClassLister.Get(name)
}

func TestPanicInTheAllocatorReachesTheCallerAndHurtsNobodyElse(t *testing.T) {
	c := newTestCluster(basics(), gpuNode("a", 2), gpuNode("b", 2), edit(fixture.DeviceClass(gpuClass), "metadata: {name: cursed}"), fixture.ClaimTemplate("custom", "cursed", 1))
	c.allocator.classes = panickingLister{c.allocator.classes, "cursed"}
	view := c.View()
	view.Hold("other", assignmentsOn(NewPod(gpuPod(1)), "b"))
	place := func() (cause any) {
		defer func() { cause = recover() }()
		view.Place(t.Context(), gang(1, customPod()))
		return nil
	}
	for range 2 {
		if cause := place(); cause != "in the allocator" {
			t.Errorf("recovered %v, want the allocator's panic", cause)
		}
		wantFits(t, view, gpuPod(1), "a a b")
	}
	c.Reserve("job", assignmentsOn(NewPod(customPod()), "a"))
	wantFits(t, view, gpuPod(1), "b")
}

func TestCapacityThatTheAllocatorCannotComputeWithHurtsOnlyItsPool(t *testing.T) {
	withPolicy := func(policy string) []runtime.Object {
		return objects(gpuNode("a", 0), exactly("capacity: {requests: {memory: 30Gi}}"),
			slice("s", "p", "nodeName: a, "+devices("allowMultipleAllocations: true, capacity: {memory: {value: 80Gi, requestPolicy: {"+policy+"}}}")))
	}
	zeroStep := withPolicy("default: 1Gi, validRange: {min: 1Gi, step: 0}")
	sound := slice("t", "q", "nodeName: a, "+devices("allowMultipleAllocations: true, capacity: {memory: {value: 80Gi}}"))
	runPlaceCases(t, []placeCase{
		{name: "a step of zero", cluster: zeroStep, pod: customPod(),
			noFit: "a has an invalid resource pool: capacity memory of device gpu-0 has a validRange.step that is not positive"},
		{name: "another pool of the node serves", cluster: objects(zeroStep, sound), pod: customPod(), on: "a"},
		{name: "a step and no minimum", cluster: withPolicy("validRange: {step: 1Gi}"), pod: customPod(), noFit: "no min"},
		{name: "a step that overflows", cluster: withPolicy("validRange: {min: 1Gi, step: '1e64'}"), pod: customPod(), noFit: "out of range"},
		{name: "a sound step", cluster: withPolicy("default: 1Gi, validRange: {min: 1Gi, step: 1Gi}"), pod: customPod(), on: "a"},
		{name: "an absurd request", cluster: objects(gpuNode("a", 1), exactly("capacity: {requests: {memory: '1e999999999'}}")), pod: customPod(), invalid: "out of range"},
	})
}
