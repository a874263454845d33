package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

const (
	gpusPerNode = 8
	rootQueue   = "root"
	// These labels tell the checker the least that a job's pods take, whatever gpugate says they do.
	gpusLabel    = "soak/gpus"
	queueLabel   = "soak/queue"
	endlessLabel = "soak/endless"

	maxUnfinished = 12
	maxEndless    = 3
)

// maxGPUs is each Queue's limit. The teams' add up to more than their parent's.
var maxGPUs = map[string]int{rootQueue: 32, "red": 24, "blue": 24}

// churn is the cluster's users: they submit jobs, delete some, and put missing Queues back.
type churn struct {
	*testenv.Cluster
	journal   *journal
	random    *rand.Rand
	pool      fixture.Pool
	submitted int
}

func newChurn(t *testing.T, c *testenv.Cluster, j *journal, random *rand.Rand) *churn {
	ch := &churn{Cluster: c, journal: j, random: random, pool: fixture.Pool{
		Name: "h100", Node: fixture.Node{GPUs: gpusPerNode}, Max: 5, Warm: 2, JoinAfter: 500 * time.Millisecond, DriverAfter: time.Second,
	}}
	for number := 4; number < 1000; number += 7 {
		ch.pool.Broken = append(ch.pool.Broken, number)
	}
	c.Create(fixture.DeviceClass(fixture.GPUClass), fixture.ReadinessRule(), ch.pool.GPUPool(),
		fixture.GPUTemplate(1), fixture.GPUTemplate(2), fixture.GPUTemplate(4), fixture.GPUTemplate(8),
		fixture.ClaimTemplate(changingTemplate, fixture.GPUClass, 1),
		&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "urgent"}, Value: 100})
	c.Apply([]byte(faultPolicies))
	ch.repair(t.Context())
	c.AddPools(ch.pool)
	c.Autoscale(sandbox.AutoscalerOptions{ScanInterval: time.Second, ScaleDownAfter: 8 * time.Second})
	return ch
}

func queue(name string) *v1alpha1.Queue {
	// CPU is only counted: no queue can keep a pod from being resized.
	q := fixture.Queue(name, fixture.MaxGPUs(maxGPUs[name]), v1alpha1.Quota{Resource: "cpu", Max: new(resource.MustParse("1000"))})
	if name != rootQueue {
		q.Spec.Parent = rootQueue
		q.Spec.Quotas[0].Min = new(resource.MustParse("16"))
		q.Spec.Preemption = v1alpha1.Preemption{WithinQueue: true, Reclaim: true}
		q.Spec.BindTimeout = &metav1.Duration{Duration: 20 * time.Second}
		q.Spec.ScaleUp.Timeout = &metav1.Duration{Duration: 20 * time.Second}
	}
	if name == "blue" {
		q.Spec.RecoveryTimeout = &metav1.Duration{Duration: 5 * time.Second}
	}
	return q
}

// start runs the churn until stop is called. It ignores errors, as the API server comes and goes.
func (ch *churn) start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	// Requests are left to finish, so that none lands after stop.
	running.Go(func() { wait.Until(func() { ch.step(context.Background()) }, 250*time.Millisecond, ctx.Done()) })
	running.Go(func() { wait.Until(func() { ch.repair(context.Background()) }, 3*time.Second, ctx.Done()) })
	return func() {
		cancel()
		running.Wait()
		ch.repair(context.Background())
	}
}

func (ch *churn) step(ctx context.Context) {
	var list batchv1.JobList
	if ch.Client.List(ctx, &list) != nil {
		return
	}
	var unfinished []*batchv1.Job
	var endless int
	for _, job := range list.Items {
		if job.Status.CompletionTime != nil {
			ch.delete(ctx, &job)
			continue
		}
		unfinished = append(unfinished, &job)
		if job.Labels[endlessLabel] != "" {
			endless++
		}
	}
	if len(unfinished) > 0 && ch.random.IntN(16) == 0 {
		ch.delete(ctx, unfinished[ch.random.IntN(len(unfinished))])
	}
	if len(unfinished) < maxUnfinished {
		_ = ch.Client.Create(ctx, ch.nextJob(endless < maxEndless))
	}
}

func (ch *churn) delete(ctx context.Context, job *batchv1.Job) {
	_ = ch.Client.Delete(ctx, job, client.PropagationPolicy(metav1.DeletePropagationBackground))
}

// nextJob makes some jobs endless: one that finishes would hide that it ran with no Ticket.
func (ch *churn) nextJob(mayBeEndless bool) *batchv1.Job {
	ch.submitted++
	random := rand.New(rand.NewPCG(*seed, uint64(1+ch.submitted)))
	shapes := []struct{ pods, gpus int }{{1, 1}, {1, 2}, {2, 1}, {2, 2}, {1, 4}, {3, 2}, {3, 4}, {1, 8}, {2, 8}}
	shape, team := shapes[random.IntN(len(shapes))], []string{"red", "blue"}[random.IntN(2)]
	claim := fixture.GPUs(shape.gpus)
	if shape.gpus == 1 {
		claim = fixture.FromTemplate(changingTemplate)
	}

	job := fixture.Job(fmt.Sprint("job-", ch.submitted), fixture.InQueue(team), fixture.Pods(int32(shape.pods)), claim,
		fixture.AnnotatePods(fixture.StopAfterAnnotation, fmt.Sprintf("%dms", random.IntN(1000))))
	job.Spec.Template.Labels = map[string]string{gpusLabel: fmt.Sprint(shape.gpus), queueLabel: team}
	job.Spec.Template.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m")}
	// Lost nodes must not fail the job, nor may a slow machine end a pod's grace period.
	job.Spec.BackoffLimit = new(int32(1000))
	job.Spec.Template.Spec.TerminationGracePeriodSeconds = new(int64(3600))
	if random.IntN(5) == 0 {
		fixture.PriorityClass("urgent")(job)
	}
	if runFor := time.Duration(200+random.IntN(2500)) * time.Millisecond; mayBeEndless && shape.pods*shape.gpus <= 4 && random.IntN(3) == 0 {
		job.Labels[endlessLabel] = "true"
		job.Spec.Template.Labels[endlessLabel] = "true"
		// Kubernetes 1.34 resizes no container that names a claim. The pod's claims are allocated all the same.
		job.Spec.Template.Spec.Containers[0].Resources.Claims = nil
	} else {
		fixture.RunFor(runFor)(job)
	}
	return job
}

// repair is the operator, who restores the Queues and the static node, and has broken machines replaced.
func (ch *churn) repair(ctx context.Context) {
	for name := range maxGPUs {
		if ch.Client.Create(ctx, queue(name)) == nil {
			ch.journal.note("created Queue %s", name)
		}
	}
	for _, object := range (fixture.Node{Name: staticNode, GPUs: gpusPerNode}).Objects() {
		if node, ok := object.(*corev1.Node); ok {
			node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: v1alpha1.ConditionGPUReady, Status: corev1.ConditionTrue})
		}
		_ = ch.Client.Create(ctx, object)
	}
	var nodes corev1.NodeList
	_ = ch.Client.List(ctx, &nodes)
	for _, node := range nodes.Items {
		if slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return strings.HasSuffix(c.Reason, "GPULost") }) {
			_ = ch.Client.Delete(ctx, &node)
		}
	}
}

func (ch *churn) deleteEndlessJobs() {
	var list batchv1.JobList
	ch.List(&list, client.HasLabels{endlessLabel})
	for _, job := range list.Items {
		ch.Delete(&job)
	}
}
