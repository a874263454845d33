package engine

import (
	"slices"
	"time"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
)

const (
	// cleanupGrace is how long a job's end may take to reach its pods.
	cleanupGrace = 15 * time.Second
	// exitGrace is how long after its deletion deadline a pod is still expected to go.
	// One that ignores SIGTERM is killed only at that deadline.
	exitGrace = time.Minute
)

// account books what a job holds on this cluster's nodes.
func (s *state) account(job *jobState) {
	var path []string
	var held []pinning.StoredAssignment
	switch {
	case job.admission != nil:
		path = job.admission.path
		held = slices.Concat(job.admission.assignments, job.admission.released)
	case len(job.live) > 0:
		path = job.live[0].stamp.Queues
		for _, pod := range job.live {
			held = append(held, pinning.StoredAssignment{Node: pod.stamp.Node, Usage: pod.stamp.Usage})
		}
	}
	var charge *quota.Charge
	if path != nil {
		charge = s.chargeFor(job, path, held)
	}
	s.book(job, charge, job.isLeaving())

	if job.admission != nil {
		held = job.admission.assignments
	}
	nodes := make([]string, len(held))
	for i, assignment := range held {
		nodes[i] = assignment.Node
	}
	s.jobs.setNodes(job, nodes)
	include(s.jobs.unbound, job, job.isAdmitted() && (len(job.admission.unbound) > 0 || !job.hasScheduled()))
}

// book puts a charge in the ledger in place of the job's last, and indexes the job by its phase.
func (s *state) book(job *jobState, charge *quota.Charge, leaving bool) {
	if s.ledger.Replace(job.charge, charge) {
		s.trigger.wakeAll()
		s.out.Changed = true
	}
	job.charge = charge
	s.trigger.wakeIf(include(s.jobs.leaving, job, leaving))
	include(s.jobs.offered, job, job.isOffered())
	// The queue of a job cannot change while it is admitted, but may as soon as it is not.
	if job.admission != nil {
		s.trigger.wakeIf(index(s.jobs.admitted, job.admission.path[0], job, job.isAdmitted()))
	}
}

func (s *state) chargeFor(job *jobState, path []string, assignments []pinning.StoredAssignment) *quota.Charge {
	charge := &quota.Charge{Namespace: job.namespace, Path: s.tree.Resolve(path), Items: make([]quota.Item, len(assignments))}
	for i, assignment := range assignments {
		charge.Items[i] = quota.Item{Pods: 1, Usage: assignment.Usage, NodeLabels: s.observed.labelsOfNode(assignment.Node)}
	}
	return charge
}

// isLeaving reports whether the job's capacity is about to be free. Pods that were
// orphaned, or that a finished job left behind, run on.
func (job *jobState) isLeaving() bool {
	switch phase := job.phase(); {
	case job.isAdmitted():
		return false
	case job.leavesPodsBehind():
		return !job.clock.hasPassed(job.endedAt.Add(cleanupGrace))
	case phase == revoking || phase == stopping:
		return true
	}
	return slices.ContainsFunc(job.overduePods(), func(pod *trackedPod) bool { return !job.clock.hasPassed(pod.DeletionTimestamp.Add(exitGrace)) })
}

// leavesPodsBehind reports whether the job has ended, and some of its pods are not being deleted.
func (job *jobState) leavesPodsBehind() bool {
	return (job.object == nil || job.object.Finished) && slices.ContainsFunc(job.live, func(pod *trackedPod) bool { return pod.DeletionTimestamp == nil })
}

// reserve keeps capacity for each assignment whose pod is not counted as load yet.
func (s *state) reserve(job *jobState, matches []match) {
	var expected []placement.Assignment
	job.admission.unbound = nil
	for _, m := range matches {
		if m.pod == nil || !m.pod.isBound() {
			job.admission.unbound = append(job.admission.unbound, m.StoredAssignment)
		}
		if set := job.podSet(m.PodSet); set != nil && (m.pod == nil || !m.pod.settled) {
			expected = append(expected, placement.Assignment{PodSet: m.PodSet, Pod: s.plannedShape(job, set).pod, Node: m.Node})
		}
	}
	if s.observed.cluster.Reserve(job.uid, expected) {
		s.trigger.wakeAll()
		s.out.Changed = true
	}
}

// plannedShape returns the shape of one of an admitted job's pod sets, and has the job
// synced again if that still awaits its dry run.
func (s *state) plannedShape(job *jobState, set *jobs.PodSet) *shape {
	a := job.admission
	if a.shapes == nil {
		a.shapes = map[string]*shape{}
	}
	if a.shapes[set.Key] == nil {
		a.shapes[set.Key] = s.shapes.get(job.namespace, set, s.now)
	}
	if !a.shapes[set.Key].answered {
		s.shapes.await(job, set, s.now)
	}
	return a.shapes[set.Key]
}
