package engine

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/ticket"
	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/accounting"
)

// ticketPatience is how long usage records wait for a Ticket to be stored.
const ticketPatience = 10 * time.Second

// metering tells an accounting.Meter what has changed in each decision. It only reads the
// engine's state. A nil metering does nothing.
type metering struct {
	state     *state
	workloads *workloadStore
	meter     *accounting.Meter
	classes   accounting.Classes
	nodes     *nodeMetering

	changedJobs sets.Set[*jobState]
	running     sets.Set[*jobState]
	// pods are those that have devices and a node, and that gpugate did not release.
	pods        map[types.UID]*corev1.Pod
	changedPods sets.Set[types.UID]
	// kept is what the last cycle kept for waiting jobs, or nil once the meter knows it.
	kept *placement.View

	// outbox keeps a record behind the Tickets of the runs that it has seen begin or end.
	// Otherwise a successor could find such a run still to begin or end, and count it twice.
	outbox []outboxEntry
}

// outboxEntry is either a record, or a revision of a Ticket.
type outboxEntry struct {
	record   *v1alpha1.UsageRecord
	ticket   *ticket.Ticket
	revision uint64
	deadline time.Time
}

func newMetering(s *state, workloads *workloadStore) *metering {
	meter := accounting.NewMeter()
	return &metering{
		state: s, workloads: workloads, meter: meter, classes: accounting.Classes{}, nodes: newNodeMetering(s, meter),
		changedJobs: sets.New[*jobState](), running: sets.New[*jobState](),
		pods: map[types.UID]*corev1.Pod{}, changedPods: sets.New[types.UID](),
	}
}

// StartMetering has Decide yield usage records that go on from the latest stored one, which
// may be nil. It returns the totals as of now. The engine must be Metered, and Ready.
func (e *Engine) StartMetering(last *v1alpha1.UsageRecord, now time.Time) *v1alpha1.UsageRecord {
	m := e.metering
	var runs []accounting.Run
	for _, job := range inOrder(maps.Values(e.state.jobs.byUID)) {
		if job.ticket == nil {
			continue
		}
		if run := job.ticket.Status().LastRun; run != nil {
			runs = append(runs, m.endedRun(job, run))
		}
		if a := job.ticket.Status().Admission; a != nil {
			runs = append(runs, accounting.Run{Holdings: m.holdingsOf(job), From: a.AdmittedAt.Time})
		}
	}
	m.meter.Start(last, runs, now)
	return m.meter.Snapshot()
}

// observe is called before the engine records the object.
func (m *metering) observe(obj runtime.Object, exists bool) {
	if m == nil {
		return
	}
	m.nodes.observe(obj, exists)
	switch obj := obj.(type) {
	case *corev1.Pod:
		m.observePod(obj, exists)
	case *resourcev1.DeviceClass:
		m.classes.Set(obj)
	case *resourcev1.ResourceClaim:
		for _, consumer := range obj.Status.ReservedFor {
			m.changedPods.Insert(consumer.UID)
		}
	}
}

func (m *metering) observePod(pod *corev1.Pod, exists bool) {
	_, released := pod.Annotations[v1alpha1.AnnotationStamp]
	counts := exists && !released && pod.Spec.NodeName != "" && !(&trackedPod{Pod: pod}).hasEnded() && usesDevices(pod)
	if counts || m.pods[pod.UID] != nil {
		put(m.pods, pod.UID, pod, counts)
		m.changedPods.Insert(pod.UID)
	}
}

func (m *metering) observeJob(job *jobState) {
	if m != nil {
		m.changedJobs.Insert(job)
	}
}

func (m *metering) beginCycle(c *cycle) {
	if m != nil {
		m.kept = c.present.view
	}
}

// flush ends a decision. It returns the records to store, and when to decide again.
func (m *metering) flush() (records []*v1alpha1.UsageRecord, next time.Time) {
	if m == nil {
		return nil, next
	}
	now := m.state.now
	m.meter.Advance(now)
	for _, record := range m.meter.TakeRecords() {
		m.outbox = append(m.outbox, outboxEntry{record: record})
	}

	m.nodes.flush()
	for _, job := range inOrder(maps.Keys(m.changedJobs)) {
		m.flushJob(job)
	}
	for _, uid := range sets.List(m.changedPods) {
		m.meter.Hold("pod/"+uid, m.holdingsOfPod(uid))
	}
	m.flushKept()
	// Clearing a map takes as long as it has ever been large.
	m.changedJobs = sets.New[*jobState]()
	m.changedPods = sets.New[types.UID]()

	for ; len(m.outbox) > 0; m.outbox = m.outbox[1:] {
		if entry := m.outbox[0]; entry.record != nil {
			records = append(records, entry.record)
		} else if !entry.ticket.IsStored(entry.revision) && now.Before(entry.deadline) {
			next = entry.deadline
			break
		}
	}
	return records, earliest(next, m.meter.Due())
}

func (m *metering) flushJob(job *jobState) {
	m.meter.Hold(job.uid, m.holdingsOf(job))
	running := job.ticket != nil && job.ticket.Status().Admission != nil
	if running == m.running.Has(job) {
		return
	}
	include(m.running, job, running)
	if job.ticket == nil {
		return
	}
	for uid := range m.workloads.pods[types.NamespacedName{Namespace: job.namespace, Name: job.ticket.JobRef().Name}] {
		m.changedPods.Insert(uid)
	}
	m.outbox = append(m.outbox, outboxEntry{ticket: job.ticket, revision: job.ticket.NextRevision(), deadline: m.state.now.Add(ticketPatience)})
	if last := job.ticket.Status().LastRun; !running && last != nil {
		if run := m.endedRun(job, last); run.Preempted {
			m.meter.Add(v1alpha1.GPUPreempted, run.Holdings, run.To.Sub(run.From))
		}
	}
}

// holdingsOf goes by the job's admission, or with none by the pods that it has left.
func (m *metering) holdingsOf(job *jobState) (holdings []accounting.Holding) {
	if job.ticket != nil && job.ticket.Status().Admission != nil {
		a := job.ticket.Status().Admission
		return m.holdingsOfPodSets(job, a.Cluster, a.PodSets)
	}
	for _, pod := range job.live {
		if pod.isBound() && len(pod.stamp.Queues) > 0 {
			like := accounting.Holding{State: v1alpha1.GPUUsed, Tenant: accounting.Tenant{Queue: pod.stamp.Queues[0], Namespace: pod.Namespace}, Node: pod.Spec.NodeName}
			holdings = m.classes.AddPods(holdings, like, ptr.Deref(pod.usage, pod.stamp.Usage), 1)
		}
	}
	return holdings
}

func (m *metering) holdingsOfPodSets(job *jobState, worker string, podSets []v1alpha1.PodSetAdmission) (holdings []accounting.Holding) {
	like := accounting.Holding{State: v1alpha1.GPUUsed, Tenant: accounting.Tenant{Queue: job.ticket.Queue(), Namespace: job.namespace}}
	for _, set := range podSets {
		for _, node := range set.Nodes {
			like.Node = node.Name
			if worker != "" {
				like.Node = m.nodes.ofWorker(worker)
			}
			holdings = m.classes.AddPods(holdings, like, ptr.Deref(node.PerPod, set.PerPod), node.Pods)
		}
	}
	return holdings
}

func (m *metering) endedRun(job *jobState, run *v1alpha1.Run) accounting.Run {
	return accounting.Run{
		Holdings: m.holdingsOfPodSets(job, run.Cluster, run.PodSets),
		From:     run.AdmittedAt.Time, To: run.EndedAt.Time, Preempted: run.Reason == v1alpha1.ReasonPreempted,
	}
}

// holdingsOfPod leaves out the pods of an admitted Workload, which are not released either.
func (m *metering) holdingsOfPod(uid types.UID) []accounting.Holding {
	pod, workload := m.pods[uid], m.workloads.Workload(m.workloads.byPod[uid])
	if pod == nil || workload != nil && m.running.Has(m.state.jobs.byUID[workload.UID]) {
		return nil
	}
	usage, _ := m.state.observed.cluster.Settled(pod)
	return m.classes.AddPods(nil, accounting.Holding{State: v1alpha1.GPUUnqueued, Tenant: accounting.Tenant{Namespace: pod.Namespace}, Node: pod.Spec.NodeName}, usage, 1)
}

func (m *metering) flushKept() {
	if m.kept == nil {
		return
	}
	var holdings []accounting.Holding
	for owner, assignment := range m.kept.Held() {
		if job := m.state.jobs.byUID[owner]; job != nil && job.ticket != nil {
			like := accounting.Holding{State: v1alpha1.GPUKept, Tenant: accounting.Tenant{Queue: job.ticket.Queue(), Namespace: job.namespace}, Node: assignment.Node}
			holdings = m.classes.AddPods(holdings, like, assignment.Usage, 1)
		}
	}
	// A named claim is not allocated for a job that only waits.
	m.meter.Hold("kept", slices.DeleteFunc(holdings, func(h accounting.Holding) bool { return h.Claim != "" }))
	m.kept = nil
}
