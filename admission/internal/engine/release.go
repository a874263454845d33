package engine

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpugate/gpugate/admission/internal/placement"
	"github.com/gpugate/gpugate/admission/internal/quota"
	"github.com/gpugate/gpugate/api/v1alpha1"
)

// release gives each waiting pod an empty seat.
func (e *Engine) release(en *entry, seating []seated) {
	waiting := map[string][]*trackedPod{}
	for _, pod := range en.podsInOrder() {
		if pod.awaitsRelease() {
			waiting[pod.podSet] = append(waiting[pod.podSet], pod)
		}
	}
	var released bool
	for i := range seating {
		seat := &seating[i]
		if seat.pod != nil || len(waiting[seat.PodSet]) == 0 || !e.accepts(en, seat.StoredAssignment) {
			continue
		}
		next := slices.IndexFunc(waiting[seat.PodSet], func(pod *trackedPod) bool {
			return (pod.hasClaims() || e.hasWaitedEnough(en, pod)) && !e.outgrows(en, pod, seat.Usage)
		})
		if next < 0 {
			delete(waiting, seat.PodSet)
			continue
		}
		pod := waiting[seat.PodSet][next]
		if !e.hasTurn(en, pod, seat.Node) {
			e.awaitingTurn.Insert(en)
			continue
		}
		waiting[seat.PodSet] = waiting[seat.PodSet][next+1:]
		pod.stamp = &v1alpha1.Stamp{Job: en.uid, PodSet: seat.PodSet, Queues: en.plan.path, Node: seat.Node, Usage: seat.Usage, ReleasedAt: metav1.NewTime(e.now)}
		seat.pod, released = pod, true
		e.noteInFlight(en, pod)
	}
	if released {
		en.plan.progressAt = e.now
		e.hasPassed(en, e.now.Add(e.timeoutsFor(en).bind))
		e.unwritten.Insert(en)
	}
}

// outgrows keeps a pod gated that asks for more devices than its seat was admitted
// with: its template was edited since, or it only claims to belong to the job.
func (e *Engine) outgrows(en *entry, pod *trackedPod, seat v1alpha1.Usage) bool {
	// A pod whose claims cannot be resolved is left to the bind timeout.
	needs, err := e.cluster.Needs(placement.NewPod(pod.Pod))
	if err != nil || !quota.HasMoreAccelerators(needs.Least, seat) {
		return false
	}
	if !pod.refused {
		pod.refused = true
		e.announce(en, Event{Reason: v1alpha1.ReasonInvalid, Message: fmt.Sprintf("pod %s stays gated: it asks for more devices than the job was admitted with", pod.Name)})
	}
	return true
}

// hasTurn lets pods with different claims onto a node one kind at a time. A pin
// fixes only the node, so in another order one could take the other's device.
func (e *Engine) hasTurn(en *entry, pod *trackedPod, node string) bool {
	planned := e.plannedPod(en, en.podSet(pod.podSet))
	kind := e.claimKind(planned)
	return kind == "" || e.hasWaitedEnough(en, pod) || !e.inFlightBesides(node, kind) && e.cluster.MayGoFirst(en.uid, planned, node)
}

// hasWaitedEnough gives a pod its chance to bind before the job times out, whatever holds it up.
func (e *Engine) hasWaitedEnough(en *entry, pod *trackedPod) bool {
	timeout := e.timeoutsFor(en).bind
	deadline := latest(pod.CreationTimestamp.Time, en.plan.progressAt).Add(timeout / 2)
	if !en.hasScheduled() && !en.podSet(pod.podSet).Late {
		// By then its seat would count as one whose pod was never created.
		deadline = earliest(deadline, en.plan.progressAt.Add(timeout))
	}
	return e.hasPassed(en, deadline)
}

func (e *Engine) claimKind(pod *placement.Pod) string {
	if needs, err := e.cluster.Needs(pod); err == nil {
		return needs.Key
	}
	return ""
}

func (e *Engine) noteInFlight(en *entry, pod *trackedPod) {
	if kind := e.claimKind(e.plannedPod(en, en.podSet(pod.podSet))); kind != "" {
		node := pod.stamp.Node
		if e.inFlight[node] == nil {
			e.inFlight[node] = map[types.UID]string{}
		}
		e.inFlight[node][pod.UID] = kind
	}
}

// inFlightBesides reports whether a pod with another kind of claims was released
// onto the node and has not got its devices yet.
func (e *Engine) inFlightBesides(node, kind string) bool {
	for uid, other := range e.inFlight[node] {
		if en := e.byPod[uid]; en == nil || en.pods[uid].stamp == nil || en.pods[uid].settled || en.pods[uid].hasEnded() {
			delete(e.inFlight[node], uid)
		} else if other != kind {
			return true
		}
	}
	return false
}
