package placement

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/structured"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/nodestate"
)

func TestMain(m *testing.M) {
	// The command line is parsed later, and may ask for another seed.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// world is a cluster and a view that live through many changes, and the means to make them anew.
type world struct {
	cluster *Cluster
	view    *View
	pods    []*Pod

	objects      map[string]runtime.Object
	classifier   nodestate.Classifier
	reservations []reservation // oldest first
	viewSteps    []func(*world)
}

type reservation struct {
	owner       types.UID
	assignments func(*world) []Assignment
}

func newWorld(t *rapid.T) *world {
	w := &world{cluster: newTestCluster(), objects: map[string]runtime.Object{}}
	w.view = w.cluster.View()
	for range 3 {
		w.pods = append(w.pods, NewPod(anyPod(t)))
	}
	for _, object := range objects(providing(gpuClass, 0), fixture.GPUTemplate(1), fixture.GPUTemplate(2), anyTemplate(t),
		fixture.Claim("shared", gpuClass, 1), gpuNode("a", 4, "zone=1"), gpuNode("b", 4, "zone=2")) {
		w.set(object)
	}
	return w
}

func (w *world) set(object runtime.Object) bool {
	w.objects[fmt.Sprintf("%T %s", object, object.(metav1.Object).GetName())] = object
	return set(w.cluster, object)
}

func anyAssignments(t *rapid.T) func(*world) []Assignment {
	var pods []int
	var nodes []string
	for range oneOf(t, "slots", 1, 2, 3, 0) {
		pods = append(pods, oneOf(t, "shape", 0, 1, 2))
		nodes = append(nodes, anyNodeName(t))
	}
	return func(w *world) (assignments []Assignment) {
		for i, pod := range pods {
			assignments = append(assignments, Assignment{Pod: w.pods[pod], Node: nodes[i]})
		}
		return assignments
	}
}

// change makes one random change, and reports whether any answer may differ.
func (w *world) change(t *rapid.T) (changed bool) {
	switch oneOf(t, "change", "set", "set", "set", "reserve", "delete", "view", "classifier") {
	case "set":
		for _, object := range anyObjects(t) {
			changed = w.set(object) || changed
		}
	case "delete":
		if len(w.objects) > 0 {
			key := oneOf(t, "object", slices.Sorted(maps.Keys(w.objects))...)
			changed = w.cluster.Delete(w.objects[key])
			delete(w.objects, key)
		}
	case "reserve":
		next := reservation{anyOwner(t), anyAssignments(t)}
		if i := slices.IndexFunc(w.reservations, func(r reservation) bool { return r.owner == next.owner }); i >= 0 {
			w.reservations[i] = next
		} else {
			w.reservations = append(w.reservations, next)
		}
		w.reservations = slices.DeleteFunc(w.reservations, func(r reservation) bool { return len(r.assignments(w)) == 0 })
		changed = w.cluster.Reserve(next.owner, next.assignments(w))
	case "classifier":
		rule := edit(&v1alpha1.ReadinessRule{}, "spec: {taint: {key: %s}}", oneOf(t, "key", "boot", "other"))
		w.classifier = nodestate.NewClassifier([]*v1alpha1.ReadinessRule{rule})
		changed = w.cluster.SetClassifier(w.classifier)
	case "view":
		owner, assignments, node := anyOwner(t), anyAssignments(t), anyNode(t)
		step := oneOf(t, "step",
			func(w *world) { w.view.Hold(owner, assignments(w)) },
			func(w *world) { w.view = w.view.Without(only(owner)) },
			func(w *world) { w.view.Assume(assumed(node, NewPod(cpuPod("1")))) },
			func(w *world) { w.view = w.view.Fork() })
		step(w)
		w.viewSteps = append(w.viewSteps, step)
		changed = true
	}
	return changed
}

// rebuilt returns the same world with no history and nothing cached, its objects set in any order.
func (w *world) rebuilt(t *rapid.T) *world {
	fresh := &world{cluster: newTestCluster()}
	for _, pod := range w.pods {
		fresh.pods = append(fresh.pods, NewPod(pod.Object()))
	}
	fresh.cluster.SetClassifier(w.classifier)
	for _, key := range rapid.Permutation(slices.Sorted(maps.Keys(w.objects))).Draw(t, "order") {
		set(fresh.cluster, w.objects[key])
	}
	for _, r := range w.reservations {
		fresh.cluster.Reserve(r.owner, r.assignments(fresh))
	}
	fresh.view = fresh.cluster.View()
	for _, step := range w.viewSteps {
		step(fresh)
	}
	return fresh
}

func (w *world) state() (lines []string) {
	describe := func(pools []*devicePoolState) {
		for _, s := range pools {
			lines = append(lines, fmt.Sprint("  ", s.pool.id, s.taken, s.free, len(s.allocated), s.digest))
		}
	}
	for _, s := range []*snapshot{w.cluster.View().current(), w.view.current()} {
		lines = append(lines, fmt.Sprint("snapshot ", w.cluster.HasAbandonedClaims(), len(s.withPodTerms), sets.List(sets.New(s.coupled...))))
		describe(s.shared.pools)
		for _, r := range s.sorted {
			lines = append(lines, fmt.Sprint(r.name, r.node.Labels["zone"], r.tier, r.taints, r.free, len(r.pods), len(r.held), r.overcommitted, s.get(r.name) == r))
			describe(r.pools)
		}
	}
	return lines
}

func (w *world) decisions() (lines []string) {
	for i, pod := range w.pods {
		needs, err := w.cluster.Needs(pod)
		text, _ := yaml.Marshal(needs)
		lines = append(lines, fmt.Sprint(string(text), err))
		request := Request{PodSets: []PodSet{{Pod: pod, Count: 4, Min: 3}}, UpTo: Tier(i), RequireSame: []string{"", "", "zone"}[i]}
		for _, view := range []*View{w.cluster.View(), w.view} {
			result := view.Place(context.Background(), request)
			lines = append(lines, fmt.Sprint(result.Fits, result.TimedOut, " ", result.Message()))
			for _, assignment := range result.Assignments {
				usage, _ := yaml.Marshal(assignment.Usage)
				lines = append(lines, fmt.Sprint(assignment.Node, assignment.Tier, string(usage)))
			}
		}
	}
	return lines
}

// checkAgainstRebuilt looks at a changing world now and then, so that changes also pile up unseen.
func checkAgainstRebuilt(t *rapid.T, look func(*world) []string) *world {
	w := newWorld(t)
	last := look(w)
	for range oneOf(t, "rounds", 1, 8, 16) {
		changed := false
		for range oneOf(t, "changes", 1, 1, 4) {
			changed = w.change(t) || changed
		}
		got := look(w)
		if diff := cmp.Diff(look(w.rebuilt(t)), got); diff != "" {
			t.Fatalf("(-rebuilt +incremental):\n%s", diff)
		}
		if diff := cmp.Diff(last, got); diff != "" && !changed {
			t.Fatalf("no change was reported (-before +after):\n%s", diff)
		}
		last = got
	}
	return w
}

func TestIncrementalStateEqualsRebuilt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := checkAgainstRebuilt(t, (*world).state)

		c := w.cluster
		for _, object := range w.objects {
			c.Delete(object)
		}
		for _, r := range w.reservations {
			c.Reserve(r.owner, nil)
		}
		left := []int{len(c.refresh().sorted), len(c.snapshot.nodes), len(c.nodes), len(c.pods), len(c.owners), len(c.plannedNodes), len(c.pools.ofSlice),
			len(c.pools.entries), len(c.pools.spanning), len(c.claims), len(c.claimsOf), len(c.abandoned), len(c.namespaces), len(c.storage.users), len(c.daemons.sorted), len(c.expectingNodes)}
		if slices.Max(left) > 0 {
			t.Fatalf("entries are left when everything is deleted: %v", left)
		}
	})
}

func TestCachedDecisionsEqualUncached(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { checkAgainstRebuilt(t, (*world).decisions) })
}

func TestReservedPlanHolds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		for range 10 {
			w.change(t)
		}
		request := Request{PodSets: []PodSet{{Pod: w.pods[0], Count: 3}, {Pod: w.pods[1], Count: 3}}}
		assignments := w.cluster.View().Place(t.Context(), request).Assignments
		w.cluster.Reserve("new", assignments)
		for _, assignment := range assignments {
			if w.cluster.refresh().get(assignment.Node).overcommitted {
				t.Fatalf("the plan %q overbooks %s", nodesOf(assignments), assignment.Node)
			}
		}
	})
}

// The shortcuts in front of the allocator must never change its answer.
func TestShortcutsAgreeWithTheAllocator(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		claim := anyTemplate(t)
		c := newTestCluster(basics(), claim, gpuNode("a", oneOf(t, "gpus", 3, 9, 0), "zone=1"), anySlice(t), anySlice(t), anyClaim(t), anyClaim(t),
			taintRule(oneOf(t, "selector", "null", "{device: gpu-1}"), "NoSchedule"))
		pools := c.View().poolStates(slices.DeleteFunc(slices.Collect(maps.Values(c.pools.entries)), func(e *poolEntry) bool { return e.pool == nil }))
		state, published := inputs(pools)
		upstream, err := structured.NewAllocator(t.Context(), c.features.allocator, state, c.allocator.classes, published, c.allocator.programs)
		if err != nil {
			t.Fatal(err)
		}
		node, _ := c.Node("a")
		results, err := upstream.Allocate(t.Context(), node, []*resourcev1.ResourceClaim{{Spec: newClaimSpec(&claim.Spec.Spec).spec}})

		got := c.View().Place(t.Context(), gang(1, fixture.Pod("pod", fixture.FromTemplate("custom"), fixture.OnNodes(corev1.LabelHostname, "a"))))
		if message := got.Message(); got.Fits != (len(results) > 0) || strings.Contains(message, "has room") {
			t.Fatalf("%s; the allocator gave %d results and the error %v", message, len(results), err)
		}
	})
}
