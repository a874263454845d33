package bench

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

var backlogJobs = flag.Int("bench.jobs", 1000, "jobs in the backlog, on a fifth as many nodes")

type drain struct{ rate, first, lastWrite, writes, cpu, memory float64 }

func BenchmarkBacklog(b *testing.B) {
	ours, theirs := beside(b, backlog{}.drain)
	figure{fmt.Sprintf("Backlog of %d Jobs, no pods: rate", *backlogJobs), "%.1f jobs/s", ours.rate, theirs.rate, "at least 5", ours.rate >= 5*theirs.rate}.add(b)
	figure{"… time to the first job, which the rate includes", "%.1f s", ours.first, theirs.first, "", false}.add(b)
	figure{"… time to the last write", "%.1f s", ours.lastWrite, theirs.lastWrite, "", false}.add(b)
	figure{"… writes per job", "%.2f", ours.writes, theirs.writes, "at most 4.2 writes", ours.writes <= 4.2}.add(b)
	figure{"… CPU", "%.1f s", ours.cpu, theirs.cpu, "at most 0.33", ours.cpu <= theirs.cpu/3}.add(b)
	figure{"… peak memory", "%.0f MiB", ours.memory, theirs.memory, "under 1", ours.memory < theirs.memory}.add(b)
}

// BenchmarkSweep needs Kueue only for its last row.
func BenchmarkSweep(b *testing.B) {
	identical := alone(b, "identical", gpugate{}, backlog{}.drain)
	ours := alone(b, "different", gpugate{}, backlog{sweep: true}.drain)
	what := fmt.Sprintf("Backlog of %d Jobs that all differ in their arguments: rate, beside identical Jobs", *backlogJobs)
	figure{what, "%.1f jobs/s", ours.rate, identical.rate, "at least 0.85", ours.rate >= 0.85*identical.rate}.add(b)

	peer := newKueue(b)
	theirs := alone(b, peer.name(), peer, backlog{sweep: true}.drain)
	figure{"… beside Kueue", "%.1f jobs/s", ours.rate, theirs.rate, "at least 5", ours.rate >= 5*theirs.rate}.add(b)
}

func BenchmarkPods(b *testing.B) {
	ours, theirs := beside(b, backlog{withPods: true}.drain)
	figure{"The backlog with pods created and bound: rate", "%.1f jobs/s", ours.rate, theirs.rate, "at least 2", ours.rate >= 2*theirs.rate}.add(b)
	figure{"… time to the last write", "%.1f s", ours.lastWrite, theirs.lastWrite, "", false}.add(b)
	figure{"… writes per job", "%.2f", ours.writes, theirs.writes, "", false}.add(b)
	figure{"… CPU", "%.1f s", ours.cpu, theirs.cpu, "", false}.add(b)
	figure{"… peak memory", "%.0f MiB", ours.memory, theirs.memory, "", false}.add(b)
}

func BenchmarkLatency(b *testing.B) {
	ours, theirs := beside(b, idleLatencies)
	median, baseline := quantile(ours, 0.5), quantile(theirs, 0.5)
	figure{"Idle latency from creating a Job to its resumption: median", "%.1f ms", median, baseline, "at most 0.5", median <= baseline/2}.add(b)
	figure{"… 90th percentile", "%.1f ms", quantile(ours, 0.9), quantile(theirs, 0.9), "", false}.add(b)
}

// beside measures gpugate and then Kueue, each with the machine to itself.
func beside[T any](b *testing.B, measure func(*testing.B, contender) T) (ours, theirs T) {
	peer := newKueue(b)
	return alone(b, gpugate{}.name(), gpugate{}, measure), alone(b, peer.name(), peer, measure)
}

// alone measures in a sub-benchmark, whose control plane is gone when it returns.
func alone[T any](b *testing.B, name string, c contender, measure func(*testing.B, contender) T) (result T) {
	b.Run(name, func(b *testing.B) {
		timed(b)
		result = measure(b, c)
		b.ReportMetric(0, "ns/op")
	})
	if b.Failed() {
		b.FailNow()
	}
	return result
}

type backlog struct {
	// withPods also runs the Job controller and the scheduler.
	withPods bool
	// sweep gives each job its own arguments.
	sweep bool
}

func (l backlog) job(c contender, i int) *batchv1.Job {
	seed := 0
	if l.sweep {
		seed = i
	}
	return fixture.Job(fmt.Sprint("job-", i), fixture.GPUs(1), trains(seed), c.submit)
}

// drain times from the start of the controller's process to the last job. It then counts
// what the controller has spent by the time it is idle.
func (l backlog) drain(b *testing.B, c contender) drain {
	options, jobs := apiServerOnly, *backlogJobs
	if l.withPods {
		options = sandbox.Options{NoKubelet: true}
	}
	r := newRig(b, options)
	r.addNodes(0, jobs/5)
	r.inParallel(0, jobs, func(i int) error { return r.create(l.job(c, i)) })
	start := c.install(r, 2*jobs)
	var done <-chan string
	if l.withPods {
		// The Job controller first marks each Job as suspended, which is no work of the contender's.
		testenv.Eventually(b, r.allJobsMarked)
		done = r.boundPods()
	} else {
		done = r.resumedJobs()
	}

	began := time.Now()
	start()
	r.next(done)
	first := time.Since(began)
	for range jobs - 1 {
		r.next(done)
	}
	last := time.Since(began)

	r.waitUntilIdle()
	cpu, memory := r.usage()
	writes := r.writes()
	b.Logf("first job after %s, last after %s; writes: %v", first.Round(time.Millisecond), last.Round(time.Millisecond), writes.byResource)
	return drain{float64(jobs) / last.Seconds(), first.Seconds(), writes.last.Sub(began).Seconds(), float64(writes.total) / float64(jobs), cpu, memory}
}

func (r *rig) allJobsMarked() error {
	var jobs batchv1.JobList
	r.List(&jobs)
	if i := slices.IndexFunc(jobs.Items, func(job batchv1.Job) bool { return len(job.Status.Conditions) == 0 }); i >= 0 {
		return fmt.Errorf("the Job controller has not seen %s", jobs.Items[i].Name)
	}
	return nil
}

// idleLatencies submits jobs one at a time, and returns the milliseconds that each took.
func idleLatencies(b *testing.B, c contender) (latencies []float64) {
	const nodes, warmUp, samples = 200, 5, 60
	r := newRig(b, apiServerOnly)
	r.addNodes(0, nodes)
	c.install(r, warmUp+samples)()
	resumed := r.resumedJobs()
	for i := range warmUp + samples {
		began := time.Now()
		// Kueue's webhook refuses the first jobs, until it is up.
		testenv.Eventually(b, func() error { return r.create(backlog{}.job(c, i)) })
		r.next(resumed)
		latencies = append(latencies, time.Since(began).Seconds()*1000)
		time.Sleep(150 * time.Millisecond)
	}
	return latencies[warmUp:]
}

func quantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)-1)+0.5)]
}

func (r *rig) resumedJobs() <-chan string {
	return r.firstTimes(r.Clientset.BatchV1().Jobs(metav1.NamespaceDefault).Watch, func(o runtime.Object) bool { return !*o.(*batchv1.Job).Spec.Suspend })
}

func (r *rig) boundPods() <-chan string {
	return r.firstTimes(r.Clientset.CoreV1().Pods(metav1.NamespaceDefault).Watch, func(o runtime.Object) bool { return o.(*corev1.Pod).Spec.NodeName != "" })
}

// firstTimes sends the name of each object when a change from now on first makes it match.
func (r *rig) firstTimes(open cache.WatchFuncWithContext, matches func(runtime.Object) bool) <-chan string {
	var now corev1.NamespaceList
	r.List(&now)
	watcher, err := watchtools.NewRetryWatcherWithContext(r.b.Context(), now.ResourceVersion, &cache.ListWatch{WatchFuncWithContext: open})
	check(r.b, err)
	names := make(chan string, *backlogJobs)
	go func() {
		defer close(names)
		seen := sets.New[string]()
		for event := range watcher.ResultChan() {
			if object, ok := event.Object.(client.Object); ok && event.Type != watch.Error && matches(object) && !seen.Has(object.GetName()) {
				seen.Insert(object.GetName())
				names <- object.GetName()
			}
		}
	}()
	return names
}

func (r *rig) next(names <-chan string) {
	r.b.Helper()
	select {
	case _, open := <-names:
		if !open {
			r.b.Fatal("the watch ended")
		}
	case <-r.running.Done():
		r.b.Fatal(r.running.Exited())
	case <-time.After(3 * time.Minute):
		r.b.Fatal("no job has moved for three minutes")
	}
}
