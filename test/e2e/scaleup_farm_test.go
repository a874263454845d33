package e2e

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	provisioningv1 "k8s.io/autoscaler/cluster-autoscaler/apis/provisioningrequest/autoscaling.x-k8s.io/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/process"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

// farm is a cluster with a cloud, an autoscaler and gpugate. The autoscaler is the real one if
// CLUSTER_AUTOSCALER_BIN is set. Unless a test says otherwise it is not told of the startup
// taint, like a managed one.
type farm struct {
	pools []fixture.Pool
	// undeclared leaves out the GPUPools, which otherwise declare each pool's shape.
	undeclared bool
	queue      v1alpha1.QueueSpec
	rule       func(*v1alpha1.ReadinessRuleSpec)
	autoscaler sandbox.AutoscalerOptions
	flags      []string
	objects    []client.Object

	// Cluster defaults to the shared one.
	*testenv.Cluster
	t              *testing.T
	controller     *process.Process
	stopAutoscaler func()
}

// purchases counts nodes by pool.
type purchases = map[string]int

// gpuPool returns an empty pool of nodes with 8 GPUs, which boot at once.
func gpuPool(name string, changes ...func(*fixture.Pool)) fixture.Pool {
	pool := fixture.Pool{Name: name, Node: fixture.Node{GPUs: 8}, Max: 6}
	for _, change := range changes {
		change(&pool)
	}
	return pool
}

func machinesHeld(pool *fixture.Pool) { pool.JoinAfter = fixture.Forever }
func driversHeld(pool *fixture.Pool)  { pool.DriverAfter = fixture.Forever }
func oneWarmNode(pool *fixture.Pool)  { pool.Warm = 1 }

// wholeNodeJob returns a job whose pods each claim 8 GPUs.
func wholeNodeJob(name string, pods int32, options ...fixture.JobOption) *batchv1.Job {
	return fixture.Job(name, append([]fixture.JobOption{fixture.Pods(pods), fixture.GPUs(8)}, options...)...)
}

// withAndWithoutGPUPool runs a test once for each form of placeholder: claimless, and mirroring the job.
func withAndWithoutGPUPool(t *testing.T, test func(t *testing.T, undeclared bool)) {
	t.Run("with a GPUPool", func(t *testing.T) { test(t, false) })
	t.Run("without", func(t *testing.T) { test(t, true) })
}

func (f farm) start(t *testing.T) *farm {
	t.Helper()
	f.t = t
	if f.Cluster == nil {
		f.Cluster = testenv.Shared(t)
	}
	queue, rule := fixture.Queue("default"), fixture.ReadinessRule()
	if queue.Spec = f.queue; queue.Spec.Quotas == nil {
		queue.Spec.Quotas = []v1alpha1.Quota{fixture.MaxGPUs(1000)}
	}
	if f.rule != nil {
		f.rule(&rule.Spec)
	}
	f.Create(queue, rule, fixture.DeviceClass(fixture.GPUClass), fixture.GPUTemplate(8))
	f.Create(f.objects...)
	for _, pool := range f.pools {
		if !f.undeclared {
			f.Create(pool.GPUPool())
		}
	}
	f.AddPools(f.pools...)
	f.stopAutoscaler = f.Autoscale(f.autoscaler)
	f.controller = f.StartController(f.flags...)
	return &f
}

func (f *farm) crashController() {
	f.controller.Kill()
	f.controller = f.StartController(f.flags...)
}

// letBoot lifts every hold on the pool's machines.
func (f *farm) letBoot(pool fixture.Pool) {
	f.t.Helper()
	pool.JoinAfter, pool.DriverAfter, pool.AdvertiseAfter = 0, 0, 0
	f.UpdatePool(pool)
}

// occupy fills a node with a job that gpugate knows nothing of.
func (f *farm) occupy() {
	f.t.Helper()
	job := wholeNodeJob("outsider", 1, fixture.Unqueued)
	f.Create(job)
	f.WaitForRunning(job, 1)
}

// expectRunning waits for all of the jobs' pods.
func (f *farm) expectRunning(jobs ...*batchv1.Job) {
	f.t.Helper()
	for _, job := range jobs {
		f.WaitForRunning(job, int(*job.Spec.Parallelism))
	}
}

// expectBought waits for exactly these purchases, and checks that the autoscaler then makes no more.
func (f *farm) expectBought(want purchases) {
	f.t.Helper()
	check := func() error { return testenv.Equal("nodes bought", f.Bought(), want) }
	testenv.Eventually(f.t, check)
	f.WaitForScans()
	f.require(check())
}

func (f *farm) require(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *farm) placeholders() []corev1.Pod {
	f.t.Helper()
	var pods corev1.PodList
	f.List(&pods, client.MatchingLabels{v1alpha1.LabelPlaceholder: "true"})
	return pods.Items
}

func (f *farm) expectPlaceholders(n int) (pods []corev1.Pod) {
	f.t.Helper()
	testenv.Eventually(f.t, func() error {
		pods = f.placeholders()
		return testenv.Equal("placeholders", len(pods), n)
	})
	return pods
}

// expectNoSignal waits until gpugate's namespace holds nothing that a signal is made of.
func (f *farm) expectNoSignal() {
	f.t.Helper()
	testenv.Eventually(f.t, func() error {
		var errs []error
		for _, list := range []client.ObjectList{
			&corev1.PodList{}, &corev1.PodTemplateList{}, &resourcev1.ResourceClaimList{}, &resourcev1.ResourceClaimTemplateList{},
			&provisioningv1.ProvisioningRequestList{},
		} {
			if _, optional := list.(*provisioningv1.ProvisioningRequestList); !optional || f.autoscaler.ProvisioningRequests {
				f.List(list, client.InNamespace(fixture.SystemNamespace))
				errs = append(errs, testenv.Equal(fmt.Sprintf("items in %T", list), meta.LenList(list), 0))
			}
		}
		return errors.Join(errs...)
	})
}

// expectProgress waits until the job's Ticket counts these nodes.
func (f *farm) expectProgress(job *batchv1.Job, asked, joined, ready int32) {
	f.t.Helper()
	testenv.Eventually(f.t, func() error {
		ticket := f.Ticket(job)
		if err := f.HasReason(job, v1alpha1.ReasonScalingUp); err != nil || ticket == nil || ticket.Status.ScaleUp == nil {
			return fmt.Errorf("job %s is not scaling up: %w", job.Name, err)
		}
		got := ticket.Status.ScaleUp
		return testenv.Equal("nodes asked for, joined and ready", []int32{got.Asked, got.Joined, got.Ready}, []int32{asked, joined, ready})
	})
}

// expectQuota waits until the default queue shows these numbers of GPUs.
func (f *farm) expectQuota(used, awaitingNodes int64) {
	f.t.Helper()
	testenv.Eventually(f.t, func() error {
		queue := fixture.Queue("default")
		f.Get(queue)
		u, a := queue.Status.Used[fixture.GPUResource], queue.Status.AwaitingNodes[fixture.GPUResource]
		return testenv.Equal("GPUs used and awaiting nodes", []int64{u.Value(), a.Value()}, []int64{used, awaitingNodes})
	})
}

func (f *farm) nodeHasTaint(name, key string) bool {
	f.t.Helper()
	node := fixture.Node{Name: name}.Node()
	f.Get(node)
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}
