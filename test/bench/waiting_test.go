package bench

import (
	"flag"
	"fmt"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/internal/fixture"
)

var finishedJobs = flag.Int("bench.finished", 10000, "finished jobs that are left in the cluster")

// BenchmarkWaiting measures what unrelated pods cost the controller while jobs wait in a full
// cluster, and again once finished jobs are left in it.
func BenchmarkWaiting(b *testing.B) {
	const nodes, admitted, waiting, shapes = 250, 500, 2000, 200
	timed(b)
	r := newRig(b, apiServerOnly)
	r.addNodes(0, nodes)
	job := func(i int) *batchv1.Job {
		job := fixture.Job(fmt.Sprint("job-", i), fixture.GPUs(4), trains(i), gpugate{}.submit)
		job.Spec.Template.Spec.Containers[0].Resources.Requests = corev1.ResourceList{
			corev1.ResourceCPU: *resource.NewMilliQuantity(int64(1000+i%shapes), resource.DecimalSI),
		}
		return job
	}
	r.inParallel(0, admitted+waiting, func(i int) error { return r.create(job(i)) })
	start := gpugate{}.install(r, 16*nodes)
	start()
	r.waitForJobs(admitted, waiting)
	before, dryRuns := r.churn(nodes)
	b.Logf("with no finished jobs: %.2f CPU-ms for each event, and %d dry runs", before, dryRuns)
	figure{fmt.Sprintf("Dry runs while %d jobs wait and unrelated pods come and go", waiting), "%.0f", float64(dryRuns), 0, "none", dryRuns == 0}.add(b)

	r.running.Kill()
	r.inParallel(0, *finishedJobs, func(i int) error { return r.createFinished(job(admitted + waiting + i)) })
	start()
	r.waitForJobs(admitted, waiting)
	after, _ := r.churn(nodes)
	what := fmt.Sprintf("The controller's CPU for one such event, with %d finished jobs and with none", *finishedJobs)
	figure{what, "%.2f ms", after, before, "at most 1.2", after <= 1.2*before}.add(b)
}

// churn creates and deletes pods for longer than a dry run stays fresh. It returns the
// controller's CPU-milliseconds for each event, and its dry runs.
func (r *rig) churn(nodes int) (cpuPerEvent float64, dryRuns int) {
	const pods, interval = 1000, 75 * time.Millisecond
	cpuBefore, _ := r.usage()
	dryRunsBefore := r.writes().dryRuns
	ticks := time.Tick(interval)
	for i := range pods {
		<-ticks
		pod := servicePod(fmt.Sprint("unrelated-", i), nodeName(i%nodes))
		check(r.b, r.create(pod))
		check(r.b, r.Client.Delete(r.b.Context(), pod, client.GracePeriodSeconds(0)))
	}
	r.waitUntilIdle()
	cpu, _ := r.usage()
	return (cpu - cpuBefore) * 1000 / (2 * pods), r.writes().dryRuns - dryRunsBefore
}

// createFinished also writes what the Job controller would have.
func (r *rig) createFinished(job *batchv1.Job) error {
	if err := r.create(job); err != nil {
		return err
	}
	now := metav1.Now()
	job.Status = batchv1.JobStatus{StartTime: &now, CompletionTime: &now, Succeeded: 1, Conditions: []batchv1.JobCondition{
		{Type: batchv1.JobSuccessCriteriaMet, Status: corev1.ConditionTrue}, {Type: batchv1.JobComplete, Status: corev1.ConditionTrue},
	}}
	return r.Client.Status().Update(r.b.Context(), job)
}
