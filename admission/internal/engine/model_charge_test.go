package engine_test

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpugate/gpugate/admission/internal/pinning"
	"github.com/gpugate/gpugate/internal/fixture"
)

// chargeActions make what runs differ from what was planned. The recorded histories leave them out.
func (m *model) chargeActions() map[string]func() {
	onAnyPod := func(action func(*modelPod)) func() {
		return func() {
			m.settle()
			running := slices.DeleteFunc(slices.Clone(m.pods), func(pod *modelPod) bool { return pod.claim == nil || pod.DeletionTimestamp != nil })
			if len(running) > 0 {
				action(pick(m.roll, running...))
			}
		}
	}
	return map[string]func(){
		"resize a pod":                onAnyPod(m.resizePod),
		"a claim goes before its pod": onAnyPod(m.removeClaimFirst),
		"a template is made anew":     onAnyPod(m.recreateTemplate),
		"a Ticket is lost":            onAnyPod(m.loseTicket),
		"claims are not made":         onAnyPod(m.withholdClaimsForAWhile),
	}
}

func templateOf(job *modelJob) string {
	return *job.PodSets[0].Template.Spec.ResourceClaims[0].ResourceClaimTemplateName
}

func (m *model) sizeOfTemplate(job *modelJob) int {
	template := m.objects["*v1.ResourceClaimTemplate/"+templateOf(job)].(*resourcev1.ResourceClaimTemplate)
	return int(template.Spec.Spec.Devices.Requests[0].Exactly.Count)
}

// recreateTemplate changes the size of the claims that are yet to be made from a pod's template.
func (m *model) recreateTemplate(of *modelPod) {
	name, gpus := templateOf(of.job), pick(m.roll, 1, 2, 4, 8)
	for _, pod := range m.pods {
		if templateOf(pod.job) != name || pod.Status.ResourceClaimStatuses == nil {
			continue
		}
		pod.claimed = pod.gpus()
		if pod.claim == nil {
			m.set(fixture.Claim(pod.Name, fixture.GPUClass, pod.claimed))
		}
	}
	template := fixture.ClaimTemplate(name, fixture.GPUClass, gpus)
	m.unset(template)
	if m.roll.oneIn(2) {
		m.decideAndWrite()
	}
	m.set(template)
	for _, job := range m.jobs {
		job.gpus = m.sizeOfTemplate(job)
	}
	if m.roll.oneIn(2) {
		m.removePod(of)
	}
}

// loseTicket deletes the Ticket of a pod's job while gpugate is down.
func (m *model) loseTicket(pod *modelPod) {
	delete(m.tickets, pod.job.Ref.UID)
	m.restart()
	m.decided = maps.Clone(m.tickets)
	m.decide()
}

// withholdClaimsForAWhile keeps a job's next pods from being released.
func (m *model) withholdClaimsForAWhile(pod *modelPod) {
	pod.job.noClaims = true
	m.checkQuotaIsGivenBack(pod.job.Ref.Name)
	pod.job.noClaims = false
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
