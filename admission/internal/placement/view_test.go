package placement

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/internal/fixture"
)

func assignmentsOn(pod *Pod, nodes ...string) []Assignment {
	var assignments []Assignment
	for _, node := range nodes {
		assignments = append(assignments, Assignment{Pod: pod, Node: node})
	}
	return assignments
}

// wantFits checks where the view has room for pods, as many as fit.
func wantFits(t *testing.T, view *View, pod *corev1.Pod, want string) {
	t.Helper()
	request := gang(20, pod)
	request.UpTo = New
	if result := view.Place(t.Context(), request); nodesOf(result.Assignments) != want {
		t.Errorf("room on %q, want %q: %s", nodesOf(result.Assignments), want, result.Message())
	}
}

func only(owner types.UID) func(types.UID) bool {
	return func(uid types.UID) bool { return uid == owner }
}

func TestReserve(t *testing.T) {
	c := newTestCluster(basics(), gpuNode("a", 4))
	view, assignments := c.View(), assignmentsOn(NewPod(gpuPod(2)), "a", "later")
	if !c.Reserve("job", assignments) || c.Reserve("job", assignments) {
		t.Error("want only the first Reserve to be a change")
	}
	wantFits(t, view, gpuPod(1), "a a")

	// The assignment moves to the devices that are left.
	c.Set(allocated("x", "a", 0))
	wantFits(t, view, gpuPod(1), "a")

	c.Set(allocated("x", "a", 0, 1, 2))
	wantFits(t, view, cpuPod("32"), "")

	for _, object := range gpuNode("later", 3).Objects() {
		c.Set(object)
	}
	wantFits(t, view, gpuPod(1), "later")

	c.Reserve("job", nil)
	wantFits(t, view, gpuPod(1), "a later later later")
}

func TestJobsShareAnUnallocatedClaim(t *testing.T) {
	c := newTestCluster(basics(), gpuNode("a", 4), gpuNode("b", 4), fixture.Claim("shared", gpuClass, 3))
	pod := fixture.Pod("pod", fixture.NamedClaim("shared"), fixture.Limit(corev1.ResourceCPU, "20"))
	c.Reserve("first", assignmentsOn(NewPod(pod), "b"))
	c.Reserve("second", assignmentsOn(NewPod(pod), "b"))
	wantFits(t, c.View(), pod, "b")
	wantFits(t, c.View(), gpuPod(1), "a a a a b")
}

func TestAssignmentsDrawOnAPoolThatSpansNodes(t *testing.T) {
	c := newTestCluster(basics(), gpuNode("a", 0), gpuNode("b", 0), slice("s", "p", "allNodes: true, "+devices("", "", "")))
	c.Reserve("job", assignmentsOn(NewPod(gpuPod(1)), "b"))
	view := c.View()
	view.Hold("waiting", assignmentsOn(NewPod(gpuPod(1)), "b"))
	wantFits(t, view, gpuPod(1), "a")
	wantFits(t, view.Without(only("job")), gpuPod(1), "a a")
}

// While a pod binds, both it and its assignment count, and the assignments of its node may not fit.
func TestAssignmentThatDoesNotFitKeepsWhatOtherNodesCouldTake(t *testing.T) {
	channels := func(name string, n int) *resourcev1.ResourceClaimTemplate {
		return fixture.ClaimTemplate(name, "fabric", n)
	}
	cluster := func() *Cluster {
		return newTestCluster(basics(), gpuNode("a", 2), gpuNode("b", 2), allocated("x", "a", 0, 1), fixture.Claim("shared", gpuClass, 1),
			fixture.DeviceClass("fabric"), channels("custom", 1), channels("pair", 2), slice("s", "p", "driver: fabric, allNodes: true, "+devices("", "", "")))
	}
	t.Run("its devices of a spanning pool", func(t *testing.T) {
		c := cluster()
		c.Reserve("job", assignmentsOn(NewPod(fixture.Pod("pod", fixture.GPUs(1), fixture.FromTemplate("custom"))), "a", "a"))
		wantFits(t, c.View(), customPod(), "b")
	})
	t.Run("the rest of a pool that is too small", func(t *testing.T) {
		c := cluster()
		c.Reserve("job", assignmentsOn(NewPod(fixture.Pod("pod", fixture.FromTemplate("pair"))), "a", "a"))
		wantFits(t, c.View(), customPod(), "")
	})
	t.Run("its named claim", func(t *testing.T) {
		c, pod := cluster(), fixture.Pod("pod", fixture.NamedClaim("shared"))
		c.Reserve("job", assignmentsOn(NewPod(pod), "a"))
		wantFits(t, c.View(), pod, "")
	})
}

func TestWithout(t *testing.T) {
	c := newTestCluster(basics(), gpuNode("a", 8), objects(running("victim", "low", "a", 0, 1)), objects(running("keeper", "high", "a", 2, 3)))
	c.Reserve("low", assignmentsOn(NewPod(gpuPod(2)), "a"))
	view := c.View()
	view.Hold("low", assignmentsOn(NewPod(gpuPod(2)), "a"))
	without := view.Without(only("low"))
	wantFits(t, without, gpuPod(2), "a a a")
	wantFits(t, view, gpuPod(2), "")

	// A claim that another owner's pod shares stays.
	_, claim := running("victim", "low", "a", 0, 1)
	c.Set(edit(claim, "status: {reservedFor: [{resource: pods, name: victim}, {resource: pods, name: keeper}]}"))
	wantFits(t, without, gpuPod(2), "a a")

	// One whose pods have all gone is as good as free.
	if before := c.HasAbandonedClaims(); !c.Delete(fixture.Pod("keeper")) || before || !c.HasAbandonedClaims() {
		t.Error("want a claim to be abandoned when its last pod goes, and not before")
	}
	wantFits(t, without, gpuPod(2), "a a a a")
	wantFits(t, c.View(), gpuPod(2), "a")
}

func TestWithoutAppliesToLaterOwners(t *testing.T) {
	c := newTestCluster(basics(), gpuNode("a", 8))
	empty := c.View().Without(func(types.UID) bool { return true })
	c.Reserve("new", assignmentsOn(NewPod(gpuPod(8)), "a"))
	wantFits(t, empty, gpuPod(8), "a")
}

func TestForkIsIndependent(t *testing.T) {
	view, pod := newTestCluster(basics(), gpuNode("a", 4)).View(), NewPod(gpuPod(1))
	view.Hold("x", assignmentsOn(pod, "a"))
	fork := view.Fork()
	fork.Hold("y", assignmentsOn(pod, "a", "a"))
	view.Hold("z", assignmentsOn(pod, "a"))
	wantFits(t, fork, gpuPod(1), "a")
	wantFits(t, view, gpuPod(1), "a a")
}

func TestHeldPodsSatisfyNoAffinity(t *testing.T) {
	view := newTestCluster(gpuNode("a", 0)).View()
	view.Hold("waiting", assignmentsOn(NewPod(edit(podOf(""), "metadata: {labels: {app: db}}")), "a"))
	wantFits(t, view, podOf(rule("podAffinity", "db", corev1.LabelHostname, "")), "")
}

func assumed(node fixture.Node, daemons ...*Pod) Assumed {
	return Assumed{Node: node.Node(), Slices: node.Slices(), Daemons: daemons}
}

func TestAssume(t *testing.T) {
	c := newTestCluster(basics(), gpuNode("real", 8), gpuNode("booting", 0), bound("x", "booting", cpuPod("64")))
	view := c.View()
	view.Assume(assumed(gpuNode("asked", 8), NewPod(cpuPod("33"))))
	view.Assume(assumed(taintedNode("booting", fixture.StartupTaint)))
	pod := fixture.Pod("pod", fixture.GPUs(4), fixture.Limit(corev1.ResourceCPU, "16"))
	request := gang(6, pod)
	for upTo, want := range []string{"real0 real0", "real0 real0 booting1 booting1", "real0 real0 booting1 booting1 asked2"} {
		request.UpTo = Tier(upTo)
		var got []string
		for _, assignment := range view.Place(t.Context(), request).Assignments {
			got = append(got, assignment.Node+string(rune('0'+assignment.Tier)))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("up to tier %d: got nodes and tiers %v, want %s", upTo, got, want)
		}
	}
	wantFits(t, c.View(), pod, "real real")
}

func TestMayGoFirst(t *testing.T) {
	c := newTestCluster(basics(), gpuNode("a", 2), selecting("device.attributes['resource.kubernetes.io'].pciBusID == '0000:1a:00.0'"))
	picky, easy := NewPod(customPod()), NewPod(gpuPod(1))
	c.Reserve("picky", assignmentsOn(picky, "a"))
	c.Reserve("easy", assignmentsOn(easy, "a"))
	if !c.MayGoFirst("picky", picky, "a") {
		t.Error("the pod that needs the first GPU must be able to go first")
	}
	if c.MayGoFirst("easy", easy, "a") {
		t.Error("the other pod would take that GPU, and must wait")
	}
	c.Set(allocated("x", "a", 0))
	if !c.MayGoFirst("easy", easy, "a") {
		t.Error("it need not wait for a pod that cannot fit")
	}
}
