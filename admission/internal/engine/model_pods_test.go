package engine_test

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpugate/gpugate/admission/internal/pinning"
)

// podActions change a running pod. The recorded histories leave them out.
func (m *model) podActions() map[string]func() {
	onAnyPod := func(action func(*modelPod)) func() {
		return func() {
			m.settle()
			running := slices.DeleteFunc(slices.Clone(m.pods), func(pod *modelPod) bool { return pod.claim == nil || pod.DeletionTimestamp != nil })
			if len(running) > 0 {
				action(pick(m.roll, running...))
			}
		}
	}
	return map[string]func(){"resize a pod": onAnyPod(m.resizePod), "a claim goes before its pod": onAnyPod(m.removeClaimFirst)}
}

func (m *model) resizePod(pod *modelPod) {
	cpu := *resource.NewMilliQuantity(int64(m.roll(1, 999)), resource.DecimalSI)
	pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: cpu}
	m.engine.Set(pod.DeepCopy())
	m.decideAndWrite()
	assignments := assignmentsOf(m.ticket(pod.job.Ref.Name))
	isThere := func(a pinning.StoredAssignment) bool { return a.Node == pod.Spec.NodeName }
	isCharged := func(a pinning.StoredAssignment) bool { return isThere(a) && a.Usage.Resources.Cpu().Equal(cpu) }
	if slices.ContainsFunc(assignments, isThere) && !slices.ContainsFunc(assignments, isCharged) {
		m.t.Fatalf("pod %s has %s of CPU, and its job is charged %+v", pod.Name, &cpu, assignments)
	}
}

// removeClaimFirst ends a pod while the watch on pods lags behind that on claims.
func (m *model) removeClaimFirst(pod *modelPod) {
	m.unset(pod.claim)
	m.decide()
	m.removePod(pod)
}
