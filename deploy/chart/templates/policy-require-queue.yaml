{{- $require := .Values.admission.requireQueue }}
{{- if and .Values.admission.enabled $require.enabled }}
---
# The rule that counts is the one on pods: every pod of a queued job is born with the gate, and
# only gpugate removes it. The common workloads are checked as well, so that their author sees the error.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "gpugate.metadata" (list "gpugate-require-queue" "admission") }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    - {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE]}
    - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets], operations: [CREATE]}
  matchConditions:
  - name: not-by-gpugate
    expression: >-
      !({{ include "gpugate.cel.isController" . }})
  variables:
  - name: workload
    expression: >-
      request.resource.resource == "cronjobs" ? dyn(object).spec.jobTemplate : dyn(object)
  - name: pod
    expression: >-
      request.resource.resource == "pods" ? dyn(object) : variables.workload.spec.template
  - name: wantsGPUs
    expression: >-
      {{ include "gpugate.cel.wantsGPUs" (list . "variables.pod") }}
  # The pods of a Deployment or a StatefulSet are queued one by one.
  - name: labels
    expression: >-
      (request.resource.group == "apps" ? variables.pod : variables.workload).?metadata.?labels.orValue({})
  - name: queued
    expression: >-
      (request.resource.resource != "pods" || {{ include "gpugate.cel.gated" "variables.pod" }}) && (
      {{ include "gpugate.queueLabels" . }}.exists(label, label in variables.labels) ||
      {{- if include "gpugate.canMutate" . }}
      (request.resource.resource in ["cronjobs", "deployments", "statefulsets"] && !("kueue.x-k8s.io/queue-name" in variables.labels) &&
      namespaceObject.metadata.?labels[?"gpugate.dev/default-queue"].orValue("") != "") ||
      {{- end }}
      "gpugate.dev/owner" in object.metadata.?annotations.orValue({}) ||
      {{ include "gpugate.cel.isChild" (list . "object") }})
  validations:
  - expression: >-
      !variables.wantsGPUs || variables.queued
    reason: Forbidden
    messageExpression: >-
      "GPU workloads in the namespace " + request.namespace + " must name a queue: put the label gpugate.dev/queue " + (
      request.resource.group == "apps" ? "in spec.template.metadata" :
      request.resource.resource == "cronjobs" ? "in spec.jobTemplate.metadata" : "on the job")
---
{{ include "gpugate.policyBinding" (list "gpugate-require-queue" "admission") }}
  matchResources:
    namespaceSelector:
      matchExpressions: {{ toJson $require.namespaces }}
{{- end }}
