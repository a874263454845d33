{{- if .Values.admission.enabled }}
{{- $kinds := include "gpugate.kinds" . | fromYamlArray }}
---
# Keeps a queued job from starting, and from leaving its queue's books, by anyone's act but gpugate's.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "gpugate.metadata" (list "gpugate-hold-jobs" "admission") }}
spec:
  matchConstraints:
    resourceRules:
    {{- include "gpugate.jobRules" (list . "CREATE, UPDATE") | trim | nindent 4 }}
  # The policy gpugate-controller bounds what the controller may do.
  matchConditions:
  - name: not-by-gpugate
    expression: >-
      !({{ include "gpugate.cel.isController" . }})
  variables:
  - name: trusted
    expression: >-
      {{ include "gpugate.cel.trusted" . }}
  - name: suspendField
    expression: |-
      {{- range $kinds }}
      {{ include "gpugate.cel.isKind" . }} ? {{ toJson .suspend }} :
      {{- end }}
      ""
  {{- range $age, $object := dict "new" "dyn(object)" "old" "dyn(oldObject)" }}
  - name: {{ $age }}Queue
    expression: >-
      {{ $object }} == null ? [] : {{ include "gpugate.cel.queue" (list $ $object) }}
  - name: {{ $age }}Queued
    expression: >-
      size(variables.{{ $age }}Queue) > 0 && !{{ include "gpugate.cel.isChild" (list $ $object) }}
  - name: {{ $age }}Suspended
    expression: |-
      {{- range $kinds }}
      {{ include "gpugate.cel.isKind" . }} ? {{ $object }}{{ include "gpugate.cel.path" .suspend }}.orValue(false) == true :
      {{- end }}
      false
  # For each pod template, whether it has the gate.
  - name: {{ $age }}Gates
    expression: |-
      {{- include "gpugate.cel.gates" (list $ $object) | nindent 6 }}
  {{- end }}
  - name: joins
    expression: variables.newQueued && size(variables.oldQueue) == 0
  validations:
  - expression: >-
      !variables.joins || variables.newSuspended ||
      (request.operation == "CREATE" && true in variables.newGates && !(false in variables.newGates))
    messageExpression: >-
      "a job must wait for its queue: set " + variables.suspendField + " to true" +
      (request.operation == "CREATE" ? ", or put the scheduling gate gpugate.dev/admission in each pod template" : "")
  - expression: >-
      !variables.newQueued || !("kueue.x-k8s.io/queue-name" in object.metadata.labels) ||
      (variables.oldQueued && "kueue.x-k8s.io/queue-name" in oldObject.metadata.labels)
    message: a job cannot be in both a gpugate queue and a Kueue queue (kueue.x-k8s.io/queue-name); remove one of the labels
  - expression: >-
      !variables.oldQueued || !variables.oldSuspended || variables.newSuspended || variables.trusted
    reason: Forbidden
    message: only gpugate resumes a queued job; its Ticket says why it waits
  - expression: >-
      !variables.oldQueued || variables.oldSuspended ||
      (variables.newQueued && variables.newQueue == variables.oldQueue) || variables.trusted
    reason: Forbidden
    message: a job cannot change or leave its queue while it is admitted; stop it first with the annotation gpugate.dev/hold
  # An apply may replace a whole list of templates. gpugate gates a suspended job again when it resumes it.
  - expression: >-
      !variables.oldQueued || !variables.newQueued || !(true in variables.oldGates) ||
      (variables.newSuspended && request.resource.group != "batch") ||
      size(variables.newGates.filter(gated, !gated)) <= size(variables.oldGates.filter(gated, !gated)) || variables.trusted
    reason: Forbidden
    message: each pod template of a queued job must keep the scheduling gate gpugate.dev/admission
  - expression: >-
      !variables.oldQueued || !variables.newQueued ||
      object.metadata.?annotations[?"gpugate.dev/admission"] == oldObject.metadata.?annotations[?"gpugate.dev/admission"] ||
      variables.trusted
    reason: Forbidden
    message: only gpugate changes the annotation gpugate.dev/admission
  - expression: >-
      !variables.oldQueued || size(variables.newQueue) > 0 || !(true in variables.newGates) || variables.trusted
    message: a job that leaves its queue must lose the scheduling gate gpugate.dev/admission too, or its pods would wait for ever
{{- include "gpugate.queueBindings" (list . "Validating" "gpugate-hold-jobs") }}
---
# Nothing lifts the gate of a job that is in no queue, such as a clone of an admitted one.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "gpugate.metadata" (list "gpugate-stray-gate" "admission") }}
spec:
  # This one sees jobs that have nothing to do with gpugate, so an error in it refuses none.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
    {{- include "gpugate.jobRules" (list . "CREATE") | trim | nindent 4 }}
  matchConditions:
  # What a controller makes may be part of a queued job.
  - name: not-controlled
    expression: >-
      !dyn(object).metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
  variables:
  - name: gates
    expression: |-
      {{- include "gpugate.cel.gates" (list . "dyn(object)") | nindent 6 }}
  validations:
  - expression: >-
      !(true in variables.gates)
    message: this job has the scheduling gate gpugate.dev/admission but is in no queue, so its pods would wait for ever; add the label gpugate.dev/queue, or remove the gate
---
{{ include "gpugate.policyBinding" (list "gpugate-stray-gate" "admission") }}
  matchResources:
    objectSelector:
      matchExpressions:
      {{- range include "gpugate.queueLabels" . | fromYamlArray }}
      - {key: {{ . }}, operator: DoesNotExist}
      {{- end }}

{{- if include "gpugate.canMutate" . }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
{{ include "gpugate.metadata" (list "gpugate-suspend-jobs" "admission") }}
spec:
  matchConstraints:
    resourceRules:
    {{- include "gpugate.jobRules" (list . "CREATE") | trim | nindent 4 }}
  matchConditions:
  - name: not-a-child
    expression: >-
      !{{ include "gpugate.cel.isChild" (list . "dyn(object)") }}
  reinvocationPolicy: IfNeeded
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: |-
        {{- include "gpugate.cel.suspendPatch" . | trim | nindent 8 }}
{{- include "gpugate.queueBindings" (list . "Mutating" "gpugate-suspend-jobs") }}
{{- end }}
{{- end }}
