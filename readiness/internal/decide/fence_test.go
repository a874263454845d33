package decide

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/intstr"
	"pgregory.net/rapid"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/gpureport"
)

func fences(s *spec) {
	continuous(s)
	probed(s)
	s.OnGPUFailure = v1alpha1.GPUFailureTaintDevice
}

var (
	passes    = probeSays("True", gpureport.Report{})
	nodeFails = probeSays("False", gpureport.Report{})
)

// gpuAt is the GPU with that index on any node of package fixture.
func gpuAt(index int) gpureport.GPU {
	return gpureport.GPU{PCI: fmt.Sprintf("0000:%02x:00.0", 0x1a+index)}
}

func lossOf(indexes ...int) gpureport.Report {
	report := gpureport.Report{GPUs: 8}
	for _, index := range indexes {
		report.Failed = append(report.Failed, gpureport.Failure{GPU: gpuAt(index), Reason: "GPULost"})
	}
	return report
}

func loses(indexes ...int) nodeOption { return probeSays("False", lossOf(indexes...)) }

// draCluster has healthy nodes n0, n1 and so on. Each has seven whole GPUs, and one in two partitions.
func draCluster(nodes int, options ...ruleOption) *cluster {
	c := &cluster{rules: one(append([]ruleOption{fences}, options...)...), nodes: gpuNodes("n", nodes, passes)}
	for _, n := range c.nodes {
		c.slices = append(c.slices, *fixture.Node{Name: n.Name, GPUs: 7, MIG: map[string]int{"3g.40gb": 2}}.Slices()[0])
	}
	return c
}

func (c *cluster) fencedDevices() string {
	var names []string
	for _, rule := range c.taintRules {
		names = append(names, *rule.Spec.DeviceSelector.Pool+"/"+*rule.Spec.DeviceSelector.Device)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func TestFenceOrFallBack(t *testing.T) {
	says := func(option nodeOption) func(*cluster) { return func(c *cluster) { option(&c.nodes[0]) } }
	rule := func(option ruleOption) func(*cluster) { return func(c *cluster) { option(&c.rules[0].Spec) } }
	hangs, alone, byUUID, badReason := lossOf(2), lossOf(2), lossOf(2), lossOf(2)
	hangs.NodeFault = "CheckTimedOut"
	alone.GPUs = 1
	byUUID.Failed[0].GPU = gpureport.GPU{UUID: gpureport.Behind(&draCluster(1).slices[0].Spec.Devices[7]).UUID}
	badReason.Failed[0].Reason = "not a label value"

	for _, tc := range []struct {
		name                               string
		change                             func(*cluster)
		wantFenced, wantTaints, wantReason string
	}{
		{"one GPU", func(*cluster) {}, "n0/gpu-2", "", "AsConfigured"},
		{"two GPUs", says(loses(2, 3)), "n0/gpu-2 n0/gpu-3", "", "AsConfigured"},
		{"partitions, by their parent's UUID", says(probeSays("False", byUUID)), "n0/gpu-7-mig-3g40gb-0 n0/gpu-7-mig-3g40gb-1", "", "AsConfigured"},
		{"a reason that no taint can hold", says(probeSays("False", badReason)), "n0/gpu-2", "", "AsConfigured"},
		{"the driver has dropped it", func(c *cluster) { c.slices[0].Spec.Devices = slices.Delete(c.slices[0].Spec.Devices, 2, 3) }, "", "", "AsConfigured"},
		{"a dry run", rule(dryRun), "", "", "AsConfigured"},
		{"ignore-health", says(ignored), "", "", "AsConfigured"},
		{"a starting node", says(starting), "", "startup", "AsConfigured"},

		{"bootstrap-only", rule(func(s *spec) { s.EnforcementMode = "" }), "", "", "NotContinuous"},
		{"an old cluster", func(c *cluster) { c.noTaintRules = true }, "", "sick", "DeviceTaintRulesNotServed"},
		{"three GPUs", says(loses(1, 2, 3)), "", "sick", "TooManyGPUs"},
		{"a lower share", rule(func(s *spec) { s.MaxFencedGPUs = new(intstr.FromInt32(0)) }), "", "sick", "TooManyGPUs"},
		{"the only GPU", says(probeSays("False", alone)), "", "sick", "TooManyGPUs"},
		{"no GPU is named", says(nodeFails), "", "sick", "NodeFault"},
		{"the driver hangs too", says(probeSays("False", hangs)), "", "sick", "NodeFault"},
		{"another condition is unmet", rule(alsoNet), "", "sick", "NodeFault"},
		{"the report is stale", rule(expiresIn5m), "", "sick", "NodeFault"},
		{"a device plugin", func(c *cluster) {
			c.nodes[0].Status.Allocatable = fixture.Node{GPUs: 8, DevicePlugin: true}.ExtendedResources()
		}, "", "sick", "DevicePlugin"},
		{"no slices", func(c *cluster) { c.slices = nil }, "", "sick", "DeviceNotFound"},
		{"a device with only a name", func(c *cluster) { c.slices[0].Spec.Devices[2].Attributes = nil }, "", "sick", "DeviceNotFound"},
		{"a refusal", func(c *cluster) { c.fenceErr = errors.New("forbidden") }, "", "sick", "WriteFailed"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := draCluster(1)
			loses(2)(&c.nodes[0])
			tc.change(c)
			plan := c.settle(10 * time.Minute)
			expect(t, "fenced", c.fencedDevices(), tc.wantFenced)
			expect(t, "taints", taintKeys(c.nodes[0]), tc.wantTaints)
			expect(t, "reason", meta.FindStatusCondition(plan.Statuses["r"].Conditions, v1alpha1.ConditionCanFence).Reason, tc.wantReason)
			expect(t, "changes once settled", len(plan.Changes), 0)
		})
	}
}

func TestFenceFollowsTheSlices(t *testing.T) {
	c := draCluster(1)
	loses(2)(&c.nodes[0])
	expect(t, "events", reasons(c.pass(0)), "GPUFenced")
	c.settle(0)

	published := c.slices
	c.slices = nil
	c.last = Plan{} // The controller restarts too.
	c.settle(time.Hour)
	expect(t, "fenced with no slices", c.fencedDevices(), "n0/gpu-2")
	expect(t, "taints with no slices", taintKeys(c.nodes[0]), "")

	c.slices = published
	devices := c.slices[0].Spec.Devices
	devices[2].Name, devices[5].Name = devices[5].Name, devices[2].Name
	c.settle(time.Hour)
	expect(t, "fenced once minor numbers have moved", c.fencedDevices(), "n0/gpu-5")

	c.taintRules[0].Spec.DeviceSelector.Device = new("edited")
	c.settle(time.Hour)
	expect(t, "fenced after an edit", c.fencedDevices(), "n0/gpu-5")
}

func TestEachFencedGPURecoversByItself(t *testing.T) {
	c := draCluster(1)
	step := func(at time.Duration, report nodeOption, want string) {
		t.Helper()
		report(&c.nodes[0])
		c.settle(at * time.Second)
		expect(t, fmt.Sprintf("fenced at %d s", at), c.fencedDevices(), want)
	}
	step(0, loses(1, 2), "n0/gpu-1 n0/gpu-2")
	step(1, loses(2), "n0/gpu-1 n0/gpu-2")
	expect(t, "wake", c.last.Wake, epoch.Add(11*time.Second))
	step(11, loses(2), "n0/gpu-2")
	// GPU 1 relapses, and takes twice as long.
	step(12, loses(1, 2), "n0/gpu-1 n0/gpu-2")
	step(20, passes, "n0/gpu-1 n0/gpu-2")
	step(30, passes, "n0/gpu-1")
	step(40, passes, "")
	expect(t, "annotations", len(c.nodes[0].Annotations), 0)
}

func TestNodeTaintGivesWayOnlyToAFenceThatExists(t *testing.T) {
	c := draCluster(1)
	loses(2)(&c.nodes[0])
	c.settle(0)
	for i, fault := range []nodeOption{nodeFails, paused} {
		at := time.Duration(i+1) * time.Hour
		fault(&c.nodes[0])
		c.settle(at)
		c.settle(at + time.Minute)
		expect(t, "taints", taintKeys(c.nodes[0]), "sick")
		expect(t, "fenced under the taint", c.fencedDevices(), "n0/gpu-2")
	}
	loses(2, 3)(&c.nodes[0])
	c.fenceErr = errors.New("forbidden")
	c.settle(3 * time.Hour)
	c.settle(4 * time.Hour)
	expect(t, "taints while the fence is refused", taintKeys(c.nodes[0]), "sick")
	c.fenceErr = nil
	c.settle(4 * time.Hour)
	c.settle(5 * time.Hour)
	expect(t, "taints", taintKeys(c.nodes[0]), "")
	expect(t, "fenced", c.fencedDevices(), "n0/gpu-2 n0/gpu-3")
}

func TestFencesKeepToMaxUnhealthy(t *testing.T) {
	c := draCluster(3, maxUnhealthy("1"), dryRun)
	loses(2)(&c.nodes[1])
	loses(2)(&c.nodes[2])
	expect(t, "dry run", c.settle(0).Statuses["r"].DryRun, &v1alpha1.DryRunCounts{WouldFence: 1})
	c.rules[0].Spec.DryRun = false
	c.settle(0)
	nodeFails(&c.nodes[0])
	status := c.settle(0).Statuses["r"]
	expect(t, "fenced", c.fencedDevices(), "n1/gpu-2")
	expect(t, "held back", c.heldBack(), "n0 n2")
	expect(t, "fenced, failing and unhealthy", []int32{status.Fenced, status.Failing, status.Unhealthy}, []int32{1, 3, 0})

	nodeFails(&c.nodes[1])
	c.settle(0)
	expect(t, "tainted once the fenced node fails as a whole", c.namesWith("sick"), "n1")
}

func TestFencesGo(t *testing.T) {
	for name, change := range map[string]func(*cluster){
		"with the node":      func(c *cluster) { c.nodes = nil },
		"with the rule":      func(c *cluster) { c.rules = nil },
		"with TaintNode":     func(c *cluster) { c.rules[0].Spec.OnGPUFailure = v1alpha1.GPUFailureTaintNode },
		"in a dry run":       func(c *cluster) { c.rules[0].Spec.DryRun = true },
		"with ignore-health": func(c *cluster) { ignored(&c.nodes[0]) },
		"with no slices too": func(c *cluster) { c.rules, c.slices = nil, nil },
	} {
		t.Run(name, func(t *testing.T) {
			c := draCluster(1)
			loses(2)(&c.nodes[0])
			c.settle(0)
			expect(t, "fenced", c.fencedDevices(), "n0/gpu-2")
			change(c)
			c.settle(0)
			expect(t, "fenced afterwards", c.fencedDevices(), "")
		})
	}
}

// Whatever nodes report: a failed GPU is fenced, or on a node that is tainted or
// marked as held back; maxUnhealthy holds; and writes stop.
func TestNoFailedGPUIsOverlookedThroughChurn(t *testing.T) {
	const limit = 2
	events := rapid.SampledFrom([]nodeOption{passes, passes, nodeFails, paused, loses(1), loses(2), loses(1, 2), loses(1, 2, 3)})
	rapid.Check(t, func(t *rapid.T) {
		c := draCluster(4, maxUnhealthy(fmt.Sprint(limit)))
		published, now, hasPaused := c.slices, time.Duration(0), false
		t.Repeat(map[string]func(*rapid.T){
			"a node reports": func(t *rapid.T) {
				n := &c.nodes[rapid.IntRange(0, 3).Draw(t, "node")]
				events.Draw(t, "report")(n)
				hasPaused = hasPaused || gpureport.IsPaused(n)
			},
			"slices come or go": func(t *rapid.T) { c.slices = published[rapid.IntRange(0, 2).Draw(t, "missing"):] },
			"time passes":       func(t *rapid.T) { now += time.Duration(rapid.IntRange(1, 100).Draw(t, "seconds")) * time.Second },
			"a restart":         func(*rapid.T) { c.last = Plan{} },
			"": func(t *rapid.T) {
				if plan := c.settle(now); len(plan.Changes)+len(plan.Fences)+len(plan.Unfences) > 0 {
					t.Fatalf("still writing: %s", reasons(plan))
				}
				affected := 0
				for _, n := range c.nodes {
					if len(n.Spec.Taints)+len(gpureport.Fenced(&n)) > 0 {
						affected++
					}
					for index := range 4 {
						_, failed := gpureport.Find(gpureport.Failed(&n), gpuAt(index))
						fenced := strings.Contains(c.fencedDevices(), fmt.Sprintf("%s/gpu-%d", n.Name, index))
						if failed && !fenced && !strings.Contains(c.namesWith("sick")+c.heldBack(), n.Name) {
							t.Fatalf("GPU %d of %s is in service", index, n.Name)
						}
					}
				}
				if affected > limit && !hasPaused {
					t.Fatalf("%d nodes are tainted or fenced", affected)
				}
			},
		})
	})
}

func TestStartupTaintStaysUntilTheSlicesShowTheMIGLayout(t *testing.T) {
	type mig = map[string]int
	dynamic := func(d *resourcev1.Device) { delete(d.Attributes, "uuid") }
	for _, tc := range []struct {
		name, layout string
		// instances are those that the probe counts on GPU 0.
		instances  int
		listed     fixture.Node
		change     func(*resourcev1.Device)
		wantLifted bool
	}{
		{name: "still whole", layout: "all-1g.10gb", listed: fixture.Node{GPUs: 1}},
		{name: "the last profile", layout: "all-1g.10gb", listed: fixture.Node{MIG: mig{"3g.40gb": 2}}},
		{name: "applied", layout: "all-1g.10gb", instances: 7, listed: fixture.Node{MIG: mig{"1g.10gb": 7}}, wantLifted: true},
		{name: "balanced", layout: "all-balanced", instances: 3, listed: fixture.Node{MIG: mig{"1g.10gb": 2, "3g.40gb": 1}}, wantLifted: true},
		{name: "custom, still whole", layout: "mine", instances: 2, listed: fixture.Node{GPUs: 1}},
		{name: "custom, the last layout", layout: "mine", instances: 2, listed: fixture.Node{MIG: mig{"1g.10gb": 7}}},
		{name: "made by hand, still whole", instances: 2, listed: fixture.Node{GPUs: 1}},
		{name: "custom, with no instances", layout: "mine", listed: fixture.Node{GPUs: 1}, wantLifted: true},
		{name: "disabled, still partitioned", layout: "all-disabled", listed: fixture.Node{MIG: mig{"1g.10gb": 7}}},
		{name: "dynamic", layout: "all-disabled", instances: 1, listed: fixture.Node{MIG: mig{"1g.10gb": 7}}, change: dynamic, wantLifted: true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var report gpureport.Report
			if tc.instances > 0 {
				report.Partitioned = []gpureport.Partitioned{{GPU: gpuAt(0), Instances: tc.instances}}
			}
			tc.listed.Name = "n0"
			slice := tc.listed.Slices()[0]
			if tc.change != nil {
				tc.change(&slice.Spec.Devices[0])
			}
			c := cluster{
				rules: one(probed, requireDevices), slices: []resourcev1.ResourceSlice{*slice},
				nodes: []corev1.Node{gpuNode("n0", starting, probeSays("True", report), labelled("nvidia.com/mig.config", tc.layout))},
			}
			c.pass(0)
			expect(t, "lifted", taintKeys(c.nodes[0]) == "", tc.wantLifted)
		})
	}
}
