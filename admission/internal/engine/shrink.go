package engine

import (
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// minPodsToKeep returns zero for a job that can only be evicted as a whole. Only a batch Job's pods can
// be deleted without counting as failures.
func (job *jobState) minPodsToKeep() int {
	if _, isLocal := job.mode.(*localMode); !isLocal || job.object.Ref.APIVersion != batchv1.SchemeGroupVersion.String() {
		return 0
	}
	terms, _ := termsOf(job.object)
	return terms.minPods
}

// shrinkWherePossible lets each victim that has min-pods keep the pods that the preemptor can do without.
func (p preemptor) shrinkWherePossible(o *outcome, s search, scopes []scope) {
	if !slices.ContainsFunc(o.victims, func(job *jobState) bool { return job.minPodsToKeep() > 0 }) {
		return
	}
	o.surplus = map[*jobState][]*trackedPod{}
	s.capacity = s.without(o.victims)
	for _, victim := range o.victims {
		if victim.minPodsToKeep() == 0 {
			continue
		}
		matches := matchPods(victim.admission.assignments, victim.live)
		without := func(pods []*trackedPod) search {
			trial := s
			trial.capacity = s.fork()
			trial.staying = slices.DeleteFunc(slices.Concat(s.staying, victim.live), func(pod *trackedPod) bool { return slices.Contains(pods, pod) })
			p.cycle.keep(trial.capacity, victim, matchesWithout(matches, pods))
			return trial
		}
		// The newest pods lose least.
		newestFirst := slices.Clone(victim.live)
		slices.Reverse(newestFirst)
		surplus := spare(newestFirst, func(pods []*trackedPod) bool {
			_, misfit := p.fit(without(pods), scopes)
			return misfit == nil
		})
		shrunk := without(surplus)
		assignments, misfit := p.fit(shrunk, scopes)
		if misfit == nil && len(surplus) > 0 && len(matches)-len(surplus) >= victim.minPodsToKeep() {
			s = shrunk
			o.surplus[victim] = surplus
			o.assignments = assignments
		}
	}
}

func matchesWithout(matches []match, pods []*trackedPod) []match {
	return slices.DeleteFunc(slices.Clone(matches), func(m match) bool { return slices.Contains(pods, m.pod) })
}

// keep adds some of a job's assignments to capacity that lacks the job.
func (s *state) keep(c capacity, job *jobState, matches []match) {
	var assignments []placement.Assignment
	for _, m := range matches {
		if set := job.podSet(m.PodSet); set != nil {
			assignments = append(assignments, placement.Assignment{PodSet: m.PodSet, Pod: s.plannedShape(job, set).pod, Node: m.Node})
		}
	}
	c.hold(job.uid, assignments, s.chargeFor(job, job.admission.path, assignmentsOf(matches)))
}

// shrink takes pods and their assignments from a job, which then waits to grow back.
func (s *state) shrink(job *jobState, pods []*trackedPod, cause string) {
	matches := matchesWithout(matchPods(job.admission.assignments, job.live), pods)
	job.setAssignments(assignmentsOf(matches))
	var uids []types.UID
	for _, pod := range s.surplusOf(job) {
		uids = append(uids, pod.UID)
	}
	for _, pod := range pods {
		uids = append(uids, pod.UID)
	}
	job.ticket.SetSurplusPods(uids)
	job.ticket.Record(Event{Reason: v1alpha1.ReasonPreempted, Message: fmt.Sprintf("%s; it gives up %s, and goes on with %d", cause, plural(len(pods), "pod"), len(matches))})
	s.detachSurplus(job)
	s.reserve(job, matches)
}

// surplusOwner has a job's surplus pods. Like those of a deleted job, they are then charged until
// they are gone, and a preemptor waits for them.
func surplusOwner(job types.UID) types.UID { return job + "/surplus" }

// ownerOf returns the job that a pod belongs to, given the one that it names.
func (s *jobStore) ownerOf(pod, named types.UID) types.UID {
	if job := s.byPod[pod]; job != nil && job.uid != named && job.uid == surplusOwner(named) {
		return job.uid
	}
	return named
}

func (s *state) detachSurplus(job *jobState) {
	var owner *jobState
	for _, uid := range job.ticket.Status().Admission.SurplusPods {
		if pod := job.pods[uid]; pod != nil {
			s.jobs.removePod(uid)
			s.jobs.addPod(surplusOwner(job.uid), pod)
			owner = s.jobs.byPod[uid]
			s.observed.cluster.SetPod(pod.Pod, owner.uid)
		}
	}
	if owner != nil {
		job.findLivePods()
		owner.clock = clock{now: s.now}
		owner.endedAt = s.now
		owner.findLivePods()
		s.account(owner)
	}
}

// surplusOf returns the job's surplus pods that have not ended.
func (s *state) surplusOf(job *jobState) (pods []*corev1.Pod) {
	if len(job.ticket.Status().Admission.SurplusPods) == 0 {
		return nil
	}
	if owner := s.jobs.byUID[surplusOwner(job.uid)]; owner != nil {
		for _, pod := range owner.live {
			pods = append(pods, pod.Pod)
		}
	}
	return pods
}
