{{- if .Values.admission.enabled }}
---
# A labelled pod that no job controls is a job of its own, and the gate is what holds it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "gpugate.metadata" (list "gpugate-hold-pods" "admission") }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
  matchConditions:
  - name: plain-pod
    expression: >-
      !({{ include "gpugate.cel.isController" . }}) && !{{ include "gpugate.cel.isChild" (list . "object") }}
  - name: joins-a-queue
    expression: >-
      oldObject == null || size({{ include "gpugate.cel.queue" (list . "oldObject") }}) == 0
  validations:
  - expression: >-
      {{ include "gpugate.cel.gated" "object" }}
    message: a pod must wait for its queue, so create it with the scheduling gate gpugate.dev/admission and no nodeName
  - expression: >-
      !("kueue.x-k8s.io/queue-name" in object.metadata.labels)
    message: a pod cannot be in both a gpugate queue and a Kueue queue (kueue.x-k8s.io/queue-name); remove one of the labels
{{- include "gpugate.queueBindings" (list . "Validating" "gpugate-hold-pods") }}
---
# These kinds pass only their template's labels on, so a label of their own queues nothing.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "gpugate.metadata" (list "gpugate-misplaced-label" "admission") }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, replicasets, statefulsets], operations: [CREATE, UPDATE]}
    - {apiGroups: [batch], apiVersions: [v1], resources: [cronjobs], operations: [CREATE, UPDATE]}
  matchConditions:
  # What a controller makes may be part of a queued job.
  - name: not-controlled
    expression: >-
      !dyn(object).metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
  variables:
  {{- range $age, $object := dict "new" "dyn(object)" "old" "dyn(oldObject)" }}
  # A Job with no labels takes those of its pod template.
  - name: {{ $age }}Misplaced
    expression: >-
      {{ $object }} != null && size({{ include "gpugate.cel.queue" (list $ $object) }}) > 0 &&
      [{{ $object }}.spec.?template, {{ $object }}.spec.?jobTemplate, {{ $object }}.spec.?jobTemplate.?spec.?template].all(template,
      !template.hasValue() || !has(template.value().metadata) || size({{ include "gpugate.cel.queue" (list $ "template.value()") }}) == 0)
  {{- end }}
  validations:
  # One that was stored so can still be changed.
  - expression: >-
      !variables.newMisplaced || variables.oldMisplaced
    messageExpression: >-
      "a queue label on a " + request.kind.kind + " itself queues nothing: put it in " +
      (request.resource.resource == "cronjobs" ? "spec.jobTemplate.metadata.labels" : "spec.template.metadata.labels")
{{- include "gpugate.queueBindings" (list . "Validating" "gpugate-misplaced-label") }}
---
# A LeaderWorkerSet's group is admitted as one, so all of its pods must exist and be queued.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "gpugate.metadata" (list "gpugate-leaderworkersets" "admission") }}
spec:
  # No selector can see a template's labels, so an error in this one refuses nothing.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
    - {apiGroups: [leaderworkerset.x-k8s.io], apiVersions: [v1], resources: [leaderworkersets], operations: [CREATE, UPDATE]}
  variables:
  {{- range $age, $object := dict "new" "dyn(object)" "old" "dyn(oldObject)" }}
  # For each template, the queue that it names as a list of one or none.
  - name: {{ $age }}Queues
    expression: >-
      [{{ $object }}.spec.leaderWorkerTemplate.?leaderTemplate, {{ $object }}.spec.leaderWorkerTemplate.?workerTemplate].filter(template, template.hasValue()).map(template,
      has(template.value().metadata) ? {{ include "gpugate.cel.queue" (list $ "template.value()") }} : [])
  - name: {{ $age }}Fault
    expression: >-
      {{ $object }} == null ? "" :
      variables.{{ $age }}Queues.all(queue, size(queue) == 0) ? (size({{ include "gpugate.cel.queue" (list $ $object) }}) == 0 ? "" :
      "a queue label on a LeaderWorkerSet itself queues nothing: put it in the metadata.labels of its workerTemplate, and of its leaderTemplate if it has one") :
      variables.{{ $age }}Queues.exists(queue, queue != variables.{{ $age }}Queues[0]) ? "leaderTemplate and workerTemplate must have the same queue label" :
      {{ $object }}.spec.?startupPolicy.orValue("") == "LeaderReady" ?
      "startupPolicy LeaderReady makes workers only once their leader runs, and a group is admitted as one; use LeaderCreated" :
      "leaderworkerset.sigs.k8s.io/exclusive-topology" in {{ $object }}.metadata.?annotations.orValue({}) ?
      "exclusive-topology makes workers only once their leader has a node; use the annotation gpugate.dev/require-same in the templates" : ""
  {{- end }}
  validations:
  # One that was stored so can still be changed.
  - expression: variables.newFault == "" || variables.newFault == variables.oldFault
    messageExpression: variables.newFault
---
{{ include "gpugate.policyBinding" (list "gpugate-leaderworkersets" "admission") }}
---
# The gate keeps a pod off the nodes until it is pinned. From then on its stamp is what it is charged by.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "gpugate.metadata" (list "gpugate-guard-pods" "admission") }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
  matchConditions:
  # A job's pods have no label until they are released, so no selector can find them.
  - name: gated-or-stamped-and-not-by-gpugate
    expression: >-
      !({{ include "gpugate.cel.isController" . }}) &&
      ("gpugate.dev/stamp" in object.metadata.?annotations.orValue({}) || (oldObject != null &&
      ("gpugate.dev/stamp" in oldObject.metadata.?annotations.orValue({}) || {{ include "gpugate.cel.gated" "oldObject" }})))
  variables:
  - name: trusted
    expression: >-
      {{ include "gpugate.cel.trusted" . }}
  - name: stamped
    expression: oldObject != null && "gpugate.dev/stamp" in oldObject.metadata.?annotations.orValue({})
  validations:
  - expression: >-
      oldObject == null || !{{ include "gpugate.cel.gated" "oldObject" }} ||
      {{ include "gpugate.cel.gated" "object" }} || variables.trusted
    reason: Forbidden
    message: only gpugate removes the scheduling gate gpugate.dev/admission
  - expression: >-
      (oldObject != null && ["gpugate.dev/stamp", "gpugate.dev/admission", "gpugate.dev/owner"].all(key,
      object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key])) || variables.trusted
    reason: Forbidden
    message: only gpugate sets the annotations gpugate.dev/stamp, gpugate.dev/admission and gpugate.dev/owner
  - expression: >-
      !variables.stamped || ["gpugate.dev/queue", "gpugate.dev/pod-group"].all(key,
      object.metadata.?labels[?key] == oldObject.metadata.?labels[?key]) || variables.trusted
    reason: Forbidden
    message: a pod cannot change or leave its queue or its group once it is admitted
---
{{ include "gpugate.policyBinding" (list "gpugate-guard-pods" "admission") }}

{{- if include "gpugate.canMutate" . }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
{{ include "gpugate.metadata" (list "gpugate-gate-pods" "admission") }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
  - name: plain-pod
    expression: >-
      !({{ include "gpugate.cel.isController" . }}) && !{{ include "gpugate.cel.isChild" (list . "object") }}
  # A pod that names its node cannot be gated, and gpugate-hold-pods says so.
  - name: unbound-and-ungated
    expression: >-
      object.spec.?nodeName.orValue("") == "" && !{{ include "gpugate.cel.gated" "object" }}
  reinvocationPolicy: IfNeeded
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        {{ include "gpugate.cel.gatePatch" "object" }}
{{- include "gpugate.queueBindings" (list . "Mutating" "gpugate-gate-pods") }}
{{- end }}
{{- end }}
