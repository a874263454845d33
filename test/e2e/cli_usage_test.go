package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/process"
	"github.com/gpugate/gpugate/internal/testenv"
)

// waitForRecordedUse waits until the latest UsageRecord has queued jobs on so many GPUs.
func (f *fixedFleet) waitForRecordedUse(gpus int64) {
	f.t.Helper()
	testenv.Eventually(f.t, func() error {
		var records v1alpha1.UsageRecordList
		f.List(&records)
		var milliGPUs int64
		for _, record := range records.Items[max(0, len(records.Items)-1):] {
			for _, row := range record.Status.Rows {
				if row.State == v1alpha1.GPUUsed {
					milliGPUs += row.MilliGPUs
				}
			}
		}
		return testenv.Equal("the recorded use", milliGPUs, gpus*1000)
	})
}

func TestUsageSurvivesACrashAndTheJob(t *testing.T) {
	f := newFixedFleet(t, func(spec *v1alpha1.QueueSpec) { spec.Quotas = nil }, 8)
	job := f.run("job", fixture.GPUs(4))
	f.waitForRecordedUse(4)

	f.controller.Kill()
	old := &v1alpha1.UsageRecord{ObjectMeta: metav1.ObjectMeta{Name: "2020-01-01"}}
	old.Status.Through = metav1.Date(2020, 1, 2, 0, 0, 0, 0, time.UTC)
	f.Create(old)
	f.Finish(job)
	testenv.Eventually(t, func() error {
		f.Get(job)
		return testenv.Equal("the job is complete", job.Status.CompletionTime != nil, true)
	})
	// The outage is long enough to show in the total if it were charged.
	testenv.Consistently(t, 3*time.Second, func() error { return f.HasReason(job, v1alpha1.ReasonAdmitted) })
	metrics, err := process.FreeAddress()
	if err != nil {
		t.Fatal(err)
	}
	f.StartController("--metrics-bind-address=" + metrics)

	run := f.WaitForReason(job, v1alpha1.ReasonFinished).Status.LastRun
	if run.EndedAt.After(job.Status.CompletionTime.Time) || run.PodSets[0].Nodes[0].Name != "a" || len(run.Products) != 1 {
		t.Fatalf("the job was complete at %v, and its last run is %+v", job.Status.CompletionTime, run)
	}
	f.waitForRecordedUse(0)
	f.Delete(job)
	testenv.Eventually(t, func() error {
		jobErr := f.Client.Get(t.Context(), client.ObjectKeyFromObject(job), &batchv1.Job{})
		recordErr := f.Client.Get(t.Context(), client.ObjectKeyFromObject(old), old)
		return testenv.Equal("the job and the old record are gone", apierrors.IsNotFound(jobErr) && apierrors.IsNotFound(recordErr), true)
	})

	var report struct {
		Rows []struct {
			Queue, Namespace string
			GPUHours         float64
		}
	}
	if err := json.Unmarshal([]byte(runCLI(t, f.Cluster, "usage", "--by=namespace", "-o", "json").expect(0, "Idle").stdout), &report); err != nil {
		t.Fatal(err)
	}
	// A Ticket's times count only seconds.
	want := run.EndedAt.Sub(run.AdmittedAt.Time).Seconds()
	if rows := report.Rows; len(rows) != 1 || rows[0].Queue != "default" || rows[0].Namespace != "default" || math.Abs(rows[0].GPUHours*3600/4-want) > 1 {
		t.Errorf("the job ran for %v s on 4 GPUs, and the rows are %+v", want, rows)
	}
	runCLI(t, f.Cluster, "usage").expect(0, "QUEUE", "IDLE", "default")
	runCLI(t, f.Cluster, "usage", "--by=team").expect(2, "--by takes any of day, queue, namespace, pool")

	// The counters begin at zero in each process, so only a new job shows in them.
	began := time.Now()
	f.run("next", fixture.GPUs(4))
	testenv.Eventually(t, func() error {
		used := scrape(t, metrics, "gpugate_gpu_seconds_total{", `state="Used"`, `queue="default"`, `job_namespace="default"`)
		if most := 4 * (time.Since(began).Seconds() + 1); used > most {
			t.Fatalf("the counter has %v GPU-seconds, of at most %v", used, most)
		}
		idle := scrape(t, metrics, "gpugate_gpu_seconds_total{", `state="Idle"`)
		return testenv.Equal("used and idle time are counted", used > 0 && idle > 0, true)
	})
}

const kueueSetups = "../../admission/command/internal/kueueimport/testdata/"

func TestImportReadsTheClusterAsItReadsAFile(t *testing.T) {
	c := testenv.Shared(t)
	runCLI(t, c, "import", "kueue").expect(2, "Kueue is not installed")
	for kind, scope := range map[string]string{"ClusterQueue": "Cluster", "ResourceFlavor": "Cluster", "LocalQueue": "Namespaced"} {
		c.Apply(fmt.Appendf(nil, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]ss.kueue.x-k8s.io}
spec:
  group: kueue.x-k8s.io
  names: {kind: %[1]s, plural: %[2]ss}
  scope: %[3]s
  versions: [{name: v1beta2, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]`,
			kind, strings.ToLower(kind), scope))
	}
	setup, err := os.ReadFile(kueueSetups + "single.yaml")
	if err != nil {
		t.Fatal(err)
	}
	c.Create(fixture.Namespace("vision"), fixture.Namespace("speech"))
	c.Apply(setup)
	want := runCLI(t, c, "import", "kueue", "-f", kueueSetups+"single.yaml").expect(0, "kind: Queue").stdout
	runCLI(t, c, "import", "kueue").expect(0, want, "Kueue's defaults are assumed").lacks("unknown field")
}

func TestImportedQueuesAreAcceptedAndValid(t *testing.T) {
	c := testenv.Shared(t)
	c.StartController()
	for _, setup := range []string{"single", "borrowing", "hierarchy", "flavors", "checks"} {
		c.Apply([]byte(runCLI(t, c, "import", "kueue", "-f", kueueSetups+setup+".yaml").expect(0).stdout))
	}
	testenv.Eventually(t, func() error {
		var queues v1alpha1.QueueList
		c.List(&queues)
		for _, queue := range queues.Items {
			valid := meta.FindStatusCondition(queue.Status.Conditions, v1alpha1.ConditionValid)
			if valid == nil || valid.ObservedGeneration != queue.Generation || valid.Status != metav1.ConditionTrue {
				return fmt.Errorf("queue %s is not valid: %v", queue.Name, valid)
			}
		}
		return testenv.Equal("Queues", len(queues.Items), 15)
	})
}
