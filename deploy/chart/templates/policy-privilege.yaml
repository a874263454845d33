{{/* Least privilege, where RBAC is too coarse to say it. */}}
{{- if .Values.admission.enabled }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "gpugate.metadata" (list "gpugate-controller" "admission") }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE, DELETE]}
    {{- include "gpugate.jobRules" (list . "UPDATE") | trim | nindent 4 }}
  matchConditions:
  - name: by-the-controller
    expression: >-
      {{ include "gpugate.cel.isController" . }}
  variables:
  - name: pod
    expression: request.resource.group == ""
  - name: placeholder
    expression: >-
      variables.pod && request.namespace == {{ toJson .Values.namespaces.controller }} &&
      (oldObject == null ? object : oldObject).metadata.?labels[?"gpugate.dev/placeholder"].orValue("") == "true"
  - name: queued
    expression: >-
      size({{ include "gpugate.cel.queue" (list . "oldObject") }}) > 0 ||
      "gpugate.dev/admission" in oldObject.metadata.?annotations.orValue({}) ||
      {{- if .Values.admission.kueue.enabled }}
      {{ include "gpugate.cel.kueueGated" "oldObject" }} ||
      {{- end }}
      (variables.pod && {{ include "gpugate.cel.gated" "dyn(oldObject)" }})
  validations:
  - expression: request.operation != "CREATE" || request.dryRun || variables.placeholder
    reason: Forbidden
    message: gpugate creates pods only as a dry run, or as placeholders in its own namespace
  - expression: >-
      object == null || !variables.placeholder ||
      (size(dyn(object).spec.?schedulingGates.orValue([])) > 0 && object.metadata.?labels[?"gpugate.dev/placeholder"].orValue("") == "true")
    reason: Forbidden
    message: a placeholder must never run, so it keeps its label and a scheduling gate
  - expression: request.operation == "CREATE" || variables.placeholder || variables.queued
    reason: Forbidden
    message: gpugate changes only queued jobs, their pods and its placeholders
  - expression: >-
      request.operation != "UPDATE" || !variables.pod || ["containers", "initContainers"].all(field,
      dyn(object).spec[?field].orValue([]).map(container, container.image) ==
      dyn(oldObject).spec[?field].orValue([]).map(container, container.image))
    reason: Forbidden
    message: gpugate does not change what a pod runs
---
{{ include "gpugate.policyBinding" (list "gpugate-controller" "admission") }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "gpugate.metadata" (list "gpugate-nominations" "admission") }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}
  matchConditions:
  - name: by-the-controller-and-no-placeholder
    expression: >-
      {{ include "gpugate.cel.isController" . }} && !(request.namespace == {{ toJson .Values.namespaces.controller }} &&
      oldObject.metadata.?labels[?"gpugate.dev/placeholder"].orValue("") == "true")
  variables:
  {{- range $age, $object := dict "new" "dyn(object)" "old" "dyn(oldObject)" }}
  - name: {{ $age }}Rest
    expression: >-
      [dyn({{ $object }}.metadata.transformMap(field, value, field != "managedFields", value)),
      dyn({{ $object }}.status.transformMap(field, value, field != "nominatedNodeName", value))]
  {{- end }}
  validations:
  # A retry may find the pod released already.
  - expression: >-
      variables.newRest == variables.oldRest &&
      ({{ include "gpugate.cel.gated" "oldObject" }} || "gpugate.dev/stamp" in oldObject.metadata.?annotations.orValue({}))
    reason: Forbidden
    message: of a pod's status, gpugate sets only the nominatedNodeName of a queued pod
---
{{ include "gpugate.policyBinding" (list "gpugate-nominations" "admission") }}
---
# Tickets are the ledger of quota. This holds for users with a wildcard Role too.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "gpugate.metadata" (list "gpugate-tickets" "admission") }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [gpugate.dev], apiVersions: ["*"], resources: [tickets], operations: [CREATE, UPDATE, DELETE]}
  validations:
  # The garbage collector and the namespace controller must never be held up.
  - expression: >-
      {{ include "gpugate.cel.trusted" . }} ||
      "system:serviceaccounts:kube-system" in request.userInfo.groups ||
      request.userInfo.username == "system:kube-controller-manager" ||
      (request.operation == "DELETE" && has(namespaceObject.metadata.deletionTimestamp))
    reason: Forbidden
    message: only gpugate writes Tickets; change or delete the job instead
---
{{ include "gpugate.policyBinding" (list "gpugate-tickets" "admission") }}
{{- end }}

{{- if .Values.readiness.enabled }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "gpugate.metadata" (list "gpugate-fences" "readiness") }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [resource.k8s.io], apiVersions: ["*"], resources: [devicetaintrules], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
  - name: by-the-controller
    expression: >-
      {{ include "gpugate.cel.isController" . }}
  validations:
  - expression: >-
      [object, oldObject].all(rule, rule == null || rule.metadata.?labels[?"gpugate.dev/fence"].orValue("") == "true")
    reason: Forbidden
    message: gpugate changes only its own DeviceTaintRules
  - expression: >-
      object == null || (object.spec.taint.effect == "NoSchedule" &&
      object.spec.?deviceSelector.?pool.hasValue() && object.spec.?deviceSelector.?device.hasValue())
    reason: Forbidden
    message: gpugate fences one device at a time, and never evicts
---
{{ include "gpugate.policyBinding" (list "gpugate-fences" "readiness") }}
{{- end }}

{{- if .Values.probe.enabled }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "gpugate.metadata" (list "gpugate-probe" "probe") }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [nodes/status], operations: [UPDATE]}
  matchConditions:
  - name: by-a-probe
    expression: request.userInfo.username == "system:serviceaccount:{{ .Values.namespaces.probe }}:gpugate-probe"
  variables:
  {{- range $age, $object := dict "new" "dyn(object)" "old" "dyn(oldObject)" }}
  # All that the status subresource can change, but for the probe's condition and report.
  - name: {{ $age }}Rest
    expression: >-
      [dyn({{ $object }}.metadata.transformMap(field, value, !(field in ["managedFields", "annotations"]), value)),
      dyn({{ $object }}.metadata.?annotations.orValue({}).transformMap(key, value, key != "gpugate.dev/gpu-report", value)),
      dyn({{ $object }}.status.transformMap(field, value, field != "conditions", value)),
      dyn({{ $object }}.status.?conditions.orValue([]).filter(condition, condition.type != "nvidia.com/GPUReady"))]
  {{- end }}
  validations:
  # The token that a kubelet gives a pod names the pod's node.
  - expression: object.metadata.name in request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
    reason: Forbidden
    message: a probe may change only the node that it runs on
  - expression: variables.newRest == variables.oldRest
    reason: Forbidden
    message: a probe may change only the condition nvidia.com/GPUReady and the annotation gpugate.dev/gpu-report
---
{{ include "gpugate.policyBinding" (list "gpugate-probe" "probe") }}
{{- end }}
