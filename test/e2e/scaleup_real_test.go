package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

// needRealAutoscaler skips a test to which the simulated autoscaler would add nothing over the engine's tests.
func needRealAutoscaler(t *testing.T) {
	t.Helper()
	if !testenv.RealAutoscaler() {
		t.Skip("set CLUSTER_AUTOSCALER_BIN to a Cluster Autoscaler binary")
	}
}

func TestScaleUpWaitsForAnotherAgentsStartupTaint(t *testing.T) {
	needRealAutoscaler(t)
	cilium := corev1.Taint{Key: "node.cilium.io/agent-not-ready", Effect: corev1.TaintEffectNoSchedule}
	first := gpuPool("first", func(p *fixture.Pool) { p.StartupTaint = &cilium })
	f := farm{pools: []fixture.Pool{first, gpuPool("second")}, queue: v1alpha1.QueueSpec{Pools: []string{"first", "second"}}}.start(t)
	job := wholeNodeJob("train", 1)
	f.Create(job)
	f.expectProgress(job, 1, 1, 0)
	f.expectBought(purchases{"first": 1})
	f.expectProgress(job, 1, 1, 0)

	node := &f.PoolNodes(first)[0]
	f.Update(node, func() {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == cilium.Key })
	})
	f.expectRunning(job)
	f.expectBought(purchases{"first": 1})
}

func TestScaleUpMovesOnFromAFullZone(t *testing.T) {
	needRealAutoscaler(t)
	tests := []struct {
		name      string
		perDomain *int32
		pods      []int32
		want      purchases
	}{
		{"by the autoscaler's status", nil, []int32{2, 2}, purchases{"h100-west": 2, "h100-east": 2}},
		// The groups' own maximum would let both gangs into the west.
		{"by maxNodesPerDomain", new(int32(2)), []int32{2, 1}, purchases{"h100-west": 2, "h100-east": 1}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			f := zonalFarm(func(spec *v1alpha1.GPUPoolSpec) { spec.MaxNodesPerDomain = test.perDomain }).start(t)
			f.WaitForScans()
			var jobs []*batchv1.Job
			for i, pods := range test.pods {
				jobs = append(jobs, wholeNodeJob(fmt.Sprint("train-", i), pods, fixture.Annotate(v1alpha1.AnnotationRequireSame, corev1.LabelTopologyZone)))
				f.Create(jobs[i])
			}
			f.expectRunning(jobs...)
			f.expectBought(test.want)
		})
	}
}

func TestScaleUpHeedsTheMaximumInTheAutoscalersStatus(t *testing.T) {
	needRealAutoscaler(t)
	pool := gpuPool("h100", func(p *fixture.Pool) { p.Max = 2 })
	unbounded := pool.GPUPool()
	unbounded.Spec.MaxNodes = nil
	f := farm{pools: []fixture.Pool{pool}, undeclared: true, objects: []client.Object{unbounded}}.start(t)
	f.WaitForScans()
	job := wholeNodeJob("train", 3)
	f.Create(job)
	f.WaitForReason(job, v1alpha1.ReasonNoFit, "the autoscaler's maximum of 2 for node group MachineSet/kube-system/h100")
	f.expectBought(purchases{})

	pool.Max = 3
	f.UpdatePool(pool)
	f.expectRunning(job)
	f.expectBought(purchases{"h100": 3})
}

func TestScaleUpQuotesAStockOutFromTheAutoscalersStatus(t *testing.T) {
	needRealAutoscaler(t)
	f := farm{pools: []fixture.Pool{gpuPool("h100", func(p *fixture.Pool) { p.Stock = new(0) })}}.start(t)
	job := wholeNodeJob("train", 2)
	f.Create(job)
	f.WaitForReason(job, v1alpha1.ReasonScalingUp, "node group MachineSet/kube-system/h100 is in backoff (ProvisioningFailed")
	f.expectBought(purchases{})
}

func TestScaleUpKeepsSpareNodesFromScaleDown(t *testing.T) {
	needRealAutoscaler(t)
	pool := gpuPool("h100", func(p *fixture.Pool) { p.Warm = 3 })
	spare := pool.GPUPool()
	spare.Spec.SpareNodes = 2
	f := farm{pools: []fixture.Pool{pool}, undeclared: true, objects: []client.Object{spare}}.start(t)
	f.expectPlaceholders(2)
	f.scaleDownEagerly()
	f.expectNodes(pool, 2)
	f.expectBought(purchases{})
	f.require(testenv.Equal("nodes", len(f.PoolNodes(pool)), 2))

	f.Update(spare, func() { spare.Spec.SpareNodes = 0 })
	f.expectNodes(pool, 0)
	f.expectBought(purchases{})
}

func TestScaleUpLetsTheAutoscalerConsolidateReplicas(t *testing.T) {
	needRealAutoscaler(t)
	pool := gpuPool("h100", func(p *fixture.Pool) { p.Warm = 2 })
	f := farm{
		Cluster: testenv.Start(t, sandbox.Options{Controllers: []string{"deployment-controller", "replicaset-controller"}}),
		pools:   []fixture.Pool{pool}, objects: []client.Object{fixture.GPUTemplate(7), fixture.GPUTemplate(1)},
	}.start(t)
	// The filler leaves room for one replica on each node.
	filler := fixture.Job("filler", fixture.Pods(2), fixture.GPUs(7))
	f.Create(filler)
	f.expectRunning(filler)

	app := map[string]string{"app": "serve"}
	template := fixture.Job("serve", fixture.GPUs(1)).Spec.Template
	template.Labels = map[string]string{"app": "serve", v1alpha1.LabelQueue: "default"}
	template.Spec.RestartPolicy = corev1.RestartPolicyAlways
	template.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: v1alpha1.SchedulingGate}}
	f.Create(&appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "serve"},
		Spec:       appsv1.DeploymentSpec{Replicas: new(int32(2)), Selector: &metav1.LabelSelector{MatchLabels: app}, Template: template},
	})
	expectReplicasByNode := func(want ...int) {
		t.Helper()
		testenv.Eventually(t, func() error {
			var pods corev1.PodList
			f.List(&pods, client.MatchingLabels(app))
			running := map[string]int{}
			for _, pod := range pods.Items {
				if pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil {
					running[pod.Spec.NodeName]++
				}
			}
			var got []int
			for _, node := range f.PoolNodes(pool) {
				got = append(got, running[node.Name])
			}
			return testenv.Equal("running replicas on each node", got, want)
		})
	}
	expectReplicasByNode(1, 1)

	f.Finish(filler)
	f.scaleDownEagerly()
	expectReplicasByNode(2)
	f.expectQuota(2, 0)
	f.expectBought(purchases{})
}

// scaleDownEagerly restarts the autoscaler, which then removes a node as soon as it is unneeded.
func (f *farm) scaleDownEagerly() {
	f.stopAutoscaler()
	f.stopAutoscaler = f.Autoscale(sandbox.AutoscalerOptions{ScaleDownAfter: time.Second})
}

func (f *farm) expectNodes(pool fixture.Pool, n int) {
	f.t.Helper()
	testenv.Eventually(f.t, func() error { return testenv.Equal("nodes", len(f.PoolNodes(pool)), n) })
}
