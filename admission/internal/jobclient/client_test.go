package jobclient

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
	"github.com/gpugate/gpugate/internal/testenv"
	"github.com/gpugate/gpugate/sandbox"
)

func TestMain(m *testing.M) { testenv.Main(m, sandbox.Options{NoScheduler: true}) }

const otherLabel = "example.com/queue"

// observer keeps what a Client's watch reports.
type observer struct {
	*Client
	t *testing.T

	mu       sync.Mutex
	jobs     map[types.UID]*jobs.Job
	removals int
}

// observe returns once the watch says that it is synced.
func observe(t *testing.T, c *testenv.Cluster, kinds ...jobs.Kind) *observer {
	t.Helper()
	client, err := New(c.Config(), Options{Kinds: append(jobs.BuiltinKinds(), kinds...), QueueLabels: []string{otherLabel}})
	if err != nil {
		t.Fatal(err)
	}
	o := &observer{Client: client, t: t, jobs: map[types.UID]*jobs.Job{}}
	synced := client.Watch(t.Context(), func(job *jobs.Job) {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.jobs[job.Ref.UID] = job
	}, func(uid types.UID) {
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.jobs, uid)
		o.removals++
	})
	testenv.Eventually(t, func() error { return testenv.Equal("synced", synced(), true) })
	return o
}

func (o *observer) byName() map[string]*jobs.Job {
	o.mu.Lock()
	defer o.mu.Unlock()
	named := map[string]*jobs.Job{}
	for _, job := range o.jobs {
		named[job.Ref.Name] = job
	}
	return named
}

func (o *observer) has(names ...string) error {
	return testenv.Equal("jobs", slices.Sorted(maps.Keys(o.byName())), names)
}

func (o *observer) waitForOnly(names ...string) {
	o.t.Helper()
	testenv.Eventually(o.t, func() error { return o.has(names...) })
}

func (o *observer) waitFor(name string, holds func(*jobs.Job) bool) (job *jobs.Job) {
	o.t.Helper()
	testenv.Eventually(o.t, func() error {
		if job = o.byName()[name]; job == nil || !holds(job) {
			return fmt.Errorf("%s is %+v", name, job)
		}
		return nil
	})
	return job
}

// write tries the latest version of a job until no conflict is in the way.
func (o *observer) write(name string, write func(*jobs.Job) error) {
	o.t.Helper()
	o.waitFor(name, func(job *jobs.Job) bool {
		err := write(job)
		if err != nil && !apierrors.IsConflict(err) {
			o.t.Fatal(err)
		}
		return err == nil
	})
}

func (o *observer) resume(name, id string) {
	o.t.Helper()
	o.waitFor(name, func(job *jobs.Job) bool { return job.Stopped })
	o.write(name, func(job *jobs.Job) error { return o.Resume(o.t.Context(), job, id) })
	o.waitFor(name, func(job *jobs.Job) bool { return !job.Suspended && job.Admission == id && job.Problem == "" })
}

func (o *observer) suspend(name string) {
	o.t.Helper()
	o.write(name, func(job *jobs.Job) error { return o.Suspend(o.t.Context(), job) })
	o.waitFor(name, func(job *jobs.Job) bool { return job.Suspended && job.Admission == "" })
}

func TestSyncedMeansEveryJobWasReported(t *testing.T) {
	c := testenv.Shared(t)
	koord := fixture.Job("b")
	koord.Labels = map[string]string{otherLabel: "default"}
	c.Create(fixture.Job("a"), koord, fixture.Job("unqueued", fixture.Unqueued), gatedPod("c", ""))

	o := observe(t, c)
	if err := o.has("a", "b", "c"); err != nil {
		t.Fatal(err)
	}
	a, b := o.byName()["a"].PodSets[0].Template, o.byName()["b"].PodSets[0].Template
	if &a.Spec.Containers[0] != &b.Spec.Containers[0] {
		t.Error("two like jobs do not share their containers")
	}
	if a.OwnerReferences[0].Name != "a" || b.OwnerReferences[0].Name != "b" {
		t.Errorf("each template should name its own job: %v, %v", a.OwnerReferences, b.OwnerReferences)
	}
}

func TestLabelsAndDeletion(t *testing.T) {
	c := testenv.Shared(t)
	o := observe(t, c)
	job := fixture.Job("a")
	job.Labels = map[string]string{otherLabel: "theirs"}
	c.Create(job)
	o.waitFor("a", func(job *jobs.Job) bool { return job.Queue == "theirs" })

	c.Update(job, func() { job.Labels[v1alpha1.LabelQueue] = "ours" })
	o.waitFor("a", func(job *jobs.Job) bool { return job.Queue == "ours" })
	o.mu.Lock()
	if o.removals > 0 {
		t.Error("a second label removed the job")
	}
	o.mu.Unlock()

	c.Update(job, func() { job.Labels = map[string]string{"other": "label"} })
	o.waitForOnly()

	c.Update(job, func() { job.Labels[v1alpha1.LabelQueue], job.Finalizers = "ours", []string{"example.com/keep"} })
	o.waitForOnly("a")
	c.Delete(job)
	o.waitForOnly()
	c.Update(job, func() { job.Finalizers = nil })
}

func TestResumeAJobThatHasRunUngated(t *testing.T) {
	c := testenv.Shared(t)
	o := observe(t, c)
	theirs := corev1.PodSchedulingGate{Name: "example.com/theirs"}
	job := fixture.Job("a", func(job *batchv1.Job) {
		job.Spec.Suspend = nil
		job.Spec.Template.Spec.SchedulingGates = []corev1.PodSchedulingGate{theirs}
	})
	c.Create(job)
	key := o.waitFor("a", func(job *jobs.Job) bool { return job.Started }).PodSets[0].Key

	for _, id := range []string{"first", "second"} {
		o.suspend("a")
		o.resume("a", id)
		testenv.Eventually(t, func() error {
			pods := c.Pods(job)
			if len(pods) != 1 {
				return fmt.Errorf("%d pods", len(pods))
			}
			owner, _ := jobs.OwnerOf(&pods[0])
			return errors.Join(
				testenv.Equal("gates", pods[0].Spec.SchedulingGates, []corev1.PodSchedulingGate{theirs, {Name: v1alpha1.SchedulingGate}}),
				testenv.Equal("owner", owner, job.UID))
		})
	}
	if o.byName()["a"].PodSets[0].Key != key {
		t.Error("resuming changed the key")
	}
}

func TestWritesAreConflictChecked(t *testing.T) {
	c := testenv.Shared(t)
	c.Apply(runCRD)
	c.Apply(run("run"))
	c.Create(fixture.Job("job"), gatedPod("pod", ""))
	o := observe(t, c, runKind)

	for _, name := range []string{"job", "pod", "run"} {
		stale := o.byName()[name]
		o.write(name, func(job *jobs.Job) error { return o.Annotate(t.Context(), job, v1alpha1.AnnotationHold, new(`"/~`)) })
		o.waitFor(name, func(job *jobs.Job) bool { return job.Annotations[v1alpha1.AnnotationHold] == `"/~` })
		if err := o.Resume(t.Context(), stale, "id"); !apierrors.IsConflict(err) {
			t.Errorf("resuming a %s that was held meanwhile: %v", name, err)
		}
		o.write(name, func(job *jobs.Job) error { return o.Annotate(t.Context(), job, v1alpha1.AnnotationHold, nil) })
		o.waitFor(name, func(job *jobs.Job) bool { return job.Suspended && len(job.Annotations) == 0 })
	}
}

var runKind = jobs.Kind{
	APIVersion: "example.com/v1", Kind: "Run", Resource: "runs", Suspend: "spec.paused",
	PodSets: []jobs.PodSetRule{{Each: "spec.roles", NameFrom: "name", Template: "template", Count: "item.replicas"}},
}

var runCRD = []byte(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: runs.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Run, plural: runs}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`)

func run(name string) []byte {
	return []byte(`
apiVersion: example.com/v1
kind: Run
metadata: {name: ` + name + `, labels: {gpugate.dev/queue: default}}
spec:
  paused: true
  roles:
  - {name: workers, replicas: 2, template: {spec: {containers: [{name: main, image: busybox}]}}}
`)
}

func TestKindComesAndGoes(t *testing.T) {
	c := testenv.Shared(t)
	o := observe(t, c, runKind)
	crd := &metav1.PartialObjectMetadata{}
	crd.APIVersion, crd.Kind, crd.Name = "apiextensions.k8s.io/v1", "CustomResourceDefinition", "runs.example.com"

	for _, name := range []string{"first", "second"} {
		c.Apply(runCRD)
		c.Apply(run(name))
		o.resume(name, "id")
		o.suspend(name)

		c.Delete(crd.DeepCopy())
		o.waitForOnly()
		testenv.Eventually(t, func() error {
			_, err := o.dynamic.Resource(crdResource).Get(t.Context(), crd.Name, metav1.GetOptions{})
			return testenv.Equal("the CRD is gone", apierrors.IsNotFound(err), true)
		})
	}
}

func gatedPod(name, group string) *corev1.Pod {
	pod := fixture.Pod(name)
	pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: v1alpha1.SchedulingGate}}
	pod.Labels = map[string]string{v1alpha1.LabelQueue: "default"}
	if group != "" {
		pod.Labels[v1alpha1.LabelPodGroup] = group
		pod.Annotations = map[string]string{v1alpha1.AnnotationPodGroupSize: "3"}
	}
	return pod
}

func TestSuspendDeletesOnlyReleasedPods(t *testing.T) {
	c := testenv.Shared(t)
	o := observe(t, c)
	gated, released, ungated := gatedPod("a", "group"), gatedPod("b", "group"), gatedPod("c", "group")
	c.Create(gated, released, ungated)
	group := o.waitFor("group", func(job *jobs.Job) bool { return job.Problem == "" })
	o.resume("group", "id")

	c.Update(released, func() {
		released.Spec.SchedulingGates = nil
		released.Annotations[v1alpha1.AnnotationStamp] = fmt.Sprintf(`{"job": %q, "queues": ["default"]}`, group.Ref.UID)
	})
	c.Update(ungated, func() { ungated.Spec.SchedulingGates = nil })
	o.waitFor("group", func(job *jobs.Job) bool { return job.Members[2].State == jobs.MemberUngated })
	o.suspend("group")

	var left []string
	for _, member := range o.byName()["group"].Members {
		left = append(left, member.Ref.Name)
	}
	if err := testenv.Equal("pods", left, []string{"a", "c"}); err != nil {
		t.Error(err)
	}
	c.Delete(gated, ungated)
	o.waitForOnly()
}
