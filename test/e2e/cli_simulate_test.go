package e2e

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
)

// simulatedRun is when a job of a trace ran in the simulator.
type simulatedRun struct {
	SubmitSeconds, StartSeconds, EndSeconds float64
	Nodes                                   []string
}

// simulateOnSnapshot replays a trace on the cluster as it is now.
func simulateOnSnapshot(t *testing.T, c *testenv.Cluster, trace string) []simulatedRun {
	t.Helper()
	dir := t.TempDir()
	traceFile, clusterFile := filepath.Join(dir, "jobs.csv"), filepath.Join(dir, "cluster.yaml")
	snapshot := runCLI(t, c, "snapshot").expect(0).stdout
	if err := errors.Join(os.WriteFile(traceFile, []byte(trace), 0o600), os.WriteFile(clusterFile, []byte(snapshot), 0o600)); err != nil {
		t.Fatal(err)
	}
	var result struct{ Jobs []simulatedRun }
	output := runCLI(t, c, "simulate", "--trace", traceFile, "--cluster", clusterFile, "-o", "json").expect(0).lacks("Warning", `"reason"`)
	if err := json.Unmarshal([]byte(output.stdout), &result); err != nil {
		t.Fatal(err)
	}
	return result.Jobs
}

// The real cluster is stepped through the trace's submissions and ends, so that the
// test does not depend on speed. After each step the same jobs must run, on the same nodes.
func TestSimulatorStartsJobsInTheOrderOfTheRealCluster(t *testing.T) {
	rows := []struct{ submit, duration, pods, gpus, priority int }{
		{0, 100, 1, 8, 0},
		{10, 50, 1, 4, 0},
		{20, 40, 2, 8, 0}, // is passed by all that follow
		{30, 45, 1, 2, 0},
		{40, 33, 1, 8, 0},
		{50, 20, 1, 8, 5}, // goes before the one above
	}
	c := testenv.Shared(t)
	c.AddNodes(fixture.Node{Name: "a", GPUs: 8}, fixture.Node{Name: "b", GPUs: 8})
	queue := fixture.Queue("default", fixture.MaxGPUs(16))
	queue.Spec.AllowPriorityAnnotation = true
	queue.Spec.ScaleUp.Method = v1alpha1.ScaleUpNone
	c.Create(fixture.DeviceClass(fixture.GPUClass), fixture.GPUTemplate(2), fixture.GPUTemplate(4), fixture.GPUTemplate(8), queue)
	c.StartController()

	trace := "submit_s,duration_s,pods,gpus_per_pod,priority\n"
	var jobs []*batchv1.Job
	for i, row := range rows {
		trace += fmt.Sprintf("%d,%d,%d,%d,%d\n", row.submit, row.duration, row.pods, row.gpus, row.priority)
		jobs = append(jobs, fixture.Job(fmt.Sprint("row-", i+1), fixture.Pods(int32(row.pods)), fixture.GPUs(row.gpus),
			fixture.Annotate(v1alpha1.AnnotationPriority, strconv.Itoa(row.priority))))
	}
	runs := simulateOnSnapshot(t, c, trace)

	order := []int{0, 1, 2, 3, 4, 5}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(runs[a].StartSeconds, runs[b].StartSeconds) })
	if err := testenv.Equal("the simulated order", order, []int{0, 1, 3, 5, 4, 2}); err != nil {
		t.Fatal(err)
	}

	steps := map[float64]func(){}
	for i, run := range runs {
		steps[run.SubmitSeconds] = func() { c.Create(jobs[i]) }
		steps[run.EndSeconds] = func() { c.Finish(jobs[i]) }
	}
	if len(steps) != 2*len(runs) {
		t.Fatalf("two steps fall on one second: %+v", runs)
	}
	for _, now := range slices.Sorted(maps.Keys(steps)) {
		steps[now]()
		for i, run := range runs {
			switch {
			case run.StartSeconds == now:
				var nodes []string
				for _, pod := range c.WaitForRunning(jobs[i], len(run.Nodes)) {
					nodes = append(nodes, pod.Spec.NodeName)
				}
				slices.Sort(nodes)
				if err := testenv.Equal("the nodes of "+jobs[i].Name, nodes, run.Nodes); err != nil {
					t.Fatal(err)
				}
			case run.SubmitSeconds <= now && now < run.StartSeconds:
				testenv.Eventually(t, func() error { return isWaiting(c, jobs[i]) })
			}
		}
	}
}

func isWaiting(c *testenv.Cluster, job client.Object) error {
	if ticket := c.Ticket(job); ticket == nil || ticket.Status.Admission != nil {
		return fmt.Errorf("%s does not wait: its Ticket is %+v", job.GetName(), ticket)
	}
	return nil
}

func TestTracePrintsFinishedGPUJobsForTheSimulator(t *testing.T) {
	c := testenv.Shared(t)
	c.AddNodes(fixture.Node{Name: "dra", GPUs: 8}, fixture.Node{Name: "plugin", GPUs: 8, DevicePlugin: true})
	c.Create(fixture.DeviceClass(fixture.GPUClass), fixture.GPUTemplate(4), fixture.Namespace("1e3"), fixture.Queue("default"))
	runCLI(t, c, "trace").expect(0, "submit_s,duration_s", "No finished Job")

	queued := fixture.Job("queued", fixture.Pods(2), fixture.GPUs(4), fixture.Limit("cpu", "2"))
	queued.Spec.ActiveDeadlineSeconds = new(int64(3600))
	unqueued := fixture.Job("unqueued", fixture.Unqueued, fixture.InNamespace("1e3"), fixture.Limit(fixture.GPUResource, "3"))
	noGPUs := fixture.Job("no-gpus", fixture.Unqueued)
	running := fixture.Job("running", fixture.Limit(fixture.GPUResource, "5"))
	c.StartController()
	c.Create(unqueued, queued, noGPUs, running)
	c.WaitForRunning(running, 1)
	for _, job := range []*batchv1.Job{unqueued, queued, noGPUs} {
		c.WaitForRunning(job, int(*job.Spec.Parallelism))
		c.Finish(job)
		testenv.Eventually(t, func() error {
			c.Get(job)
			return testenv.Equal(job.Name+" is complete", job.Status.CompletionTime != nil, true)
		})
	}

	trace := runCLI(t, c, "trace").expect(0, ",1,3,0,0,'1e3,0,0\n", ",2,4,2000,0,default,3600,0\n").lacks("Warning").stdout
	if lines := strings.Count(trace, "\n"); lines != 3 {
		t.Errorf("want a header and two rows, got:\n%s", trace)
	}
	if runs := simulateOnSnapshot(t, c, trace); len(runs) != 2 || len(runs[0].Nodes)+len(runs[1].Nodes) != 3 {
		t.Errorf("the trace is replayed as %+v", runs)
	}

	letRead(t, c, "user")
	runCLI(t, c, "trace", "--as=user").expect(2, "forbidden", "name one namespace with -n")
	runCLI(t, c, "trace", "--as=user", "-n", "default").expect(0, "you may not list ResourceClaimTemplates", "Job default/queued is left out").lacks("1e3")
}
