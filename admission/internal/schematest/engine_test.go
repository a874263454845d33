package schematest

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/dispatch"
	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

const (
	// patience only bounds how long a stall takes to show.
	patience = time.Minute
	// timers is how many times the clock is moved on to the engine's next deadline.
	timers = 4
	// mostDecisions is far more than one moment needs.
	mostDecisions = 100
)

var (
	start  = time.Date(2026, 1, 1, 0, 0, 1, 0, time.UTC)
	reader = must(jobs.NewReader(jobs.BuiltinKinds(), nil))
)

// run returns an error if the engine panics or stalls on the objects, or if they keep another queue's job from starting.
func run(ctx context.Context, objects []runtime.Object) error {
	done := make(chan error, 1)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				done <- fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
			}
		}()
		done <- drive(ctx, load(objects))
	}()
	select {
	case err := <-done:
		return err
	case <-time.After(patience):
		panic("the engine stalls") // It cannot be stopped, and this shows where it is.
	}
}

func load(objects []runtime.Object) *engine.Engine {
	e := engine.New(engine.Options{Features: must(placement.FeaturesFor(nil, nil))})
	share := fixture.ClaimTemplate("share", fixture.GPUClass, 1)
	share.Spec.Spec.Devices.Requests[0].Exactly.Capacity = &resourcev1.CapacityRequirements{
		Requests: map[resourcev1.QualifiedName]resource.Quantity{"memory": resource.MustParse("30Gi"), "slots": resource.MustParse("1")},
	}
	global := fixture.Queue("global", fixture.MaxGPUs(8))
	global.Spec.Workers = []string{"east"}
	objects = append(objects, fixture.Namespace("default"), fixture.DeviceClass(fixture.GPUClass), fixture.GPUTemplate(1), share,
		fixture.Queue("company", fixture.MaxGPUs(128)), fixture.Queue("other"), global)
	for _, node := range []fixture.Node{{Name: "a", GPUs: 2}, {Name: "b", Labels: map[string]string{"bystander": "true"}}} {
		for _, object := range node.Objects() {
			objects = append(objects, object)
		}
	}
	for _, object := range objects {
		if worker, ok := object.(*v1alpha1.WorkerCluster); ok {
			e.SetWorker(worker.Name, dispatch.Worker{DownSince: start, LostAfter: worker.Spec.LostAfter.Duration})
		} else {
			e.Set(object.DeepCopyObject())
		}
	}
	e.SetWorkersListed()

	for _, job := range []*batchv1.Job{
		fixture.Job("running", fixture.GPUs(1)),
		fixture.Job("gang", fixture.GPUs(1), fixture.Pods(4)),
		fixture.Job("sharing", fixture.FromTemplate("share"), fixture.Pods(3)),
		fixture.Job("remote", fixture.GPUs(1), fixture.InQueue("global"), fixture.Dispatched),
		fixture.Job("bystander", fixture.InQueue("other"), fixture.OnNodes("bystander", "true")),
	} {
		job.UID = types.UID(job.Name)
		e.SetJob(reader.Batch(job))
	}
	return e
}

func drive(ctx context.Context, e *engine.Engine) error {
	admitted := sets.New[types.UID]()
	now := start
	for range timers {
		next, err := settle(ctx, e, now, admitted)
		if err != nil {
			return err
		}
		if next.IsZero() {
			break
		}
		now = next
	}
	if !admitted.Has("bystander") {
		return errors.New("another queue's job did not start")
	}
	return nil
}

// settle plays the controller until the engine has nothing more to do at that time.
func settle(ctx context.Context, e *engine.Engine, now time.Time, admitted sets.Set[types.UID]) (next time.Time, err error) {
	for range mostDecisions {
		out := e.Decide(ctx, now)
		if out.Panics > 0 {
			return time.Time{}, errors.New("planning a job panicked: see the log")
		}
		if out.Ready {
			e.Report()
		}
		for _, dryRun := range out.DryRuns {
			pod := &corev1.Pod{ObjectMeta: dryRun.Template.ObjectMeta, Spec: dryRun.Template.Spec}
			pod.Namespace = dryRun.Namespace
			e.SetRealPod(dryRun.Key, pod.DeepCopy(), nil, now)
		}
		for _, intent := range out.Intents {
			if intent.Ticket != nil && meta.IsStatusConditionTrue(intent.Ticket.Status.Conditions, v1alpha1.ConditionAdmitted) {
				admitted.Insert(intent.UID)
			}
			e.Written(intent.UID, intent.Revision)
		}
		if len(out.DryRuns)+len(out.Intents) == 0 && (out.Next.IsZero() || out.Next.After(now)) {
			return out.Next, nil
		}
	}
	return time.Time{}, fmt.Errorf("the engine does not come to rest at %s", now)
}
