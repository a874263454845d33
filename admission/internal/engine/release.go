package engine

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

const (
	outgrownMessage = "it asks for more devices than the job was admitted with"
	// maxReplans is how often one pod is planned anew before it is left to the scheduler.
	maxReplans = 3
)

// releaser lets gated pods onto their nodes.
type releaser struct {
	*state
	// inFlight has, by node, the pods that were released and may not have settled, oldest first.
	inFlight map[string][]releasedPod
	// forgotAt is when those that have settled were last dropped from all nodes.
	forgotAt time.Time
	// blocked jobs have a pod that waits for another's devices to be allocated.
	blocked sets.Set[*jobState]
}

type releasedPod struct {
	placement.Released
	uid types.UID
	// claimKind is equal for like claims, and empty for none.
	claimKind string
}

func newReleaser(s *state) *releaser {
	return &releaser{state: s, inFlight: map[string][]releasedPod{}, blocked: sets.New[*jobState]()}
}

// release gives each gated pod an unused assignment that still holds for it. A pod that
// finds none gives one up, to be planned anew. It returns the matches that remain.
func (r *releaser) release(job *jobState, matches []match) []match {
	gated := map[string][]*trackedPod{}
	for _, pod := range job.podsInOrder() {
		if pod.awaitsRelease() {
			gated[pod.podSet] = append(gated[pod.podSet], pod)
		}
	}
	if len(gated) == 0 {
		return matches
	}
	r.forgetSettledPods()

	var released bool
	for i := range job.object.PodSets {
		set := &job.object.PodSets[i]
		s := setRelease{releaser: r, job: job, set: set}
		for i := range matches {
			if m := &matches[i]; m.pod == nil && m.PodSet == set.Name && len(gated[set.Name]) > 0 && r.accepts(job, m.StoredAssignment) {
				s.vacant = append(s.vacant, m)
			}
		}
		for _, pod := range gated[set.Name] {
			if len(s.vacant)+len(s.broken) > 0 && r.isReady(job, set, pod) {
				s.place(pod)
			}
		}
		released = released || s.released
	}
	if released {
		job.admission.progressAt = r.now
		job.findLivePods()
		job.clock.wakeAt(r.now.Add(r.timeoutsFor(job).bind))
		job.ticket.Touch()
	}
	return slices.DeleteFunc(matches, func(m match) bool { return m.givenUp })
}

// isReady reports whether the scheduler would look at the pod, or it has waited long enough for that.
func (r *releaser) isReady(job *jobState, set *jobs.PodSet, pod *trackedPod) bool {
	// A plain pod that does not bind is deleted, so it must not be timed while another controller holds it.
	if set.Real && len(pod.Spec.SchedulingGates) > 1 {
		return false
	}
	return pod.hasClaims() || r.hasWaitedEnough(job, pod)
}

// setRelease hands out the unused assignments of one pod set.
type setRelease struct {
	*releaser
	job *jobState
	set *jobs.PodSet
	// vacant are yet to be tried, and broken no longer hold for the pod that was planned.
	vacant, broken []*match
	// later counts the assignments that hold, but must wait for their turn.
	later    int
	released bool
}

func (s *setRelease) place(pod *trackedPod) {
	cluster := s.observed.cluster
	actual := cluster.WithClaimsOf(placement.NewPod(pod.Pod), pod.Pod)
	// A pod whose claims cannot be resolved is left to the bind timeout.
	needs, err := cluster.Needs(actual)
	outgrows := func(m *match) bool { return err == nil && quota.HasMoreAccelerators(needs.Least, m.Usage) }
	if !slices.ContainsFunc(s.vacant, func(m *match) bool { return !outgrows(m) }) && len(s.vacant) > 0 {
		s.refuse(pod)
		return
	}

	for i := 0; i < len(s.vacant); {
		m := s.vacant[i]
		holds := !outgrows(m) && (pod.replans >= maxReplans || s.holds(m, actual))
		if !holds && s.holds(m, s.plannedShape(s.job, s.set).pod) {
			// It will do for another pod.
			i++
			continue
		}
		s.vacant = slices.Delete(s.vacant, i, i+1)
		switch {
		case !holds:
			s.broken = append(s.broken, m)
		case !s.hasTurn(s.job, pod, m.Node):
			s.blocked.Insert(s.job)
			s.later++
		default:
			s.stamp(pod, actual, m)
			return
		}
	}

	switch {
	case s.later > 0:
		s.later--
	case len(s.broken) > 0:
		s.replan(pod, s.broken[0])
		s.broken = s.broken[1:]
	default:
		// The pod is not what its dry run showed. A plan has one shape for each set, so such pods go one at a time.
		pod.shape = &shape{pod: actual, isReal: true, answered: true}
		s.replan(pod, s.vacant[0])
		s.vacant = nil
	}
}

// refuse leaves a pod gated that asks for more devices: its template was edited since, or
// it only claims to belong to the job.
func (s *setRelease) refuse(pod *trackedPod) {
	if !pod.refused {
		pod.refused = true
		s.job.ticket.Record(Event{Reason: v1alpha1.ReasonInvalid, Message: fmt.Sprintf("pod %s stays gated: %s", pod.Name, outgrownMessage)})
	}
}

// holds reports whether the assignment's node is still the place for the pod.
func (s *setRelease) holds(m *match, pod *placement.Pod) bool {
	var ahead []placement.Released
	for _, other := range s.inFlightTo(m.Node) {
		ahead = append(ahead, other.Released)
	}
	return !slices.Contains(s.job.admission.failedOn, m.Node) && s.observed.cluster.FitsNow(pod, m.Node, ahead)
}

func (s *setRelease) replan(pod *trackedPod, m *match) {
	a := s.job.admission
	pod.replans++
	m.givenUp = true
	if i := slices.Index(a.failedOn, m.Node); i >= 0 {
		a.failedOn = slices.Delete(a.failedOn, i, i+1)
	}
	s.job.giveUp(m.StoredAssignment)
	s.job.displace("its room on " + m.Node)
}

func (s *setRelease) stamp(pod *trackedPod, actual *placement.Pod, m *match) {
	job := s.job
	pod.stamp = &v1alpha1.Stamp{Job: job.uid, PodSet: m.PodSet, Queues: job.admission.path, Node: m.Node, Usage: m.Usage, ReleasedAt: metav1.NewTime(s.now)}
	pod.nodeLabels = s.observed.labelsOfNode(m.Node)
	m.pod = pod
	_, kind := s.claimKind(job, pod)
	name := types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
	s.inFlight[m.Node] = append(s.inFlight[m.Node], releasedPod{placement.Released{Name: name, Pod: actual}, pod.UID, kind})
	s.released = true
}

// hasTurn lets pods with different claims onto a node one kind at a time. A pin
// fixes only the node, so in another order one could take the other's device.
func (r *releaser) hasTurn(job *jobState, pod *trackedPod, node string) bool {
	planned, kind := r.claimKind(job, pod)
	if kind == "" || r.hasWaitedEnough(job, pod) {
		return true
	}
	differs := func(other releasedPod) bool { return other.claimKind != "" && other.claimKind != kind }
	return !slices.ContainsFunc(r.inFlightTo(node), differs) && r.observed.cluster.MayGoFirst(job.uid, planned, node)
}

// hasWaitedEnough gives a pod its chance to bind before the job times out, whatever holds it up.
func (r *releaser) hasWaitedEnough(job *jobState, pod *trackedPod) bool {
	timeout := r.timeoutsFor(job).bind
	deadline := latest(pod.CreationTimestamp.Time, job.admission.progressAt).Add(timeout / 2)
	if !job.hasScheduled() && !job.podSet(pod.podSet).Late {
		// By then the pod would count as one that was never created.
		deadline = earliest(deadline, job.admission.progressAt.Add(timeout))
	}
	return job.clock.hasPassed(deadline)
}

// claimKind returns the pod as it was planned, and a key that is equal for like claims and empty for none.
func (r *releaser) claimKind(job *jobState, pod *trackedPod) (planned *placement.Pod, kind string) {
	planned = r.plannedShape(job, job.podSet(pod.podSet)).pod
	if needs, err := r.observed.cluster.Needs(planned); err == nil {
		kind = needs.Key
	}
	return planned, kind
}

// forgetSettledPods looks at all nodes once in a decision, however many jobs release pods in it.
func (r *releaser) forgetSettledPods() {
	if r.forgotAt.Equal(r.now) {
		return
	}
	r.forgotAt = r.now
	for node := range r.inFlight {
		r.inFlightTo(node)
	}
}

// inFlightTo leaves in flight only the pods that still wait for the node or its devices, and returns them.
func (r *releaser) inFlightTo(node string) []releasedPod {
	pods := slices.DeleteFunc(r.inFlight[node], func(released releasedPod) bool {
		job := r.jobs.byPod[released.uid]
		if job == nil {
			return true
		}
		pod := job.pods[released.uid]
		return pod.stamp == nil || pod.settled || pod.hasEnded() || pod.DeletionTimestamp != nil
	})
	put(r.inFlight, node, pods, len(pods) > 0)
	return pods
}
