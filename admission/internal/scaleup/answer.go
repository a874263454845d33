package scaleup

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	provisioningv1 "k8s.io/autoscaler/cluster-autoscaler/apis/provisioningrequest/autoscaling.x-k8s.io/v1"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

// Answer is what the autoscaler has said about a signal.
type Answer struct {
	Message string
	// At is when it said so, if that is known.
	At time.Time
	// RefusedSince is set while it finds no node group to grow and is likely to go on so.
	RefusedSince time.Time
	// Declines is true when it adds no node, for whatever cause, and Final when it has given up.
	Declines, Final bool
	// Pod is the placeholder that an event was about. With onlyForPod, it says nothing of the others.
	Pod        string
	onlyForPod bool
}

// After returns what stands once this answer has followed an earlier one. A
// restart reads events in no order, and a refusal is repeated for as long as it lasts.
func (a Answer) After(earlier Answer) Answer {
	if !a.At.IsZero() && a.At.Before(earlier.At) || a.onlyForPod && earlier.Declines && a.Pod != earlier.Pod {
		return earlier
	}
	if !a.RefusedSince.IsZero() && !earlier.RefusedSince.IsZero() {
		a.RefusedSince = earlier.RefusedSince
	}
	return a
}

// AnswerOfRequest reads a ProvisioningRequest's conditions.
func AnswerOfRequest(request *provisioningv1.ProvisioningRequest) (Answer, bool) {
	conditions := request.Status.Conditions
	if c := meta.FindStatusCondition(conditions, provisioningv1.Failed); c != nil && c.Status == metav1.ConditionTrue {
		return Answer{Message: c.Reason + ": " + c.Message, Declines: true, Final: true}, true
	}
	c := meta.FindStatusCondition(conditions, provisioningv1.Provisioned)
	if c == nil {
		return Answer{}, false
	}
	answer := Answer{Message: c.Reason + ": " + c.Message}
	if c.Status == metav1.ConditionFalse && c.Reason == "CapacityIsNotFound" {
		answer.Declines = true
		answer.RefusedSince = c.LastTransitionTime.Time
	}
	return answer, true
}

// AnswerOfEvent reads an event on a placeholder.
func AnswerOfEvent(event *corev1.Event) (Answer, bool) {
	answer := Answer{Message: event.Message, At: event.LastTimestamp.Time, Pod: event.InvolvedObject.Name}
	switch event.Reason {
	case "NotTriggerScaleUp":
		answer.Declines = true
		// The group that failed may be an unrelated one, but no group at all took the pod. One that
		// has delivered nothing is at first called not ready, and the next event is five minutes off.
		if strings.Contains(event.Message, "in backoff") || strings.Contains(event.Message, "not ready for scale-up") {
			answer.RefusedSince = answer.At
		}
	case "FailedScheduling":
		// kube-scheduler never sees a gated pod, so this is Karpenter's.
		answer.Declines = true
		answer.RefusedSince = answer.At
	case "Nominated":
		answer.onlyForPod = true
	case "TriggeredScaleUp", "FailedScaleUp":
	default:
		return Answer{}, false
	}
	return answer, true
}

// Quote returns the message. Of Karpenter's, which has a clause for each NodePool, it
// returns the one about the pool, or the likeliest if the pool is nil.
func (a Answer) Quote(pool *Pool) string {
	clauses, isKarpenters := strings.CutPrefix(a.Message, "Failed to schedule pod, ")
	if !isKarpenters {
		return a.Message
	}
	if pool == nil {
		pool = &Pool{Spec: &v1alpha1.GPUPoolSpec{}}
	}
	return slices.MinFunc(strings.Split(clauses, "; "), func(a, b string) int { return cmp.Compare(pool.distanceOf(a), pool.distanceOf(b)) })
}

// distanceOf is lower for a clause that is likelier to be about the pool. Few name their
// NodePool, but the others' mostly turn a placeholder down for its selector or a taint.
func (p *Pool) distanceOf(clause string) int {
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(clause, part) })
	}
	for _, nodePool := range p.nodePools {
		if has("NodePool=" + nodePool.Name + ")") {
			return 0
		}
	}
	for key := range p.Spec.NodeSelector {
		if has("key "+key+",", "label "+strconv.Quote(key)) {
			return 3
		}
	}
	switch {
	case has("did not tolerate") || has("NodePool=") && len(p.nodePools) > 0:
		return 3
	case has("incompatible requirements", " not in ", "known values"):
		return 2
	default:
		return 1
	}
}

// IsAbout reports whether the answer still concerns the signal, which has changed.
func (a Answer) IsAbout(signal *Signal) bool {
	return a.Pod == "" || slices.ContainsFunc(signal.Objects().Pods, func(pod *corev1.Pod) bool { return pod.Name == a.Pod })
}
