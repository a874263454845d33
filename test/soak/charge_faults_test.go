package soak

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/internal/fixture"
)

// These faults make what runs differ from what was planned.

const (
	// staticNode belongs to no cloud. When its Node is deleted its pods run on, and the churn registers it again.
	staticNode = "static"
	// changingTemplate is a claim template of one GPU or more.
	changingTemplate = "changing"
)

// The simulated kubelet fails the pods of a deleted Node at once, where the real pod garbage
// collector takes a minute. The first policy keeps it from that on the static node. The second
// refuses the pods of the Job that the namespace names, and passes their dry runs.
const faultPolicies = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: pods-outlive-their-node}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}]
  validations:
  - expression: >-
      object.spec.?nodeName.orValue("") != "` + staticNode + `" ||
      !object.status.?conditions.orValue([]).exists(c, c.?reason.orValue("") == "DeletionByPodGC")
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: pods-outlive-their-node}
spec: {policyName: pods-outlive-their-node, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: refuse-pods}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]
  validations:
  - expression: >-
      request.dryRun ||
      object.metadata.?labels[?"job-name"].orValue("") != namespaceObject.metadata.?annotations[?"soak/refuse"].orValue("-")
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: refuse-pods}
spec: {policyName: refuse-pods, validationActions: [Deny]}
`

func (s *soak) deleteStaticNode() {
	s.must(client.IgnoreNotFound(s.Client.Delete(s.t.Context(), fixture.Node{Name: staticNode}.Node())))
}

func (s *soak) recreateTemplate() {
	gpus := 1 << s.random.IntN(3)
	s.journal.note("      with %d GPUs", gpus)
	template := fixture.ClaimTemplate(changingTemplate, fixture.GPUClass, gpus)
	s.Delete(template)
	s.Create(template)
}

// refuseLaterPods takes a pod from a running job, which gets no other until this fault picks another job.
func (s *soak) refuseLaterPods() {
	pod := s.pickEndlessPod()
	if pod == nil {
		return
	}
	namespace := fixture.Namespace(pod.Namespace)
	s.Update(namespace, func() { metav1.SetMetaDataAnnotation(&namespace.ObjectMeta, "soak/refuse", pod.Labels["job-name"]) })
	s.must(client.IgnoreNotFound(s.Client.Delete(s.t.Context(), pod)))
}

func (s *soak) resizePod() {
	pod := s.pickEndlessPod()
	if pod == nil {
		return
	}
	// A kubelet shows that it can resize by reporting resources, which the simulated one does not.
	canResize := client.RawPatch(types.JSONPatchType, []byte(`[{"op":"add","path":"/status/containerStatuses/0/resources","value":{}}]`))
	s.must(client.IgnoreNotFound(s.Client.Status().Patch(s.t.Context(), pod, canResize)))
	patch := fmt.Appendf(nil, `{"spec":{"containers":[{"name":"main","resources":{"requests":{"cpu":"%dm"}}}]}}`, milliCPUOf(pod)+100)
	err := s.Client.SubResource("resize").Patch(s.t.Context(), pod, client.RawPatch(types.StrategicMergePatchType, patch))
	// The API server resizes no pod whose Node another fault has just deleted.
	if err == nil || !strings.Contains(err.Error(), fmt.Sprintf("node %q not found", pod.Spec.NodeName)) {
		s.must(client.IgnoreNotFound(err))
	}
}

// pickEndlessPod returns a running pod that will still be there at rest, or nil.
func (s *soak) pickEndlessPod() *corev1.Pod {
	pick := s.random.Float64()
	var list corev1.PodList
	s.List(&list, client.HasLabels{endlessLabel}, client.MatchingFields{"status.phase": string(corev1.PodRunning)})
	pods := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	if len(pods) == 0 {
		s.journal.note("      no such pod runs")
		return nil
	}
	pod := &pods[int(pick*float64(len(pods)))]
	s.journal.note("      picked %s", pod.Name)
	return pod
}
