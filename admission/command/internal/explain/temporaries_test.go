package explain

import (
	"context"
	"io"
	"slices"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

func TestMain(m *testing.M) {
	testenv.Main(m, sandbox.Options{NoScheduler: true, NoControllerManager: true, NoKubelet: true})
}

// losingResponses creates objects, and reports that the connection broke.
type losingResponses struct{ client.Client }

func (c losingResponses) Create(ctx context.Context, obj client.Object, options ...client.CreateOption) error {
	if err := c.Client.Create(ctx, obj, options...); err != nil {
		return err
	}
	return io.ErrUnexpectedEOF
}

func TestNoTemporaryIsLeftBehind(t *testing.T) {
	c := testenv.Shared(t)
	expectObjects := func(when string, want int) {
		t.Helper()
		var jobList batchv1.JobList
		var templates resourcev1.ResourceClaimTemplateList
		c.List(&jobList)
		c.List(&templates)
		isUsers := func(job batchv1.Job) bool { return job.Name == standInPrefix+"mine" }
		if got := len(jobList.Items) + len(templates.Items) - 1; got != want || !slices.ContainsFunc(jobList.Items, isUsers) {
			t.Fatalf("%s there are %d temporaries, want %d and the user's own job", when, got, want)
		}
	}
	c.Create(fixture.Job(standInPrefix + "mine"))

	lossy := &temporaries{client: losingResponses{c.Client}, warnings: t.Output()}
	if err := lossy.create(t.Context(), fixture.Job("job")); err == nil {
		t.Fatal("the error was lost")
	}
	expectObjects("after a lost response", 1)
	interrupted, interrupt := context.WithCancel(t.Context())
	interrupt()
	lossy.deleteAll(interrupted)
	expectObjects("after an interrupt", 0)

	killed := &temporaries{client: c.Client}
	for _, obj := range []client.Object{fixture.GPUTemplate(1), fixture.Job("job")} {
		if err := killed.create(t.Context(), obj); err != nil {
			t.Fatal(err)
		}
	}
	explainAfter := func(wait time.Duration) {
		standIn := &object{}
		standIn.SetGroupVersionKind(jobs.BatchJob)
		standIn.SetNamespace(metav1.NamespaceDefault)
		standIn.SetCreationTimestamp(metav1.NewTime(killed.objects[1].GetCreationTimestamp().Add(wait)))
		later := &temporaries{client: c.Client, warnings: t.Output()}
		later.addLeftovers(t.Context(), standIn)
		later.deleteAll(t.Context())
	}
	explainAfter(answerTimeout)
	expectObjects("while another explain may need them", 2)
	explainAfter(leftoverAge + time.Second)
	expectObjects("after a later explain", 0)
}
