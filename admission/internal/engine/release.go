package engine

import (
	"fmt"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

const outgrownMessage = "it asks for more devices than the job was admitted with"

// releaser lets gated pods onto their nodes.
type releaser struct {
	*state
	// inFlight has, by node and pod, the kind of claims of pods that were just released.
	inFlight map[string]map[types.UID]string
	// blocked jobs have a pod that waits for another's devices to be allocated.
	blocked sets.Set[*jobState]
}

func newReleaser(s *state) *releaser {
	return &releaser{state: s, inFlight: map[string]map[types.UID]string{}, blocked: sets.New[*jobState]()}
}

// release gives each gated pod an unused assignment.
func (r *releaser) release(job *jobState, matches []match) {
	gated := map[string][]*trackedPod{}
	for _, pod := range job.podsInOrder() {
		if pod.awaitsRelease() {
			gated[pod.podSet] = append(gated[pod.podSet], pod)
		}
	}
	if len(gated) == 0 {
		return
	}
	r.forgetSettledPods()

	var released bool
	for i := range matches {
		m := &matches[i]
		if m.pod != nil || len(gated[m.PodSet]) == 0 || !r.accepts(job, m.StoredAssignment) {
			continue
		}
		gated[m.PodSet] = r.skipUnready(job, gated[m.PodSet], m.Usage)
		if len(gated[m.PodSet]) == 0 {
			continue
		}
		pod := gated[m.PodSet][0]
		if !r.hasTurn(job, pod, m.Node) {
			r.blocked.Insert(job)
			continue
		}
		gated[m.PodSet] = gated[m.PodSet][1:]
		pod.stamp = &v1alpha1.Stamp{Job: job.uid, PodSet: m.PodSet, Queues: job.admission.path, Node: m.Node, Usage: m.Usage, ReleasedAt: metav1.NewTime(r.now)}
		pod.nodeLabels = r.observed.labelsOfNode(m.Node)
		m.pod = pod
		released = true
		r.noteInFlight(job, pod)
	}
	if released {
		job.admission.progressAt = r.now
		job.findLivePods()
		job.clock.wakeAt(r.now.Add(r.timeoutsFor(job).bind))
		job.ticket.Touch()
	}
}

// skipUnready drops the first pods until one can be released with that usage. A pod that
// asks for more devices stays gated: its template was edited since, or it only claims to
// belong to the job.
func (r *releaser) skipUnready(job *jobState, pods []*trackedPod, planned v1alpha1.Usage) []*trackedPod {
	for i, pod := range pods {
		if !pod.hasClaims() && !r.hasWaitedEnough(job, pod) {
			continue
		}
		// A pod whose claims cannot be resolved is left to the bind timeout.
		needs, err := r.observed.cluster.Needs(r.observed.cluster.WithClaimsOf(placement.NewPod(pod.Pod), pod.Pod))
		if err != nil || !quota.HasMoreAccelerators(needs.Least, planned) {
			return pods[i:]
		}
		if !pod.refused {
			pod.refused = true
			job.ticket.Record(Event{Reason: v1alpha1.ReasonInvalid, Message: fmt.Sprintf("pod %s stays gated: %s", pod.Name, outgrownMessage)})
		}
	}
	return nil
}

// hasTurn lets pods with different claims onto a node one kind at a time. A pin
// fixes only the node, so in another order one could take the other's device.
func (r *releaser) hasTurn(job *jobState, pod *trackedPod, node string) bool {
	planned, kind := r.claimKind(job, pod)
	if kind == "" || r.hasWaitedEnough(job, pod) {
		return true
	}
	for _, other := range r.inFlight[node] {
		if other != kind {
			return false
		}
	}
	return r.observed.cluster.MayGoFirst(job.uid, planned, node)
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

func (r *releaser) noteInFlight(job *jobState, pod *trackedPod) {
	if _, kind := r.claimKind(job, pod); kind != "" {
		node := pod.stamp.Node
		if r.inFlight[node] == nil {
			r.inFlight[node] = map[types.UID]string{}
		}
		r.inFlight[node][pod.UID] = kind
	}
}

// forgetSettledPods leaves in flight only the pods that still wait for their devices.
func (r *releaser) forgetSettledPods() {
	for node, pods := range r.inFlight {
		maps.DeleteFunc(pods, func(uid types.UID, _ string) bool {
			job := r.jobs.byPod[uid]
			return job == nil || job.pods[uid].stamp == nil || job.pods[uid].settled || job.pods[uid].hasEnded()
		})
		if len(pods) == 0 {
			delete(r.inFlight, node)
		}
	}
}
