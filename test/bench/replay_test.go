package bench

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

var (
	firstSeed = flag.Uint64("bench.seed", 1, "seed of the first replayed trace")
	seeds     = flag.Uint64("bench.seeds", 5, "traces to replay")
	order     = flag.String("bench.order", string(v1alpha1.OrderAge), "order of gpugate's Queue in the replay")
	chartPath = flag.String("bench.chart", "", "file for the chart of the first trace")
)

// One minute of the story takes this long.
const minute = 1500 * time.Millisecond

const (
	traceJobs   = 30
	replayQuota = 48
	// replaceAfter is when a machine whose GPUs never came up is replaced.
	replaceAfter = 10 * minute
)

type traceJob struct {
	name       string
	at, runFor time.Duration
	pods, gpus int
}

func newTrace(seed uint64) (trace []traceJob, pool fixture.Pool) {
	random := rand.New(rand.NewPCG(seed, 0))
	shapes := [][2]int{{1, 1}, {1, 1}, {1, 1}, {1, 2}, {1, 4}, {2, 4}, {1, 8}, {2, 8}, {2, 8}, {4, 8}}
	var at time.Duration
	for i := range traceJobs {
		shape := shapes[random.IntN(len(shapes))]
		trace = append(trace, traceJob{fmt.Sprint("job-", i), at, 3*minute + time.Duration(random.Int64N(int64(7*minute))), shape[0], shape[1]})
		at += time.Duration(random.ExpFloat64() * 1.3 * float64(minute))
	}
	// An autoscaler can grow a device plugin's pool from zero by itself, which it cannot with DRA.
	pool = fixture.Pool{Name: "h100", Node: fixture.Node{GPUs: 8, DevicePlugin: true}, Max: 8, JoinAfter: 2 * minute, DriverAfter: 3 * minute}
	for first := 1; first < 100; first += 5 {
		pool.Broken = append(pool.Broken, first+random.IntN(5))
	}
	return trace, pool
}

// replay is one contender's run of the trace, on a cluster of its own.
type replay struct {
	*rig
	contender contender
	pool      fixture.Pool
	trace     []traceJob
	submitted int
	// wholeSince is when all of a job's pods last began to run together.
	wholeSince map[string]time.Duration
	// waits has the minutes from each finished job's submission to the start of the run that finished.
	waits     map[string]float64
	firstSeen map[string]time.Duration
	samples   []sample
}

// sample counts GPUs at one moment.
type sample struct {
	at time.Duration
	// working are in whole jobs, and stranded in the bound pods of jobs that are not whole.
	working, stranded int
	// unbound is quota held for pods that have no node, and awaited what is earmarked for jobs whose nodes are on order.
	unbound, awaited int
	inNodes          int
}

func BenchmarkReplay(b *testing.B) {
	var scores []replayScores
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		b.Run(fmt.Sprint("seed=", seed), func(b *testing.B) {
			timed(b)
			replays := replayTrace(b, seed)
			scores = append(scores, scoreReplays(b, replays))
			if *chartPath != "" && seed == *firstSeed {
				check(b, os.WriteFile(*chartPath, chart(replays), 0o644))
			}
		})
	}
	if !b.Failed() {
		reportReplays(b, scores)
	}
}

// replayTrace runs the contenders at the same time, as they mostly wait.
func replayTrace(b *testing.B, seed uint64) []*replay {
	plain := newKueue(b)
	plain.devicePlugin = true
	plain.config = map[string]any{"waitForPodsReady": map[string]any{
		"timeout": (20 * minute).String(), "blockAdmission": false, "requeuingStrategy": map[string]any{"backoffBaseSeconds": 2},
	}}
	provisioning := plain
	provisioning.provisioning = true

	var replays []*replay
	for _, c := range []contender{gpugate{flags: []string{"--scale-up-backoff=" + minute.String()}}, plain, provisioning} {
		replays = append(replays, newReplay(b, c, seed))
	}
	for _, r := range replays {
		// Kueue's webhook refuses jobs until it is up.
		testenv.Eventually(b, func() error { return r.Client.Create(b.Context(), backlog{}.job(r.contender, 0), client.DryRunAll) })
		r.waitUntilIdle()
	}
	began, unfinished := time.Now(), slices.Clone(replays)
	for tick := time.Tick(minute / 6); len(unfinished) > 0; <-tick {
		unfinished = slices.DeleteFunc(unfinished, func(r *replay) bool { return r.step(time.Since(began)) })
		if time.Since(began) > 400*minute {
			b.Fatalf("%s has finished only %d jobs", unfinished[0].contender.name(), len(unfinished[0].waits))
		}
	}
	return replays
}

func newReplay(b *testing.B, c contender, seed uint64) *replay {
	r := &replay{rig: newRig(b, sandbox.Options{}), contender: c, wholeSince: map[string]time.Duration{}, waits: map[string]float64{}, firstSeen: map[string]time.Duration{}}
	r.trace, r.pool = newTrace(seed)
	peer, isKueue := c.(kueue)
	r.AddPools(r.pool)
	r.Autoscale(sandbox.AutoscalerOptions{ScanInterval: minute / 3, ScaleDownAfter: 10 * minute, ProvisioningRequests: peer.provisioning})
	start := c.install(r.rig, replayQuota)
	if isKueue {
		// Kueue gets the same readiness gate, so that only admission differs.
		r.Create(fixture.ReadinessRule())
		r.StartController("--admission=false")
	} else {
		r.Create(r.pool.GPUPool())
		queue := fixture.Queue("bench")
		r.Update(queue, func() {
			queue.Spec.Order = v1alpha1.QueueOrder(*order)
			// These are the defaults for jobs of this length, on the story's clock.
			queue.Spec.ReserveAfter, queue.Spec.ScaleUp.Timeout = duration(30*minute), duration(20*minute)
		})
	}
	start()
	return r
}

// step plays the users and the jobs themselves, and takes a sample.
func (r *replay) step(now time.Duration) (done bool) {
	for ; r.submitted < len(r.trace) && r.trace[r.submitted].at <= now; r.submitted++ {
		t := r.trace[r.submitted]
		r.Create(fixture.Job(t.name, fixture.Pods(int32(t.pods)), fixture.Limit(fixture.GPUResource, fmt.Sprint(t.gpus)), r.contender.submit))
	}
	var (
		jobs   batchv1.JobList
		pods   corev1.PodList
		queues v1alpha1.QueueList
	)
	holders := r.contender.holders(r.rig)
	r.List(&jobs)
	r.List(&pods)
	r.List(&queues)
	bound := map[string]int{}
	for _, pod := range pods.Items {
		if pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodFailed {
			bound[pod.Labels[batchv1.JobNameLabel]]++
		}
	}

	s := sample{at: now, inNodes: r.tendNodes(now)}
	for _, queue := range queues.Items {
		awaited := queue.Status.AwaitingNodes[fixture.GPUResource]
		s.awaited += int(awaited.Value())
	}
	for _, job := range jobs.Items {
		t := r.trace[slices.IndexFunc(r.trace, func(t traceJob) bool { return t.name == job.Name })]
		if _, finished := r.waits[t.name]; finished {
			continue
		}
		if bound[t.name] < t.pods {
			delete(r.wholeSince, t.name)
			s.stranded += bound[t.name] * t.gpus
			if holders[job.UID] {
				s.unbound += (t.pods - bound[t.name]) * t.gpus
			}
			continue
		}
		// A gang works only while it is whole.
		if _, running := r.wholeSince[t.name]; !running {
			r.wholeSince[t.name] = now
		}
		if s.working += t.pods * t.gpus; now-r.wholeSince[t.name] >= t.runFor {
			r.waits[t.name] = inMinutes(r.wholeSince[t.name] - t.at)
			r.Finish(&job)
		}
	}
	r.samples = append(r.samples, s)
	check(r.b, r.running.Exited())
	return len(r.waits) == len(r.trace)
}

// tendNodes replaces stuck machines as a MachineHealthCheck does, and returns the GPUs of all nodes.
func (r *replay) tendNodes(now time.Duration) (gpus int) {
	for _, node := range r.PoolNodes(r.pool) {
		gpus += r.pool.Node.GPUs
		if _, seen := r.firstSeen[node.Name]; !seen {
			r.firstSeen[node.Name] = now
		}
		starting := slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == fixture.StartupTaint.Key })
		if starting && now-r.firstSeen[node.Name] > replaceAfter {
			check(r.b, client.IgnoreNotFound(r.Client.Delete(r.b.Context(), &node)))
		}
	}
	return gpus
}

func inMinutes(d time.Duration) float64 { return float64(d) / float64(minute) }

func (r *replay) length() float64 { return inMinutes(r.samples[len(r.samples)-1].at) }
