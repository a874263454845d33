package decide

import (
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/nodestate"
	"github.com/gpugate/gpugate/internal/stored"
)

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

type rules = []v1alpha1.ReadinessRule

func one(options ...ruleOption) rules { return rules{gpuRule("r", options...)} }

func TestOneNode(t *testing.T) {
	type is = []nodeOption
	netUp, netDown := reports("Net", "True", 0), reports("Net", "False", 0)
	unlabelled := func(n *corev1.Node) { n.Labels = nil }
	beingDeleted := one(continuous)
	beingDeleted[0].DeletionTimestamp = new(metav1.NewTime(epoch))
	createdLate := one()
	createdLate[0].CreationTimestamp = metav1.NewTime(epoch.Add(50 * time.Minute))

	for _, tc := range []struct {
		name                   string
		rules                  rules
		node                   is
		at                     time.Duration
		wantTaints, wantEvents string
	}{
		{"ready", one(), is{tainted("a"), starting, tainted("b"), healthy}, 0, "a b", "StartupTaintLifted"},
		{"not ready", one(continuous), is{starting, broken}, 0, "startup", ""},
		{"not reported", one(), is{starting}, 0, "startup", ""},
		{"not selected", one(), is{starting, healthy, unlabelled}, 0, "startup", ""},
		{"being deleted", one(), is{starting, healthy, func(n *corev1.Node) { n.DeletionTimestamp = &n.CreationTimestamp }}, 0, "startup", ""},
		{"another value", one(), is{starting, healthy, func(n *corev1.Node) { n.Spec.Taints[0].Value = "x" }}, 0, "", "StartupTaintLifted"},
		{"another effect", one(), is{starting, healthy, func(n *corev1.Node) { n.Spec.Taints[0].Effect = "NoExecute" }}, 0, "startup", "TaintEffectMismatch"},
		{"ready by default", one(defaultsTo("True")), is{starting}, 0, "", "StartupTaintLifted"},
		{"a report beats the default", one(defaultsTo("True")), is{starting, broken}, 0, "startup", ""},
		{"one of allOf", one(alsoNet), is{starting, healthy, netDown}, 0, "startup", ""},
		{"all of allOf", one(alsoNet), is{starting, healthy, netUp}, 0, "", "StartupTaintLifted"},
		{"one of anyOf", one(alsoNet, anyOf), is{starting, broken, netUp}, 0, "", "StartupTaintLifted"},
		{"none of anyOf", one(alsoNet, anyOf), is{starting, broken}, 0, "startup", ""},
		{"a stale True lifts nothing", one(expiresIn5m), is{starting, healthy}, 5 * time.Minute, "startup", "ConditionStale"},
		{"ignore-health lifts nothing", one(), is{starting, broken, ignored}, 0, "startup", ""},
		{"a dry run lifts nothing", one(dryRun), is{starting, healthy}, 0, "startup", ""},

		{"almost stuck", one(), is{starting}, 30*time.Minute - 1, "startup", ""},
		{"stuck", one(maxUnhealthy("0")), is{starting}, 30 * time.Minute, "startup sick", "StartupTimeout"},
		{"stuck and ignored", one(), is{starting, ignored}, time.Hour, "startup", "StartupTimeout"},
		{"stuck, then ready", one(), is{starting, markedBy("r"), healthy}, time.Hour, "", "StartupTaintLifted"},
		{"stuck, then let in by hand", one(), is{markedBy("r"), broken}, time.Hour, "", "UnhealthyTaintRemoved"},
		{"no timeout", one(func(s *spec) { s.StartupTimeout.Duration = 0 }), is{starting}, time.Hour, "startup", ""},
		{"a new rule gives full time", createdLate, is{starting}, time.Hour, "startup", ""},
		{"a new taint gives full time", one(), is{starting, func(n *corev1.Node) {
			n.Spec.Taints[0].TimeAdded = new(metav1.NewTime(epoch.Add(50 * time.Minute)))
		}}, time.Hour, "startup", ""},

		{"fails after bootstrap", one(), is{broken}, 0, "", ""},
		{"fails", one(continuous), is{broken}, 0, "sick", "UnhealthyTaintAdded"},
		{"turns Unknown", one(continuous), is{reports("GPU", "Unknown", 0)}, 0, "sick", "UnhealthyTaintAdded"},
		{"still fails", one(continuous), is{broken, markedBy("r")}, 0, "sick", ""},
		{"runs with no probe yet", one(continuous, expiresIn5m, requireDevices), nil, time.Hour, "", ""},
		{"fails by default", one(continuous, defaultsTo("False")), nil, 0, "sick", "UnhealthyTaintAdded"},
		{"runs with no devices", one(continuous, requireDevices), is{healthy}, 0, "", ""},
		{"runs on one of anyOf", one(continuous, alsoNet, anyOf), is{broken, netUp}, 0, "", ""},
		{"goes stale", one(continuous, expiresIn5m), is{healthy}, 5 * time.Minute, "sick", "UnhealthyTaintAdded ConditionStale"},
		{"never goes stale", one(continuous), is{healthy}, 1000 * time.Hour, "", ""},
		{"ignored", one(continuous), is{broken, markedBy("r"), ignored}, 0, "", "UnhealthyTaintRemoved"},
		{"not ignored", one(continuous), is{broken, annotated(v1alpha1.AnnotationIgnoreHealth, "false")}, 0, "sick", "UnhealthyTaintAdded"},

		{"passed through", one(continuous, probed), is{reportsUnknown("PassedThrough")}, 0, "", ""},
		{"passed through at startup", one(probed, requireDevices), is{starting, reportsUnknown("PassedThrough")}, 0, "", "StartupTaintLifted"},
		{"labelled for virtual machines", one(continuous, probed), is{nodeFails, labelled("nvidia.com/gpu.workload.config", "vm-vgpu")}, 0, "", ""},
		{"passed through with no network", one(continuous, probed, alsoNet), is{reportsUnknown("PassedThrough"), netDown}, 0, "sick", "UnhealthyTaintAdded"},
		{"paused", one(continuous, probed), is{paused}, 0, "sick", "UnhealthyTaintAdded"},
		{"paused, where no node may be tainted", one(continuous, probed, maxUnhealthy("0%")), is{paused}, 0, "", ""},

		{"rule deleted", nil, is{starting, markedBy("r"), healthy}, 0, "startup", "UnhealthyTaintRemoved"},
		{"rule being deleted", beingDeleted, is{markedBy("r"), broken}, 0, "", "UnhealthyTaintRemoved"},
		{"rule narrowed", one(continuous), is{markedBy("r"), broken, unlabelled}, 0, "", "UnhealthyTaintRemoved"},
		{"rule made a dry run", one(continuous, dryRun), is{markedBy("r"), broken}, 0, "", "UnhealthyTaintRemoved"},
		{"rule given a typo", one(continuous, badSelector), is{markedBy("r"), broken}, 0, "sick", ""},
		{"rule given another taint", one(continuous, marksWith("ill"), maxUnhealthy("0")), is{markedBy("r"), broken}, 0, "ill", "UnhealthyTaintAdded UnhealthyTaintRemoved"},
		{"rule renamed", one(continuous), is{markedBy("old"), broken}, 0, "sick", "UnhealthyTaintAdded"},

		{"fenced by hand", one(continuous), is{tainted("sick"), healthy}, time.Hour, "sick", ""},
		{"fenced by hand and failing", one(continuous), is{tainted("sick"), broken}, 0, "sick", ""},
		{"a record of someone else's taint", nil, is{starting, annotated(v1alpha1.AnnotationUnhealthyTaints, `{"r":"startup:NoSchedule"}`)}, 0, "startup", ""},
		{"a garbled record", one(continuous), is{broken, annotated(v1alpha1.AnnotationUnhealthyTaints, "{")}, 0, "sick", "UnhealthyTaintAdded"},

		{"two rules, two taints", rules{gpuRule("a"), gpuRule("b", onlyNet, lifts("net"))}, is{starting, tainted("net"), healthy}, 0, "net", "StartupTaintLifted"},
		{"two rules, one taint, one met", rules{gpuRule("a"), gpuRule("b", onlyNet)}, is{starting, healthy}, 0, "startup", ""},
		{"two rules, one taint, both met", rules{gpuRule("a"), gpuRule("b", onlyNet)}, is{starting, healthy, netUp}, 0, "", "StartupTaintLifted"},
		{"a dry run has no veto", rules{gpuRule("a"), gpuRule("b", onlyNet, dryRun)}, is{starting, healthy}, 0, "", "StartupTaintLifted"},
		{"another rule's startup taint is never added", rules{gpuRule("a", continuous), gpuRule("b", lifts("sick"))}, is{broken}, 0, "", ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := cluster{rules: tc.rules, nodes: []corev1.Node{gpuNode("n", tc.node...)}}
			expect(t, "events", reasons(c.pass(tc.at)), tc.wantEvents)
			expect(t, "taints", taintKeys(c.nodes[0]), tc.wantTaints)
			expect(t, "changes of a second pass", len(c.pass(tc.at).Changes), 0)
		})
	}
}

func TestRequireDevices(t *testing.T) {
	type pool = []resourcev1.ResourceSlice
	slice := func(node, driver string, generation, of int64, devices int) resourcev1.ResourceSlice {
		return resourcev1.ResourceSlice{Spec: resourcev1.ResourceSliceSpec{
			NodeName: &node, Driver: driver, Devices: make([]resourcev1.Device, devices),
			Pool: resourcev1.ResourcePool{Name: node, Generation: generation, ResourceSliceCount: of},
		}}
	}
	const gpu = "gpu.nvidia.com"
	for _, tc := range []struct {
		name, allocatable string
		slices            pool
		wantLifted        bool
	}{
		{name: "nothing"},
		{name: "whole GPUs", allocatable: "nvidia.com/gpu=8", wantLifted: true},
		{name: "shared GPUs", allocatable: "nvidia.com/gpu.shared=32", wantLifted: true},
		{name: "MIG", allocatable: "nvidia.com/mig-1g.10gb=7", wantLifted: true},
		{name: "zero GPUs", allocatable: "nvidia.com/gpu=0"},
		{name: "network adapters", allocatable: "nvidia.com/hostdev=4"},
		{name: "a slice", slices: pool{slice("n", gpu, 1, 1, 8)}, wantLifted: true},
		{name: "an empty slice", slices: pool{slice("n", gpu, 1, 1, 0)}},
		{name: "another node's slice", slices: pool{slice("m", gpu, 1, 1, 8)}},
		{name: "a slice of no node", slices: pool{{Spec: resourcev1.ResourceSliceSpec{Driver: gpu}}}},
		{name: "compute domain channels", slices: pool{slice("n", "compute-domain.nvidia.com", 1, 1, 8)}},
		{name: "half a pool", slices: pool{slice("n", gpu, 1, 2, 4)}},
		{name: "counters and devices", slices: pool{slice("n", gpu, 1, 2, 0), slice("n", gpu, 1, 2, 4)}, wantLifted: true},
		{name: "half a new generation", slices: pool{slice("n", gpu, 2, 2, 4), slice("n", gpu, 1, 1, 8)}},
		{name: "a whole new generation", slices: pool{slice("n", gpu, 1, 2, 4), slice("n", gpu, 2, 1, 8)}, wantLifted: true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := cluster{rules: one(requireDevices), nodes: gpuNodes("", 1, starting, healthy), slices: tc.slices}
			c.nodes[0].Name = "n"
			if name, count, ok := strings.Cut(tc.allocatable, "="); ok {
				c.nodes[0].Status.Allocatable = corev1.ResourceList{corev1.ResourceName(name): resource.MustParse(count)}
			}
			c.pass(0)
			expect(t, "lifted", taintKeys(c.nodes[0]) == "", tc.wantLifted)
		})
	}
}

func TestMaxUnhealthy(t *testing.T) {
	quiet, netDown := reports("GPU", "Unknown", 0), reports("Net", "False", 0)
	for _, tc := range []struct {
		name, want string
		rules      rules
		nodes      [][]corev1.Node
	}{
		{"a percentage", "a0 a1", one(continuous), [][]corev1.Node{gpuNodes("a", 10, broken)}},
		{"rounded up", "a0 a1", one(continuous), [][]corev1.Node{gpuNodes("a", 6, broken)}},
		{"a count", "a0 a1 a2", one(continuous, maxUnhealthy("3")), [][]corev1.Node{gpuNodes("a", 5, broken)}},
		{"none", "", one(continuous, maxUnhealthy("0%")), [][]corev1.Node{gpuNodes("a", 5, broken)}},
		{"starting nodes add no room", "a0", one(continuous), [][]corev1.Node{gpuNodes("a", 5, broken), gpuNodes("b", 20, starting)}},
		{"tainted nodes take room", "b0", one(continuous), [][]corev1.Node{gpuNodes("a", 4, broken), gpuNodes("b", 1, broken, markedBy("r"))}},
		{"so do nodes fenced by hand", "b0", one(continuous), [][]corev1.Node{gpuNodes("a", 4, broken), gpuNodes("b", 1, tainted("sick"))}},
		{"a lower limit frees no broken node", "a0 a1", one(continuous, maxUnhealthy("1")), [][]corev1.Node{gpuNodes("a", 2, broken, markedBy("r"))}},
		{"faults go before silence", "b0", one(continuous), [][]corev1.Node{gpuNodes("a", 4, quiet), gpuNodes("b", 1, broken)}},
		{
			"rules that share a taint share the limit", "b0",
			rules{gpuRule("r", continuous), gpuRule("s", continuous, onlyNet, lifts("net"))},
			[][]corev1.Node{gpuNodes("a", 2, netDown), gpuNodes("b", 2, broken)},
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := cluster{rules: tc.rules, nodes: slices.Concat(tc.nodes...)}
			c.settle(0)
			expect(t, "tainted nodes", c.namesWith("sick"), tc.want)
		})
	}
}

func TestPauseDoesNotCountAgainstMaxUnhealthy(t *testing.T) {
	pausedBehindNPD := func(n *corev1.Node) {
		reportsUnknown("GPUIsNotReady")(n)
		labelled("nvidia.com/gpu.deploy.dra-driver", "paused-for-driver-upgrade")(n)
	}
	for name, pause := range map[string]nodeOption{"by its reason": paused, "by its label": pausedBehindNPD} {
		t.Run(name, func(t *testing.T) {
			c := cluster{rules: one(continuous, probed), nodes: gpuNodes("n", 3, passes)}
			pause(&c.nodes[0])
			c.settle(0)
			nodeFails(&c.nodes[1])
			c.settle(0)
			expect(t, "tainted", c.namesWith("sick"), "n0 n1")

			nodeFails(&c.nodes[2])
			c.settle(0)
			expect(t, "held back", c.heldBack(), "n2")

			// Or a faulty probe would take every node that an upgrade passes over.
			nodeFails(&c.nodes[0])
			passes(&c.nodes[2])
			c.settle(0)
			expect(t, "tainted when the pause ends in a failure", c.namesWith("sick"), "n1")
			expect(t, "held back then", c.heldBack(), "n0")
		})
	}
	t.Run("nor does the recovery from it", func(t *testing.T) {
		c := cluster{rules: one(continuous, probed), nodes: []corev1.Node{gpuNode("a", paused), gpuNode("b", passes)}}
		c.settle(0)
		passes(&c.nodes[0])
		nodeFails(&c.nodes[1])
		c.settle(0)
		expect(t, "tainted", c.namesWith("sick"), "a b")
	})
	t.Run("unless the probe has died in it", func(t *testing.T) {
		c := cluster{rules: one(continuous, probed, expiresIn5m), nodes: gpuNodes("n", 3, paused)}
		c.settle(0)
		c.settle(time.Hour)
		expect(t, "tainted", c.namesWith("sick"), "n0")
	})
}

func (c *cluster) heldBack() string {
	var names []string
	for _, n := range c.nodes {
		if nodestate.IsHeldBack(&n) {
			names = append(names, n.Name)
		}
	}
	return strings.Join(names, " ")
}

func TestUndecodableRuleHurtsOnlyItself(t *testing.T) {
	var bad v1alpha1.ReadinessRule
	if err := stored.Decode([]byte(`{"metadata": {"name": "bad"}, "spec": {"staleAfter": "1d"}}`), &bad); err != nil {
		t.Fatal(err)
	}
	plan := Decide(Input{
		Now: epoch, Rules: rules{bad, gpuRule("good")},
		Nodes: []corev1.Node{gpuNode("marked", markedBy("bad")), gpuNode("new", starting, healthy)},
	})
	expect(t, "events", reasons(plan), "StartupTaintLifted")
	valid := meta.FindStatusCondition(plan.Statuses["bad"].Conditions, v1alpha1.ConditionValid)
	expect(t, "condition", valid.Reason+": "+valid.Message, "Undecodable: "+stored.Fault(&bad))
}

func TestStatus(t *testing.T) {
	fresh, lost := reports("GPU", "True", time.Hour), reports("GPU", "False", time.Hour)
	young := func(n *corev1.Node) { n.CreationTimestamp = metav1.NewTime(epoch.Add(time.Hour)) }
	fleet := func() []corev1.Node {
		return slices.Concat(gpuNodes("new", 1, starting, young), gpuNodes("done", 2, starting, fresh),
			gpuNodes("stuck", 3, starting), gpuNodes("ready", 4, fresh), gpuNodes("lost", 5, lost),
			gpuNodes("quiet", 6, healthy), gpuNodes("unprobed", 7))
	}
	for _, tc := range []struct {
		name string
		mode ruleOption
		want v1alpha1.ReadinessRuleStatus
	}{
		{"enforced", func(*spec) {}, v1alpha1.ReadinessRuleStatus{
			Nodes: 28, Starting: 1, Stuck: 3, Ready: 6, Unhealthy: 2, Failing: 9, Unreported: 7, Stale: 6, HeldBack: 9,
		}},
		{"dry run", dryRun, v1alpha1.ReadinessRuleStatus{
			Nodes: 28, Starting: 3, Stuck: 3, Ready: 4, Failing: 11, Unreported: 7, Stale: 6, HeldBack: 9,
			DryRun: &v1alpha1.DryRunCounts{WouldLift: 2, WouldTaint: 5, WouldDelete: 3},
		}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := cluster{rules: one(continuous, expiresIn5m, deletesNodes, maxUnhealthy("2"), tc.mode), nodes: fleet()}
			got := c.settle(time.Hour).Statuses["r"]
			expect(t, "limit reached", meta.IsStatusConditionFalse(got.Conditions, v1alpha1.ConditionWithinMaxUnhealthy), true)
			got.Conditions = nil
			expect(t, "status", got, tc.want)
		})
	}
}

func TestValidCondition(t *testing.T) {
	pool := func(name string) ruleOption {
		return func(s *spec) { s.NodeSelector.MatchLabels = map[string]string{"pool": name} }
	}
	inPoolX := gpuNodes("n", 1, func(n *corev1.Node) { n.Labels["pool"] = "x" })
	for _, tc := range []struct {
		name                 string
		rules                rules
		nodes                []corev1.Node
		wantReason, wantText string
	}{
		{"sound", one(), nil, "AsConfigured", ""},
		{"bad selector", one(badSelector), nil, "InvalidSelector", `"a b"`},
		{"empty selector", one(func(s *spec) { s.NodeSelector.MatchLabels = nil }), nil, "InvalidSelector", "empty"},
		{"twins", append(one(), gpuRule("twin")), nil, "TaintConflict", "rule twin"},
		{"overlap on a node", append(one(), gpuRule("x", pool("x"))), inPoolX, "TaintConflict", "rule x"},
		{"one taint for two pools", append(one(pool("x")), gpuRule("y", pool("y"))), inPoolX, "AsConfigured", ""},
		{"a dry twin", append(one(), gpuRule("twin", dryRun)), inPoolX, "AsConfigured", ""},
		{"crossed keys", append(one(), gpuRule("other", lifts("sick"))), nil, "TaintConflict", "rule other's startup taint"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := cluster{rules: tc.rules, nodes: tc.nodes}
			got := meta.FindStatusCondition(c.pass(0).Statuses["r"].Conditions, v1alpha1.ConditionValid)
			if got.Reason != tc.wantReason || !strings.Contains(got.Message, tc.wantText) {
				t.Errorf("got %s (%s), want %s with %q", got.Reason, got.Message, tc.wantReason, tc.wantText)
			}
		})
	}
}

func TestTruncateKeepsCharactersWhole(t *testing.T) {
	if got := Truncate(strings.Repeat("é", 1000)); len(got) > 1024 || !utf8.ValidString(got) {
		t.Errorf("got %d bytes: %q", len(got), got)
	}
}
