package jobs

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// PodGroupKind is the kind in the reference to a pod group, which is no API object.
const PodGroupKind = "PodGroup"

// Group gathers the plain pods of one job: those of a pod group, or one alone.
// The zero value is empty.
type Group struct {
	members map[types.UID]*Member
	// departed are the pods that left a running group before they had succeeded.
	// Their places are kept, as a StatefulSet makes a pod only once the old one is gone.
	departed []*Member
}

// Set adds a pod, or a new version of one.
func (g *Group) Set(m *Member) {
	if g.members == nil {
		g.members = map[types.UID]*Member{}
	}
	if g.members[m.Ref.UID] == nil {
		i := slices.IndexFunc(g.departed, func(old *Member) bool { return old.Ref.Name == m.Ref.Name })
		if i < 0 {
			i = slices.IndexFunc(g.departed, func(old *Member) bool { return old.podSet() == m.podSet() })
		}
		if i >= 0 {
			g.departed = slices.Delete(g.departed, i, i+1)
		}
	}
	g.members[m.Ref.UID] = m
}

// Remove takes out a pod that is gone, and reports whether any is left.
func (g *Group) Remove(m *Member) bool {
	delete(g.members, m.Ref.UID)
	if m.State != MemberSucceeded && len(g.departed) < m.size {
		g.departed = append(g.departed, m)
	}
	return len(g.members) > 0
}

func (m *Member) podSet() string { return m.PodSets[0].Name }

// Job returns the group as a job, or nil if all of its pods are being deleted.
//
// It is suspended until one of its pods bears an admission, and finished while
// none of them runs or waits.
func (g *Group) Job() *Job {
	all := slices.SortedFunc(maps.Values(g.members), func(a, b *Member) int {
		return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Ref.Name, b.Ref.Name))
	})
	present := filter(all, func(m *Member) bool { return !m.Deleted })
	if len(present) == 0 {
		return nil
	}
	live := filter(all, (*Member).Live)
	first := present[0]
	if len(live) > 0 {
		first = live[0]
	}

	job := &Job{
		Ref: first.Ref, Namespace: first.Namespace, Created: first.Created, Labels: first.Labels,
		Queue: first.Queue, PriorityClass: first.PriorityClass, Deadline: first.Deadline,
		Controller: first.Controller, Service: first.Service, Revision: first.Revision,
		Annotations: map[string]string{}, Finished: len(live) == 0, Members: present,
	}
	if name := first.group; name != "" {
		job.Ref = v1alpha1.JobReference{APIVersion: PlainPod.Version, Kind: PodGroupKind, Name: name, UID: first.Owner}
	}
	for _, m := range all {
		job.ResourceVersion = newer(job.ResourceVersion, m.ResourceVersion)
		job.FinishedAt = later(job.FinishedAt, m.FinishedAt)
	}
	for _, m := range slices.Backward(live) {
		maps.Copy(job.Annotations, m.Annotations)
		job.Blocker = cmp.Or(m.Blocker, job.Blocker)
		if m.Deadline == 0 || job.Deadline != 0 && m.Deadline > job.Deadline {
			job.Deadline = m.Deadline
		}
	}
	// A gated pod may be a copy of one that ran under an earlier admission.
	released := filter(live, inState(MemberReleased))
	for _, m := range slices.Concat(released, live) {
		job.Admission = cmp.Or(job.Admission, m.Admission)
	}
	running := job.Admission != "" || len(released) > 0
	job.Endless = slices.ContainsFunc(live, func(m *Member) bool { return m.Endless })
	job.Suspended = !running && !job.Finished
	job.Stopped = job.Suspended && !slices.ContainsFunc(live, inState(MemberUngated))

	// A whole group's worth of successes is an earlier run under the same name.
	size := first.size
	if first.Service.Kind == StatefulSet {
		// The size is in the template, so the newest pod has the one that holds.
		size = present[len(present)-1].size
	}
	unfinished := size - len(filter(all, inState(MemberSucceeded)))%size
	job.Replica = job.Endless && job.Controller != "" && size == 1 && len(live) == 1
	job.checkMembers(live)
	job.count(live, size)
	if running {
		failed := filter(all, func(m *Member) bool { return !m.Live() && m.State != MemberSucceeded })
		slices.Reverse(failed)
		job.count(slices.Concat(failed, g.departed), unfinished-len(live))
		return job
	}
	g.departed = nil
	switch {
	case job.Finished:
	case len(live) < unfinished && job.Service.Kind == LeaderWorkerSet:
		job.refuse("its group has %d of %d pods so far; both templates need the queue label, and startupPolicy must be LeaderCreated", len(live), size)
	case len(live) < unfinished:
		job.refuse("its group has %d of %d pods so far", size-unfinished+len(live), size)
	case len(live) > size:
		job.refuse("its group has %d pods, but %s is %d", len(live), v1alpha1.AnnotationPodGroupSize, size)
	}
	return job
}

// count adds the first of the pods, up to a limit, to the job's pod sets.
func (j *Job) count(members []*Member, limit int) {
	for _, m := range members[:max(min(limit, len(members)), 0)] {
		if i := slices.IndexFunc(j.PodSets, func(set PodSet) bool { return set.Name == m.podSet() }); i >= 0 {
			j.PodSets[i].Count++
		} else {
			j.PodSets = append(j.PodSets, m.PodSets[0])
		}
	}
	slices.SortFunc(j.PodSets, func(a, b PodSet) int { return cmp.Compare(a.Name, b.Name) })
}

// checkMembers refuses pods that cannot be held, or do not belong together.
func (j *Job) checkMembers(live []*Member) {
	models := map[string]*Member{}
	for _, m := range live {
		if models[m.podSet()] == nil {
			models[m.podSet()] = m
		}
		name, first, model := m.Ref.Name, live[0], models[m.podSet()]
		switch {
		case m.Problem != "":
			j.refuse("pod %s: %s", name, m.Problem)
		case m.State == MemberUngated:
			j.refuse("pod %s does not have the scheduling gate %s, which can be set only at its creation", name, v1alpha1.SchedulingGate)
		case m.Queue != first.Queue:
			j.refuse("pods %s and %s name different queues", first.Ref.Name, name)
		case m.size != first.size && m.Service.Kind != StatefulSet:
			j.refuse("pods %s and %s differ in %s", first.Ref.Name, name, v1alpha1.AnnotationPodGroupSize)
		case m.shape != model.shape:
			j.refuse("pods %s and %s differ in their requests, claims, volumes or scheduling rules; give each shape its own annotation %s",
				model.Ref.Name, name, v1alpha1.AnnotationPodSet)
		}
	}
}

func inState(state MemberState) func(*Member) bool {
	return func(m *Member) bool { return m.State == state }
}

func filter(members []*Member, keep func(*Member) bool) []*Member {
	return slices.DeleteFunc(slices.Clone(members), func(m *Member) bool { return !keep(m) })
}

// newer returns the later of two resource versions of one resource.
func newer(a, b string) string {
	if order, err := resourceversion.CompareResourceVersion(a, b); err == nil && order > 0 {
		return a
	}
	return b
}
