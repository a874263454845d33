package engine

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

const (
	// cleanupGrace is how long a job's end may take to reach its pods.
	cleanupGrace = 15 * time.Second
	// exitGrace is how long after its deletion deadline a pod is still expected to go.
	// One that ignores SIGTERM is killed only at that deadline.
	exitGrace = time.Minute
)

// account books what a job holds on this cluster's nodes: its assignments, and every
// live pod that has none.
func (s *state) account(job *jobState) {
	var path, nodes []string
	var held []pinning.StoredAssignment
	if a := job.admission; a != nil {
		path = a.path
		held = slices.Concat(a.assignments, a.released)
		for _, assignment := range a.assignments {
			nodes = append(nodes, assignment.Node)
		}
	} else if len(job.live) > 0 {
		path = job.live[0].stamp.Queues
	}

	var charge *quota.Charge
	if path != nil {
		charge = s.chargeFor(job, path, held)
		unassigned := sets.New(job.live...)
		for i, m := range matchPods(held, job.live) {
			if m.pod != nil {
				unassigned.Delete(m.pod)
				charge.Items[i] = m.pod.item(m.Usage)
			}
		}
		for _, pod := range slices.SortedFunc(maps.Keys(unassigned), comparePods) {
			charge.Items = append(charge.Items, pod.item(ptr.Deref(pod.usage, pod.stamp.Usage)))
			nodes = append(nodes, pod.stamp.Node)
		}
	}
	s.book(job, charge, job.isLeaving())
	if job.admission == nil {
		s.reserveForLeavingPods(job)
	}
	s.jobs.setNodes(job, nodes)
	include(s.jobs.unbound, job, job.isAdmitted() && (len(job.admission.unbound) > 0 || !job.hasScheduled()))
}

// item charges a pod whose node was never seen to every quota that might cover it.
func (p *trackedPod) item(usage v1alpha1.Usage) quota.Item {
	return quota.Item{Pods: 1, Usage: usage, NodeLabels: p.nodeLabels, Unplaced: p.nodeLabels == nil && p.isBound()}
}

// book puts a charge in the ledger in place of the job's last, and indexes the job by its phase.
func (s *state) book(job *jobState, charge *quota.Charge, leaving bool) {
	grew, shrank := s.ledger.Replace(job.charge, charge)
	s.out.Changed = s.out.Changed || grew || shrank
	// A queue that uses more may become a borrower, or lose its place to another queue's job.
	s.trigger.wakeIf(shrank || grew && len(s.tree.Queues()) > 1 && (s.hadHolders || s.tree.HasReclaim()))
	job.charge = charge
	leavingChanged := include(s.jobs.leaving, job, leaving)
	// Only a preemptor counts on jobs that are leaving.
	s.trigger.wakeIf(leavingChanged && s.tree.HasPreemption())
	endlessChanged := include(s.jobs.endless, job, job.isAdmitted() && job.object != nil && job.object.Endless)
	if grew || shrank || leavingChanged || endlessChanged {
		s.jobs.turnover++
	}
	include(s.jobs.offered, job, job.isOffered())
	include(s.jobs.limited, job, !job.endsBy().IsZero())
	// The queue of a job cannot change while it is admitted, but may as soon as it is not.
	if job.admission != nil {
		index(s.jobs.admitted, job.admission.path[0], job, job.isAdmitted())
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
	a := job.admission
	a.unbound = nil
	for _, m := range matches {
		if m.pod == nil || !m.pod.isBound() {
			a.unbound = append(a.unbound, m.StoredAssignment)
		}
		if set := job.podSet(m.PodSet); set != nil && (m.pod == nil || !m.pod.settled) {
			expected = append(expected, placement.Assignment{PodSet: m.PodSet, Pod: s.plannedShape(job, set).pod, Node: m.Node})
		}
	}
	var changed bool
	freed := s.changeCluster(func(cluster *placement.Cluster) { changed = cluster.Reserve(job.uid, expected) })
	s.out.Changed = s.out.Changed || changed
	// A pod that settles only takes the place of its assignment. In between it counts twice,
	// which matters if a cycle has run.
	onlySettled := len(matches) >= len(a.assignments)+len(a.released) && a.cycle == s.trigger.cycles
	s.trigger.wakeIf(freed && !onlySettled)
}

// reserveForLeavingPods keeps capacity for the released pods of an admission that has
// ended. The scheduler may bind one at any time until it is deleted.
func (s *state) reserveForLeavingPods(job *jobState) {
	var expected []placement.Assignment
	for _, pod := range job.live {
		if pod.settled || !s.jobs.leaving.Has(job) {
			continue
		}
		if pod.expected == nil {
			pod.expected = s.observed.cluster.WithClaimsOf(placement.NewPod(pod.Pod), pod.Pod)
		}
		expected = append(expected, placement.Assignment{PodSet: pod.podSet, Pod: pod.expected, Node: pod.stamp.Node})
	}
	s.trigger.wakeIf(s.changeCluster(func(cluster *placement.Cluster) { cluster.Reserve(job.uid, expected) }))
}

// plannedShape returns the shape of one of an admitted job's pod sets, and has the job
// synced again if that still awaits its dry run.
func (s *state) plannedShape(job *jobState, set *jobs.PodSet) *shape {
	a := job.admission
	if a.shapes == nil {
		a.shapes = map[string]*shape{}
	}
	if a.shapes[set.Key] == nil {
		shared := s.shapes.get(job.namespace, set, s.now)
		a.shapes[set.Key] = cmp.Or(s.ownShape(job, set, shared), shared)
	}
	if !a.shapes[set.Key].answered {
		s.shapes.await(job, set, s.now)
	}
	return a.shapes[set.Key]
}
