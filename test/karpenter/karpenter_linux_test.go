package karpenter_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
)

// batchTime is longer than Karpenter takes to act on a new pod.
const batchTime = 3 * time.Second

var (
	dra          = fixture.Node{GPUs: 8}
	devicePlugin = fixture.Node{GPUs: 8, DevicePlugin: true}
	h100         = []nodePool{{name: "h100"}}
	mixed        = []nodePool{{name: "h100", types: "small, large"}}
)

func claiming(name string, pods int32, gpus int, options ...fixture.JobOption) *batchv1.Job {
	return fixture.Job(name, append(options, fixture.Pods(pods), fixture.GPUs(gpus))...)
}

func requesting(name string, pods int32, gpus int, options ...fixture.JobOption) *batchv1.Job {
	return fixture.Job(name, append(options, fixture.Pods(pods), fixture.Limit(fixture.GPUResource, fmt.Sprint(gpus)))...)
}

func declared(machine fixture.Node, changes ...func(*v1alpha1.GPUPoolSpec)) []*v1alpha1.GPUPool {
	pool := gpuPool("h100", machine)
	for _, change := range changes {
		change(&pool.Spec)
	}
	return []*v1alpha1.GPUPool{pool}
}

func noShape(spec *v1alpha1.GPUPoolSpec) { spec.Node = nil }

func TestFromZero(t *testing.T) {
	mig := fixture.Node{MIG: map[string]int{"1g.10gb": 7}, DevicePlugin: true}
	var five []*batchv1.Job
	for i := range 5 {
		five = append(five, claiming(fmt.Sprint("job-", i), 1, 2))
	}
	one := func(job *batchv1.Job) []*batchv1.Job { return []*batchv1.Job{job} }
	tests := []struct {
		name  string
		cloud cloud
		jobs  []*batchv1.Job
		want  bought
	}{
		{"claims and two instance types", cloud{nodePools: mixed, pools: declared(dra)}, one(claiming("train", 3, 8)), bought{"h100 large": 3}},
		{"claims and no shape", cloud{nodePools: h100, pools: declared(dra, noShape)}, one(claiming("train", 3, 8)), bought{"h100 large": 3}},
		{"device plugin", cloud{nodePools: h100, machine: devicePlugin, pools: declared(devicePlugin)}, one(requesting("train", 3, 8)), bought{"h100 large": 3}},
		{"device plugin and no GPUPool", cloud{nodePools: mixed, machine: devicePlugin}, one(requesting("train", 3, 8)), bought{"h100 large": 3}},
		{"one GPU and no GPUPool", cloud{nodePools: mixed, machine: devicePlugin}, one(requesting("notebook", 1, 1)), bought{"h100 small": 1}},
		{"five small jobs", cloud{nodePools: h100, pools: declared(dra)}, five, bought{"h100 large": 2}},
		{"a resource that no instance type lists", cloud{nodePools: h100, machine: mig, pools: declared(mig)},
			one(fixture.Job("slice", fixture.Limit("nvidia.com/mig-1g.10gb", "1"))), bought{"h100 large": 1}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			c := test.cloud.start(t)
			c.run(test.jobs...)
			c.expectBought(test.want, batchTime)
		})
	}
}

func TestBesideBusyNodes(t *testing.T) {
	t.Run("of queued jobs", func(t *testing.T) {
		c := cloud{nodePools: h100, pools: declared(dra)}.start(t)
		c.run(claiming("running", 3, 6))
		c.run(claiming("train", 7, 2))
		c.expectBought(bought{"h100 large": 4}, batchTime)
	})
	t.Run("of other pods", func(t *testing.T) {
		c := cloud{nodePools: h100, machine: devicePlugin, pools: declared(devicePlugin)}.start(t)
		c.run(requesting("outsider", 1, 8, fixture.Unqueued))
		c.run(requesting("train", 1, 8))
		c.expectBought(bought{"h100 large": 2}, batchTime)
	})
	t.Run("that other pods take while a gang waits", func(t *testing.T) {
		c := cloud{nodePools: h100, machine: devicePlugin, pools: declared(devicePlugin)}.start(t)
		c.letBoot(1)
		job := requesting("train", 2, 8)
		c.Create(job)
		c.WaitForReason(job, v1alpha1.ReasonScalingUp, "2 joined, 1 ready")
		c.run(requesting("outsider", 1, 8, fixture.Unqueued))
		c.expectBought(bought{"h100 large": 3}, batchTime)
		c.letBoot(3)
		c.WaitForRunning(job, 2)
		c.expectBought(bought{"h100 large": 3}, batchTime)
	})
	t.Run("with no GPUPool", func(t *testing.T) {
		c := cloud{nodePools: h100, machine: devicePlugin}.start(t)
		c.run(requesting("running", 3, 6))
		c.run(requesting("train", 7, 2))
		c.expectBought(bought{"h100 large": 4}, batchTime)
	})
}

func TestBuysNothingAndSaysWhy(t *testing.T) {
	limited := []nodePool{{name: "h100", limits: "nvidia.com/gpu: 16"}}
	noType := func(spec *v1alpha1.GPUPoolSpec) { delete(spec.Node.Labels, corev1.LabelInstanceTypeStable) }
	tests := []struct {
		name         string
		cloud        cloud
		job          *batchv1.Job
		reason, says string
	}{
		{"limits", cloud{nodePools: limited, pools: declared(devicePlugin)}, requesting("train", 3, 8), v1alpha1.ReasonNoFit, "spec.limits of NodePool h100"},
		{"limits and no GPUPool", cloud{nodePools: limited}, requesting("train", 3, 8), v1alpha1.ReasonNoFit, "spec.limits of NodePool h100"},
		{"claims and no GPUPool", cloud{nodePools: h100}, claiming("train", 3, 8), v1alpha1.ReasonScalingUp, "declare a GPUPool"},
		{"no instance type", cloud{nodePools: mixed, pools: declared(dra, noType), order: []string{"h100"}}, claiming("train", 3, 8),
			v1alpha1.ReasonNoFit, "declare node.kubernetes.io/instance-type"},
		{"a refusal among other NodePools", cloud{nodePools: []nodePool{{name: "cpu"}, {name: "h100"}, {name: "web"}},
			pools: declared(dra, func(spec *v1alpha1.GPUPoolSpec) { spec.NodeSelector[corev1.LabelTopologyZone] = "b" })},
			claiming("train", 1, 8), v1alpha1.ReasonScalingUp, "the autoscaler said: no instance type"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			c := test.cloud.start(t)
			c.Create(test.job)
			c.WaitForReason(test.job, test.reason, test.says)
			c.expectBought(bought{}, batchTime)
		})
	}
}

func TestASnapshotHoldsANodePoolsLimits(t *testing.T) {
	c := cloud{nodePools: []nodePool{{name: "h100", limits: "nvidia.com/gpu: 16"}}, pools: declared(devicePlugin)}.start(t)
	snapshot, err := c.Command("snapshot").Output()
	c.require(err)
	job := requesting("train", 3, 8)
	job.SetGroupVersionKind(batchv1.SchemeGroupVersion.WithKind("Job"))
	manifest, err := json.Marshal(job)
	c.require(err)
	path := filepath.Join(t.TempDir(), "job.json")
	c.require(os.WriteFile(path, manifest, 0o600))

	explain := c.Command("explain", "-f", path, "--cluster", "-")
	explain.Stdin = bytes.NewReader(snapshot)
	if out, _ := explain.CombinedOutput(); !bytes.Contains(out, []byte("spec.limits of NodePool h100")) {
		t.Errorf("explain does not name the limits:\n%s", out)
	}
}

// The Queue's timeout is far longer than a test waits.
func TestARefusalMovesAJobToTheNextPool(t *testing.T) {
	for _, shapes := range []string{"declared", "unknown"} {
		t.Run(shapes, func(t *testing.T) {
			pools := []*v1alpha1.GPUPool{gpuPool("spot", devicePlugin), gpuPool("h100", devicePlugin)}
			if shapes == "unknown" {
				noShape(&pools[0].Spec)
				noShape(&pools[1].Spec)
			}
			nodePools := []nodePool{{name: "spot", capacityType: "spot"}, {name: "h100"}}
			c := cloud{nodePools: nodePools, machine: devicePlugin, pools: pools, order: []string{"spot", "h100"}}.start(t)
			c.run(requesting("train", 2, 8))
			c.expectBought(bought{"h100 large": 2}, batchTime)
		})
	}
}

func TestAGangKeepsItsNodes(t *testing.T) {
	eager := cloud{nodePools: []nodePool{{name: "h100", consolidateAfter: "0s"}}, pools: declared(dra)}
	// By then Karpenter has removed a node that nothing keeps.
	const long = keepTime + 3*lookInterval
	t.Run("while the last is late", func(t *testing.T) {
		c := eager.start(t)
		c.letBoot(2)
		job := claiming("train", 3, 8)
		c.Create(job)
		c.expectBought(bought{"h100 large": 3}, long)
		c.letBoot(3)
		c.WaitForRunning(job, 3)
		c.require(c.hasBought(bought{"h100 large": 3}))
	})
	t.Run("until its pods bind", func(t *testing.T) {
		c := eager.start(t)
		job := claiming("train", 2, 8)
		job.Spec.Template.Spec.SchedulerName = "stalled"
		c.Create(job)
		c.WaitForReason(job, v1alpha1.ReasonAdmitted)
		c.expectBought(bought{"h100 large": 2}, long)
	})
	t.Run("when they are half empty", func(t *testing.T) {
		c := cloud{nodePools: eager.nodePools, machine: devicePlugin, pools: declared(devicePlugin)}.start(t)
		filler := requesting("filler", 2, 5)
		c.run(filler)
		job := requesting("train", 2, 3)
		c.run(job)
		c.Finish(filler)
		c.expectBought(bought{"h100 large": 2}, long)
		c.require(testenv.Equal("pods that the job has had", len(c.Pods(job)), 2))
	})
}

func TestSpareNodesAreKeptAndReplaced(t *testing.T) {
	spare := func(spec *v1alpha1.GPUPoolSpec) { spec.SpareNodes = 1 }
	c := cloud{nodePools: []nodePool{{name: "h100", consolidateAfter: "0s"}}, pools: declared(dra, spare)}.start(t)
	c.expectBought(bought{"h100 large": 1}, keepTime+2*lookInterval)
	c.run(claiming("train", 1, 8))
	c.expectBought(bought{"h100 large": 2}, batchTime)
}

func TestANodeThatNeverStartsIsDeletedAndReplaced(t *testing.T) {
	c := cloud{nodePools: h100, pools: declared(dra)}.start(t)
	c.letBoot(0)
	rule := fixture.ReadinessRule()
	rule.Spec.NodeSelector.MatchLabels = map[string]string{fixture.PoolLabel: "h100"}
	rule.Spec.OnStartupTimeout = v1alpha1.StartupTimeoutDeleteNode
	rule.Spec.StartupTimeout = &metav1.Duration{Duration: 5 * time.Second}
	c.Create(rule, claiming("train", 1, 8))

	var first string
	testenv.Eventually(t, func() error {
		var nodes corev1.NodeList
		c.List(&nodes)
		var names []string
		for _, node := range nodes.Items {
			first = cmp.Or(first, node.Name)
			names = append(names, node.Name)
		}
		return testenv.Equal("the first node is gone, and another is there", len(names) > 0 && !slices.Contains(names, first), true)
	})
}
