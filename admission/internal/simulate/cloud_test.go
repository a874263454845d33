package simulate_test

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/simulate"
	"github.com/gpugate/gpugate/admission/internal/trace"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

// With the default options a node joins after 120 seconds, is ready after 300, and goes when it has been idle for 600.

func TestAPoolGrowsAndShrinks(t *testing.T) {
	dra := gpuPool(4)
	delete(dra.Spec.Node.Allocatable, fixture.GPUResource)
	dra.Spec.Node.Devices = []v1alpha1.DeviceGroup{{Driver: fixture.GPUDriver, Count: 8}}
	karpenter := gpuPool(4)
	karpenter.Spec.Autoscaler = v1alpha1.Karpenter
	requesting := queue("default", func(s *v1alpha1.QueueSpec) { s.ScaleUp.Method = v1alpha1.ScaleUpProvisioningRequest })
	for name, cluster := range map[string][]runtime.Object{
		"device plugin":        {gpuPool(4)},
		"DRA":                  {dra},
		"Karpenter":            {karpenter},
		"ProvisioningRequests": {gpuPool(4), requesting},
	} {
		t.Run(name, func(t *testing.T) {
			result := expectStarts(t, cluster, []trace.Job{row(0, 100, 2, 8), row(900, 100, 1, 8), row(5000, 120, 1, 1)}, 300, 900, 5300)
			equal(t, "the last job's node", result.Jobs[2].Nodes, []string{"pool-3"})
			equal(t, "peak nodes", result.Summary.PeakNodes, 2)
			equal(t, "node-hours", result.Summary.NodeHours, ((1000-120)+(1600-120)+(5420-5120))/3600.0)
		})
	}
}

func TestAPoolStopsAtItsMaxNodes(t *testing.T) {
	result := expectStarts(t, []runtime.Object{gpuPool(2)}, []trace.Job{row(0, 900, 1, 8), row(1, 900, 1, 8), row(2, 9, 1, 8), row(3, 9, 3, 8)}, 300, 301, 1200, never)
	equal(t, "peak nodes", result.Summary.PeakNodes, 2)
}

func TestGivenNodesShrinkOnlyIfTheirPoolCanGrowBack(t *testing.T) {
	learned := gpuPool(2)
	learned.Spec.Node = nil
	cluster := append(nodes(1, fixture.Node{Labels: learned.Spec.NodeSelector}), learned)
	rows := []trace.Job{row(0, 10, 1, 8), row(5000, 10, 1, 8)}
	expectStarts(t, cluster, rows, 0, 5300)
	expectStarts(t, append(cluster, queue("default", func(s *v1alpha1.QueueSpec) { s.ScaleUp.Method = v1alpha1.ScaleUpNone })), rows, 0, 5000)

	options := simulate.DefaultOptions
	options.Cloud.ScaleDownAfter = 0
	equal(t, "the start with no scale-down", *replay(t, rows, cluster, options).Jobs[1].StartSeconds, 5000)
}

func TestNewNodesRunDaemonSets(t *testing.T) {
	daemons := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "agent"}}
	daemons.Spec.Template = fixture.Job("agent", fixture.Limit("cpu", "8")).Spec.Template
	expectStarts(t, []runtime.Object{gpuPool(1), daemons}, []trace.Job{row(0, 1000, 1, 1, cpus(30)), row(400, 10, 1, 1, cpus(30))}, 300, 1300)
}

func TestBrokenNodesAreReplacedAndTheSeedPicksThem(t *testing.T) {
	options := simulate.DefaultOptions
	options.Cloud.BrokenShare = 0.5
	starts := sets.New[float64]()
	for seed := range uint64(8) {
		options.Cloud.Seed = seed
		job := replay(t, []trace.Job{row(0, 10, 1, 8)}, []runtime.Object{gpuPool(1)}, options).Jobs[0]
		if job.StartSeconds == nil {
			t.Fatalf("with seed %d the job never starts: %s", seed, job.Message)
		}
		starts.Insert(*job.StartSeconds)
	}
	if !starts.Has(300) || len(starts) < 2 {
		t.Errorf("the job starts at %v, want 300 and later", sets.List(starts))
	}
}

func TestAnExcludedNodeIsNotTakenForOneThatIsAskedFor(t *testing.T) {
	requesting := queue("default", func(s *v1alpha1.QueueSpec) { s.ScaleUp.Method = v1alpha1.ScaleUpProvisioningRequest })
	expectStarts(t, []runtime.Object{gpuPool(4), requesting}, []trace.Job{row(0, 100, 1, 8), row(500, 100, 2, 8)}, 300, 800)

	// The second node is broken. It joins at 520, and is late four minutes after that.
	options := simulate.DefaultOptions
	options.Cloud.BrokenShare = 0.5
	options.Cloud.Seed = 3
	result := replay(t, []trace.Job{row(0, 5000, 1, 8), row(400, 10, 1, 8)}, []runtime.Object{gpuPool(4)}, options)
	equal(t, "the start on its replacement", *result.Jobs[1].StartSeconds, 760+300)
}

func TestScaleUpsThatAlwaysFailDoNotGoOnForEver(t *testing.T) {
	const century = 100 * 365 * 24 * 3600
	for name, test := range map[string]struct {
		gpus        int64
		brokenShare float64
		message     string
	}{
		"no node is large enough": {gpus: 9, message: "would not help"},
		"every node is broken":    {gpus: 8, brokenShare: 1, message: "0 ready"},
	} {
		t.Run(name, func(t *testing.T) {
			var steps int
			options := simulate.DefaultOptions
			options.Cloud.BrokenShare = test.brokenShare
			options.Progress = func(int) { steps++ }
			result := replay(t, []trace.Job{row(0, century, 1, test.gpus), row(century, 10, 1, test.gpus)}, []runtime.Object{gpuPool(4)}, options)
			for _, job := range result.Jobs {
				if job.StartSeconds != nil || !strings.Contains(job.Message, test.message) {
					t.Errorf("a job is %+v", job)
				}
			}
			if steps > 100 {
				t.Errorf("the run took %d steps", steps)
			}
		})
	}
}

func TestAPoolOfUnknownShapeIsNamed(t *testing.T) {
	unknown := gpuPool(2)
	unknown.Spec.Node = nil
	result := expectStarts(t, []runtime.Object{unknown}, []trace.Job{row(0, 10, 1, 1)}, never)
	if !strings.Contains(result.Notes[0], "GPUPool pool cannot grow") {
		t.Errorf("the notes are %q", result.Notes)
	}
}
