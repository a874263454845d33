package engine_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/fixture"
)

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// world plays everything around an engine, in simulated time: the API server, the
// writers, the job controller and a scheduler that honours pins. The real ones are
// used in test/e2e.
type world struct {
	t      failer
	now    time.Time
	engine *engine.Engine
	serial int
	next   time.Time
	// busy is set by anything that the engine should hear about.
	busy bool
	// options take effect at the next restart.
	options engine.Options
	logger  klog.Logger
	// stepsPerTenant, if set, takes effect at the next restart too.
	stepsPerTenant int

	objects map[string]client.Object
	jobs    map[string]*modelJob
	tickets map[types.UID]*v1alpha1.Ticket
	pods    []*modelPod
	pools   []*modelPool
	// poolStatus is from the last decision.
	poolStatus map[string]v1alpha1.GPUPoolStatus
	// unwritten are the intents that a crash would lose.
	unwritten map[types.UID]engine.Intent
	events    map[string][]engine.Event
	// signals counts the changes to those that are standing.
	signals  int
	standing map[string]*scaleup.Signal
	// usage has every record that was written.
	usage []*v1alpha1.UsageRecord
	// refusal, if set, is the answer to every dry run.
	refusal error
	// refusals are by the template's key, and hangs picks the dry runs that never return.
	refusals        map[string]error
	hangs           func(engine.DryRun) bool
	dryRuns, panics int
	// stuck are nodes that pods do not bind to.
	stuck map[string]bool
	// onDecision sees every intent as it is made.
	onDecision func([]engine.Intent)
}

type modelJob struct {
	jobs.Job
	gpus      int
	stopAfter time.Duration
	// podLimit, if set, is the most pods that can be created.
	podLimit *int
	// outlivesDeadline is as if its controller began to count anew.
	outlivesDeadline bool
	// noClaims keeps its pods from getting their claims.
	noClaims bool
	// mutate, if set, changes its real pods and not its dry runs.
	mutate func(*corev1.Pod)
}

func newWorld(t failer, objects ...client.Object) *world {
	w := &world{
		t: t, options: engine.DefaultOptions, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
		objects: map[string]client.Object{}, jobs: map[string]*modelJob{}, tickets: map[types.UID]*v1alpha1.Ticket{},
		events: map[string][]engine.Event{}, stuck: map[string]bool{},
	}
	w.restart()
	w.set(fixture.DeviceClass(fixture.GPUClass))
	for gpus := 1; gpus <= 8; gpus++ {
		w.set(fixture.GPUTemplate(gpus))
	}
	w.set(objects...)
	w.decide()
	return w
}

// restart replaces the engine by one that knows only what is stored.
func (w *world) restart() {
	features, err := placement.FeaturesFor(nil, nil)
	if err != nil {
		w.t.Fatalf("%v", err)
	}
	options := w.options
	options.Features = features
	w.engine = engine.New(options)
	if w.stepsPerTenant > 0 {
		w.engine.ActAsIfLarge(w.stepsPerTenant)
	}
	w.unwritten = map[types.UID]engine.Intent{}
	w.poolStatus = nil
	w.standing = map[string]*scaleup.Signal{}
	w.busy = true
	for _, key := range slices.Sorted(maps.Keys(w.objects)) {
		w.engine.Set(w.objects[key])
	}
	for _, pod := range w.pods {
		w.engine.Set(pod.DeepCopy())
	}
	for _, uid := range slices.Sorted(maps.Keys(w.tickets)) {
		w.engine.Set(w.tickets[uid])
	}
	for _, name := range slices.Sorted(maps.Keys(w.jobs)) {
		w.engine.SetJob(new(w.jobs[name].Job))
	}
}

func keyOf(object client.Object) string { return fmt.Sprintf("%T/%s", object, object.GetName()) }

func (w *world) set(objects ...client.Object) {
	for _, object := range objects {
		object = object.DeepCopyObject().(client.Object)
		object.SetCreationTimestamp(metav1.NewTime(w.now))
		if before := w.objects[keyOf(object)]; before != nil {
			object.SetCreationTimestamp(before.GetCreationTimestamp())
		}
		w.objects[keyOf(object)], w.busy = object, true
		w.engine.Set(object)
	}
}

func (w *world) unset(objects ...client.Object) {
	for _, object := range objects {
		if stored := w.objects[keyOf(object)]; stored != nil {
			delete(w.objects, keyOf(object))
			w.engine.Delete(stored)
			w.busy = true
		}
	}
}

func (w *world) addNodes(gpus int, labels map[string]string, names ...string) {
	for _, name := range names {
		w.set(fixture.Node{Name: name, GPUs: gpus, Labels: labels}.Objects()...)
	}
}

func (w *world) loseNode(name string) {
	w.unset(fixture.Node{Name: name, GPUs: 1}.Objects()...)
	for _, pod := range slices.Clone(w.pods) {
		if pod.Spec.NodeName == name {
			w.removePod(pod)
		}
	}
}

type jobOption func(*modelJob)

func inQueue(name string) jobOption { return func(j *modelJob) { j.Queue = name } }
func pods(count int) jobOption {
	return func(j *modelJob) { j.PodSets = slices.Clone(j.PodSets); j.PodSets[0].Count = count }
}
func deadline(d time.Duration) jobOption  { return func(j *modelJob) { j.Deadline = d } }
func stopAfter(d time.Duration) jobOption { return func(j *modelJob) { j.stopAfter = d } }
func finished(j *modelJob)                { j.Finished = true }
func priority(value int) jobOption {
	return annotated(v1alpha1.AnnotationPriority, strconv.Itoa(value))
}

// withVariable makes a job differ from its like in nothing that scheduling reads.
func withVariable(value int) jobOption {
	return func(j *modelJob) {
		set := &j.PodSets[0]
		set.SchedulingKey = cmp.Or(set.SchedulingKey, set.Key)
		set.Key += fmt.Sprint("/variable-", value)
		for i := range 40 {
			set.Template.Spec.Containers[0].Env = append(set.Template.Spec.Containers[0].Env, corev1.EnvVar{Name: fmt.Sprint("VARIABLE_", i), Value: strconv.Itoa(value)})
		}
	}
}

// withPod changes what scheduling reads of a job's pods.
func withPod(key string, change func(*corev1.PodSpec)) jobOption {
	return func(j *modelJob) {
		set := &j.PodSets[0]
		set.SchedulingKey = cmp.Or(set.SchedulingKey, set.Key) + key
		set.Key += key
		change(&set.Template.Spec)
	}
}

func withCPU(millis int) jobOption {
	return withPod(fmt.Sprint("/cpu-", millis), func(spec *corev1.PodSpec) {
		spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: *resource.NewMilliQuantity(int64(millis), resource.DecimalSI)}
	})
}

func annotated(key, value string) jobOption {
	return func(j *modelJob) {
		j.Annotations = maps.Collect(maps.All(j.Annotations))
		j.Annotations[key] = value
	}
}

func (w *world) submit(name string, gpus int, options ...jobOption) {
	w.serial++
	w.jobs[name] = &modelJob{gpus: gpus, Job: jobs.Job{
		Ref:       v1alpha1.JobReference{APIVersion: "batch/v1", Kind: "Job", Name: name, UID: types.UID(fmt.Sprint(name, "/", w.serial))},
		Namespace: "default", Created: w.now.Truncate(time.Second), Queue: "default", Suspended: true, Stopped: true,
		PodSets: []jobs.PodSet{{Name: "main", Key: fmt.Sprint("gpus-", gpus), Count: 1, Template: &fixture.Job(name, fixture.GPUs(gpus)).Spec.Template}},
	}}
	w.edit(name, options...)
}

func (w *world) edit(name string, options ...jobOption) {
	job := w.jobs[name]
	for _, option := range options {
		option(job)
	}
	w.serial++
	job.ResourceVersion, w.busy = strconv.Itoa(w.serial), true
	w.engine.SetJob(new(job.Job))
}

func (w *world) deleteJob(name string) {
	w.engine.DeleteJob(w.jobs[name].Ref.UID)
	delete(w.jobs, name)
	w.busy = true
}

// decide lets the engine decide once, and answers its dry runs.
func (w *world) decide() engine.Output {
	w.busy = false
	out := w.engine.Decide(klog.NewContext(context.Background(), w.logger), w.now)
	for _, request := range out.DryRuns {
		w.dryRuns++
		if w.hangs != nil && w.hangs(request) {
			continue
		}
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: request.Namespace}, Spec: request.Template.Spec}
		w.engine.SetRealPod(request.Key, pod, cmp.Or(w.refusals[request.Key], w.refusal), w.now)
		w.busy = true
	}
	if w.onDecision != nil {
		w.onDecision(out.Intents)
	}
	for _, intent := range out.Intents {
		w.unwritten[intent.UID] = intent
		w.events[intent.Ticket.Spec.JobRef.Name] = append(w.events[intent.Ticket.Spec.JobRef.Name], intent.Events...)
	}
	if out.Ready && len(w.pools) > 0 {
		w.readPoolStatus()
	}
	w.usage = append(w.usage, out.Usage...)
	w.panics += out.Panics
	w.signals += len(out.Signals)
	maps.Copy(w.standing, out.Signals)
	w.next = out.Next
	w.busy = w.busy || len(w.unwritten) > 0 || !out.Next.IsZero() && !out.Next.After(w.now)
	return out
}

// decideAndWrite is decide with no crash before the writes.
func (w *world) decideAndWrite() engine.Output {
	out := w.decide()
	for _, uid := range slices.Sorted(maps.Keys(w.unwritten)) {
		w.write(uid)
	}
	return out
}

// write carries out one intent as the controller does.
func (w *world) write(uid types.UID) {
	intent := w.unwritten[uid]
	delete(w.unwritten, uid)
	w.busy = true
	if delete(w.tickets, uid); intent.Job != nil {
		// JSON drops the fractions of seconds, as the API server does.
		data, _ := json.Marshal(intent.Ticket)
		w.tickets[uid] = &v1alpha1.Ticket{}
		_ = json.Unmarshal(data, w.tickets[uid])
	}
	w.engine.Written(uid, intent.Revision)

	name := intent.Ticket.Spec.JobRef.Name
	if job := w.jobs[name]; job != nil && intent.Job != nil && intent.Step != engine.NoStep && job.ResourceVersion == intent.Job.ResourceVersion {
		w.edit(name, map[engine.Step]jobOption{
			engine.Resume: func(j *modelJob) {
				j.Suspended, j.Stopped, j.Admission = false, false, intent.Ticket.Status.Admission.ID
			},
			engine.Suspend:     func(j *modelJob) { j.Suspended, j.Admission = true, "" },
			engine.AddHold:     annotated(v1alpha1.AnnotationHold, v1alpha1.HoldSuspended),
			engine.HoldAtLimit: annotated(v1alpha1.AnnotationHold, v1alpha1.HoldTimeLimit),
			engine.DropHold:    annotated(v1alpha1.AnnotationHold, "false"),
		}[intent.Step])
	}
	for _, pod := range w.pods {
		if pod.DeletionTimestamp == nil && slices.ContainsFunc(intent.Surplus, func(surplus *corev1.Pod) bool { return surplus.UID == pod.UID }) {
			w.terminate(pod)
		}
	}
	for _, pin := range intent.Pins {
		if i := slices.IndexFunc(w.pods, func(pod *modelPod) bool { return pod.UID == pin.Pod.UID }); i >= 0 && pinning.IsGated(w.pods[i].Pod) {
			stamp, _ := json.Marshal(pin.Stamp)
			w.pods[i].Annotations, w.pods[i].Spec.SchedulingGates = map[string]string{v1alpha1.AnnotationStamp: string(stamp)}, nil
			w.pods[i].Labels = map[string]string{v1alpha1.LabelQueue: pin.Stamp.Queues[0]}
			w.engine.Pinned(pin.Pod.UID)
			w.engine.Set(w.pods[i].DeepCopy())
		}
	}
}

// settle runs until nothing happens any more, and fails the test if that never comes.
func (w *world) settle() {
	w.t.Helper()
	for range 200 {
		w.decideAndWrite()
		if w.runCluster(); !w.busy {
			return
		}
	}
	w.t.Fatalf("the system does not settle: %v", w.reasons())
}

// pass lets time go by, waking the engine only when it has asked for that.
func (w *world) pass(d time.Duration) {
	w.t.Helper()
	for end := w.now.Add(d); ; {
		w.settle()
		next := w.next
		for _, pod := range w.pods {
			if pod.DeletionTimestamp != nil && (next.IsZero() || pod.goneAt.Before(next)) {
				next = pod.goneAt
			}
		}
		for name := range w.jobs {
			if end := w.deadlineOf(name); !end.IsZero() && (next.IsZero() || end.Before(next)) {
				next = end
			}
		}
		for _, pool := range w.pools {
			for _, machine := range pool.booting {
				if next.IsZero() || machine.nextStep.Before(next) {
					next = machine.nextStep
				}
			}
		}
		if next.IsZero() || next.After(end) {
			w.now = end
			return
		}
		w.now = next
	}
}
