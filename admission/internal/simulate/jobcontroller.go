package simulate

import (
	"fmt"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/admission/internal/engine"
	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/trace"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// jobController submits the trace's jobs, carries out the engine's intents for
// them, and ends them when their time is up.
type jobController struct {
	engine    *engine.Engine
	clock     *clock
	timeline  *timeline
	setup     *setup
	scheduler *scheduler

	// all is in the order of the rows, and active are those that the engine knows.
	all    []*job
	active map[types.UID]*job
	// ended also counts the jobs that were withdrawn.
	submitted, ended int
	// progressAt is when a job was last submitted or ended.
	progressAt     time.Time
	version        int
	failedScaleUps []*job
}

func newJobController(e *engine.Engine, clock *clock, timeline *timeline, start *setup, scheduler *scheduler, rows []trace.Job) *jobController {
	c := &jobController{engine: e, clock: clock, timeline: timeline, setup: start, scheduler: scheduler, active: map[types.UID]*job{}}
	namespaces := start.namespaces.Clone()
	for i := range rows {
		j := &job{row: &rows[i], number: i + 1}
		submitAt := epoch.Add(j.row.Submit)
		j.result = JobResult{Queue: start.queueOf(j.row.Team), SubmitSeconds: secondsOf(submitAt), Nodes: []string{}}
		c.all = append(c.all, j)
		clock.at(submitAt, func() { c.submit(j) })

		if name := j.namespace(); !namespaces.Has(name) {
			namespaces.Insert(name)
			e.Set(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelMetadataName: name}}})
		}
	}
	return c
}

func (c *jobController) submit(j *job) {
	c.submitted++
	c.progressAt = c.clock.now
	// The engine breaks ties by UID, so UIDs follow the order of submission.
	uid := types.UID(fmt.Sprintf("job-%07d", c.submitted))
	j.object = j.read(c.setup, uid, c.clock.now)
	j.since = c.clock.now
	c.active[uid] = j
	c.update(j, func(*jobs.Job) {})
}

// update gives the engine a new version of the job.
func (c *jobController) update(j *job, change func(*jobs.Job)) {
	c.version++
	j.object = new(*j.object)
	j.object.ResourceVersion = strconv.Itoa(c.version)
	change(j.object)
	c.engine.SetJob(j.object)
}

// carryOut makes an intent's writes, in the controller's order.
func (c *jobController) carryOut(intent *engine.Intent) {
	c.engine.Written(intent.UID, intent.Revision)
	j := c.active[intent.UID]
	if j == nil {
		return
	}
	if j.object.Finished {
		c.delete(j)
		return
	}
	c.record(j, intent)
	switch intent.Step {
	case engine.Resume:
		c.resume(j, intent.Ticket.Status.Admission.ID)
	case engine.Suspend:
		c.suspend(j)
	case engine.AddHold:
		c.update(j, func(object *jobs.Job) {
			object.Annotations = map[string]string{v1alpha1.AnnotationHold: v1alpha1.HoldSuspended}
		})
	case engine.HoldAtLimit:
		c.finish(j, true)
		return
	case engine.DropHold:
		c.update(j, func(object *jobs.Job) { object.Annotations = nil })
	}
	for _, pin := range intent.Pins {
		bound := c.scheduler.release(pin)
		if !bound {
			continue
		}
		j.unbound--
		if j.unbound == 0 {
			c.start(j)
		}
	}
}

// record notes the job's evictions, and why it waits.
func (c *jobController) record(j *job, intent *engine.Intent) {
	if c.setup.onTicket != nil {
		c.setup.onTicket(j.number-1, intent.Ticket)
	}
	for _, event := range intent.Events {
		if event.Evicted && event.Reason == v1alpha1.ReasonTimeLimit && j.isRunning() {
			j.saved += c.clock.now.Sub(j.since)
			c.progressAt = c.clock.now
		}
		if event.Evicted {
			j.evictions = append(j.evictions, event.Reason)
		}
		if event.Reason == v1alpha1.ReasonScaleUpFailed {
			c.failedScaleUps = append(c.failedScaleUps, j)
		}
	}
	if admitted := meta.FindStatusCondition(intent.Ticket.Status.Conditions, v1alpha1.ConditionAdmitted); admitted != nil {
		j.result.Reason = admitted.Reason
		j.result.Message = admitted.Message
	}
}

func (c *jobController) takeFailedScaleUps() []*job {
	failed := c.failedScaleUps
	c.failedScaleUps = nil
	return failed
}

func (c *jobController) resume(j *job, admission string) {
	c.update(j, func(object *jobs.Job) {
		object.Suspended = false
		object.Stopped = false
		object.Admission = admission
	})
	j.runs++
	j.unbound = int(j.row.Pods)
	for i := range j.unbound {
		j.pods = append(j.pods, c.scheduler.create(j.newPod(i, c.clock.now), int(j.row.GPUsPerPod)))
	}
}

// start is called once all of the job's pods are bound. Each run begins anew, as with no checkpoints.
func (c *jobController) start(j *job) {
	now := c.clock.now
	c.timeline.span(j.since, now, Counts{WaitingJobs: 1, WaitingGPUs: j.gpus()})
	c.timeline.begin(now, Counts{UsedGPUs: j.gpus()})
	j.result.WaitSeconds += secondsBetween(j.since, now)
	j.result.StartSeconds = new(secondsOf(now))
	j.result.Nodes = make([]string, len(j.pods))
	for i, pod := range j.pods {
		j.result.Nodes[i] = pod.node.node.Name
	}
	j.since = now

	run := j.runs
	c.clock.after(j.runTime(), func() {
		if j.runs == run && j.isRunning() {
			c.finish(j, j.runTime() < j.row.Duration-j.saved)
		}
	})
}

func (c *jobController) deletePods(j *job) {
	if j.isRunning() {
		c.timeline.end(c.clock.now, Counts{UsedGPUs: j.gpus()})
		j.since = c.clock.now
	}
	for _, pod := range j.pods {
		c.scheduler.delete(pod)
	}
	j.pods = nil
}

func (c *jobController) suspend(j *job) {
	c.deletePods(j)
	c.update(j, func(object *jobs.Job) {
		object.Suspended = true
		object.Stopped = true
		object.Admission = ""
	})
}

func (c *jobController) finish(j *job, timedOut bool) {
	c.deletePods(j)
	c.update(j, func(object *jobs.Job) { object.Finished = true })
	j.result.EndSeconds = new(secondsOf(c.clock.now))
	j.result.TimedOut = timedOut
	j.result.Reason = ""
	j.result.Message = ""
	c.ended++
	c.progressAt = c.clock.now
}

// withdraw deletes a waiting job that can never run.
func (c *jobController) withdraw(j *job, reason, message string) {
	if j.object == nil || len(j.pods) > 0 {
		return
	}
	c.delete(j)
	j.result.Reason = reason
	j.result.Message = message
	c.ended++
}

func (c *jobController) delete(j *job) {
	c.engine.DeleteJob(j.object.Ref.UID)
	delete(c.active, j.object.Ref.UID)
	j.object = nil
}
