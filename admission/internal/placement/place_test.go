package placement

import (
	"context"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

func TestDomains(t *testing.T) {
	racks := objects(
		gpuNode("a1", 8, "rack=a"), gpuNode("a2", 8, "rack=a"), gpuNode("a3", 8, "rack=a"),
		gpuNode("b1", 8, "rack=b"), gpuNode("b2", 8, "rack=b"), gpuNode("c1", 8, "rack=c"), gpuNode("loose", 8))
	booting := with(gpuNode("c2", 4, "rack=c"), func(n *fixture.Node) { n.Taints = []corev1.Taint{fixture.StartupTaint} })
	require := func(domain string) func(*Request) {
		return func(r *Request) { r.RequireSame, r.Domain, r.UpTo = "rack", domain, Starting }
	}
	prefer := func(domain string) func(*Request) {
		return func(r *Request) { r.PreferSame, r.Domain = "rack", domain }
	}
	runPlaceCases(t, []placeCase{
		{name: "the tightest domain", cluster: racks, pod: gpuPod(8), count: 2, request: require(""), on: "b1 b2"},
		{name: "the only domain", cluster: racks, pod: gpuPod(8), count: 3, request: require(""), on: "a1 a2 a3"},
		{name: "no domain", cluster: racks, pod: gpuPod(8), count: 4, request: require(""),
			noFit: "3 of 4 pods fit in rack=a; 7 nodes: 3 are full, 3 are in another rack, 1 lacks the label rack"},
		{name: "a given domain", cluster: racks, pod: gpuPod(8), count: 2, request: require("a"), on: "a1 a2"},
		{name: "a given domain is too small", cluster: racks, pod: gpuPod(8), count: 2, request: require("c"), noFit: "1 of 2"},
		{name: "a given domain is empty", cluster: racks, pod: gpuPod(8), request: require("z"), noFit: "6 are in another rack"},
		{name: "ready beats tight", cluster: objects(racks, booting), pod: gpuPod(4), count: 3, request: require(""), on: "b1 b1 b2"},
		{name: "preferred", cluster: racks, pod: gpuPod(8), count: 2, request: prefer(""), on: "b1 b2"},
		{name: "preferred first", cluster: racks, pod: gpuPod(8), count: 2, request: prefer("a"), on: "a1 a2"},
		{name: "preferred is too small", cluster: racks, pod: gpuPod(8), count: 2, request: prefer("c"), on: "b1 b2"},
		{name: "preferred spills to few domains", cluster: racks, pod: gpuPod(8), count: 5, request: prefer(""), on: "a1 a2 a3 b1 b2"},
		{name: "preferred spills to any node", cluster: racks, pod: gpuPod(8), count: 7, request: prefer(""), on: "a1 a2 a3 b1 b2 c1 loose"},
		{name: "preferred within required", cluster: racks, pod: gpuPod(4), count: 2, on: "b1 b1",
			request: func(r *Request) { r.RequireSame, r.Domain, r.PreferSame = "rack", "b", corev1.LabelHostname }},
	})
}

func gpuLimit(left int64, pool string) Limit {
	return Limit{Name: "quota", Room: left, Cost: func(node *corev1.Node, usage v1alpha1.Usage) int64 {
		if pool != "" && node.Labels["pool"] != pool {
			return 0
		}
		cost := usage.Devices[gpuClass]
		for _, claim := range usage.Claims {
			cost.Add(claim.Devices[gpuClass])
		}
		return cost.Value()
	}}
}

func TestRequestOptions(t *testing.T) {
	nodes := objects(gpuNode("a", 4, "pool=x"), gpuNode("b", 8, "pool=y"))
	also := func(pod *corev1.Pod, count int) func(*Request) {
		return func(r *Request) {
			r.PodSets = append(r.PodSets, PodSet{Name: "second", Pod: NewPod(pod), Count: count, Min: count})
		}
	}
	limit := func(l Limit) func(*Request) { return func(r *Request) { r.Limits = []Limit{l} } }
	runPlaceCases(t, []placeCase{
		{name: "above the minimum", cluster: nodes, pod: gpuPod(4), count: 9, request: func(r *Request) { r.PodSets[0].Min = 2 }, on: "a b b"},
		{name: "below the minimum", cluster: nodes, pod: gpuPod(4), count: 9, request: func(r *Request) { r.PodSets[0].Min = 4 }, noFit: "3 of 9 pods fit, and it takes 4 to start"},
		{name: "minimums come before extras", cluster: nodes, pod: gpuPod(4), count: 9, on: "a b b",
			request: func(r *Request) { r.PodSets[0].Min = 1; also(gpuPod(1), 1)(r) }},
		{name: "hardest first", cluster: objects(gpuNode("a", 4), gpuNode("b", 5)), pod: gpuPod(1), request: also(gpuPod(4), 2), on: "a b b"},
		{name: "a set that is harder than it looks", cluster: nodes, pod: gpuPod(4), request: also(podOf("nodeSelector: {pool: x}", fixture.GPUs(1)), 1), on: "a b"},
		{name: "a set follows another", cluster: nodes, pod: podOf("nodeSelector: {pool: 'y'}"), on: "b b",
			request: also(with(podOf(rule("podAffinity", "x", "pool", ""), fixture.GPUs(1)), func(p **corev1.Pod) { (*p).Labels = nil }), 1)},
		{name: "the short set is named", cluster: nodes, pod: gpuPod(1), request: also(gpuPod(8), 2), noFit: `no room for "second"`},
		{name: "the broken set is named", cluster: nodes, pod: gpuPod(1), request: also(customPod(), 1), invalid: `pod set "second"`},
		{name: "rank", cluster: nodes, pod: gpuPod(1), on: "b", request: func(r *Request) {
			r.Rank = func(node *corev1.Node) int { return -int(node.Name[0]) }
		}},
		{name: "eligible", cluster: nodes, pod: gpuPod(8), noFit: "1 is outside the queue's pools", request: func(r *Request) {
			r.Eligible = func(node *corev1.Node, _ Tier, _ *Pod) string {
				return map[string]string{"b": "are outside the queue's pools"}[node.Name]
			}
		}},
		{name: "a limit", cluster: nodes, pod: gpuPod(2), count: 3, request: limit(gpuLimit(5, "")), noFit: "2 of 3 pods fit; 2 nodes: 1 is full, 1 would exceed quota"},
		{name: "a limit on one pool", cluster: nodes, pod: gpuPod(2), count: 3, request: limit(gpuLimit(2, "x")), on: "a b b"},
		{name: "an overdrawn limit spares what is free", cluster: nodes, pod: gpuPod(2), request: limit(gpuLimit(-1, "x")), on: "b"},
		{name: "a named claim is priced once", cluster: objects(nodes, fixture.Claim("shared", gpuClass, 2)), pod: fixture.Pod("pod", fixture.NamedClaim("shared")),
			count: 3, request: limit(gpuLimit(2, "")), on: "a a a"},
	})
}

func TestOverLimitOnlyWhereThePodFits(t *testing.T) {
	view := newTestCluster(basics(), gpuNode("a", 4)).View()
	for gpus, want := range map[int]string{4: "quota", 5: ""} {
		request := gang(1, gpuPod(gpus))
		request.Limits = []Limit{gpuLimit(1, "")}
		if got := view.Place(t.Context(), request).OverLimit; got != want {
			t.Errorf("%d GPUs: OverLimit is %q, want %q", gpus, got, want)
		}
	}
}

func TestMessage(t *testing.T) {
	c := newTestCluster(basics())
	for i := range 12 {
		name := fmt.Sprintf("node-%02d", i)
		items := objects(gpuNode(name, 8))
		if i >= 3 {
			items = append(items, allocated(name, name, []int{0, 1, 2, 3}[:2+(i+1)%3]...))
		}
		for _, object := range items {
			c.Set(object)
		}
	}
	const want = "3 of 4 pods fit; 12 nodes: 9 have fewer than 8 free gpu.nvidia.com devices, 3 are full; " +
		"nearest miss: node-05 needs 2 more free gpu.nvidia.com devices"
	if got := c.View().Place(t.Context(), gang(4, gpuPod(8))).Message(); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestWhyNot(t *testing.T) {
	view := newTestCluster(basics(), gpuNode("bare", 0)).View()
	view.Assume(assumed(gpuNode("new", 4)))
	request := gang(1, gpuPod(8))
	request.UpTo = New
	result := view.Place(t.Context(), request)
	for node, want := range map[string]string{
		"bare":    "has no gpu.nvidia.com devices",
		"new":     "has fewer than 8 suitable gpu.nvidia.com devices in all; it would fit a claim for 4",
		"unknown": "",
	} {
		if got := result.WhyNot(node); got != want {
			t.Errorf("%s: got %q, want %q", node, got, want)
		}
	}
}

// exponentialCluster has nodes on which the claim "custom" misses only after every order of 12 GPUs.
func exponentialCluster(nodes int) *Cluster {
	var requests []string
	for i := range 12 {
		requests = append(requests, fmt.Sprintf("{name: r%d, exactly: {deviceClassName: gpu.nvidia.com}}", i))
	}
	items := objects(basics(), template("constraints: [{requests: [r11], matchAttribute: gpu.nvidia.com/absent}], requests: ["+strings.Join(requests, ",")+"]"))
	for i := range nodes {
		items = append(items, objects(gpuNode(fmt.Sprint("node-", i), 12))...)
	}
	return newTestCluster(items)
}

func TestNearMissIsCountedNotSearched(t *testing.T) {
	runPlaceCases(t, []placeCase{
		{name: "one is taken", cluster: objects(gpuNode("a", 32), allocated("x", "a", 31), exactly("count: 32")), pod: customPod(), noFit: "needs 1 more free"},
		{name: "one is tainted", cluster: objects(gpuNode("a", 32), taintRule("{device: gpu-31}", "NoSchedule"), exactly("count: 32")), pod: customPod(), noFit: "tainted"},
		{name: "one is of another class", cluster: objects(fixture.Node{Name: "a", GPUs: 31, MIG: map[string]int{"1g.10gb": 7}}, exactly("count: 32")), pod: customPod(), noFit: "would fit a claim for 31"},
	})
}

func TestCancelledSearchIsNotRemembered(t *testing.T) {
	view, request := newTestCluster(basics(), gpuNode("a", 8)).View(), gang(1, gpuPod(8))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if result := view.Place(ctx, request); result.Fits || !result.TimedOut || result.Invalid != nil {
		t.Errorf("cancelled: got %+v, want a timeout", result)
	}
	if result := view.Place(t.Context(), request); !result.Fits {
		t.Errorf("afterwards: %s", result.Message())
	}
}
