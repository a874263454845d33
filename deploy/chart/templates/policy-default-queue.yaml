{{- if and .Values.admission.enabled (include "gpugate.canMutate" .) }}
---
# Puts what names no queue in its namespace's default. It also holds it, since the policies that
# select by the queue label were chosen before it had one.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
{{ include "gpugate.metadata" (list "gpugate-default-queue" "admission") }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    {{- include "gpugate.jobRules" (list . "CREATE") | trim | nindent 4 }}
  matchConditions:
  - name: not-a-child
    expression: >-
      !({{ include "gpugate.cel.isController" . }}) && !{{ include "gpugate.cel.isChild" (list . "dyn(object)") }}
  # Another controller's pods may be part of a gang, and a gated one is part of a queued job.
  - name: a-job-or-a-plain-gpu-pod
    expression: >-
      request.resource.resource != "pods" || (
      dyn(object).spec.?nodeName.orValue("") == "" && !{{ include "gpugate.cel.gated" "dyn(object)" }} &&
      dyn(object).metadata.?ownerReferences.orValue([]).all(owner, !owner.?controller.orValue(false) || owner.kind in ["ReplicaSet", "StatefulSet"]) &&
      ({{ include "gpugate.cel.wantsGPUs" (list . "dyn(object)") }}))
  reinvocationPolicy: Never
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        (has(dyn(object).metadata.labels) ? [] : [JSONPatch{op: "add", path: "/metadata/labels", value: {}}]) +
        [JSONPatch{op: "add", path: "/metadata/labels/gpugate.dev~1queue", value: namespaceObject.metadata.labels["gpugate.dev/default-queue"]}]
  - patchType: JSONPatch
    jsonPatch:
      expression: |-
        request.resource.resource == "pods" ? {{ include "gpugate.cel.gatePatch" "dyn(object)" }} :
        {{- include "gpugate.cel.suspendPatch" . | trim | nindent 8 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
{{ include "gpugate.metadata" (list "gpugate-default-queue" "admission") }}
spec:
  policyName: gpugate-default-queue
  matchResources:
    namespaceSelector:
      matchExpressions:
      - {key: gpugate.dev/default-queue, operator: Exists}
      - {key: gpugate.dev/default-queue, operator: NotIn, values: [""]}
    objectSelector:
      matchExpressions:
      - {key: kueue.x-k8s.io/queue-name, operator: DoesNotExist}
      # A LeaderWorkerSet's group would wait for ever for a leader that has no GPU, and so gets no label.
      - {key: leaderworkerset.sigs.k8s.io/name, operator: DoesNotExist}
      {{- range include "gpugate.queueLabels" . | fromYamlArray }}
      - {key: {{ . }}, operator: DoesNotExist}
      {{- end }}
{{- end }}
