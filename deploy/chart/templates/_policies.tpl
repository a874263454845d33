{{/* Pieces of the admission policies. Those named cel.* yield a CEL expression on one line. */}}

{{- define "gpugate.cel.isController" -}}
request.userInfo.username == "system:serviceaccount:{{ .Values.namespaces.controller }}:gpugate"
{{- end }}

{{/* Cluster admins have every verb, so they have this one. Others can be given it. */}}
{{- define "gpugate.cel.trusted" -}}
{{ include "gpugate.cel.isController" . }} || authorizer.group("gpugate.dev").resource("queues").check("bypass").allowed()
{{- end }}

{{/* Takes a dotted path, and yields optional steps to put after a value. */}}
{{- define "gpugate.cel.path" -}}
{{- range splitList "." . }}[?{{ toJson . }}]{{ end }}
{{- end }}

{{/* Takes a pod or a pod template. */}}
{{- define "gpugate.cel.gated" -}}
{{ . }}.?spec.?schedulingGates.orValue([]).exists(gate, gate.name == "gpugate.dev/admission")
{{- end }}

{{/* For each pod template of a job, whether it has the gate, on several lines. Takes a list: the root, and the job. */}}
{{- define "gpugate.cel.gates" -}}
{{- $object := index . 1 -}}
(
{{- range include "gpugate.kinds" (index . 0) | fromYamlArray }}
{{ include "gpugate.cel.isKind" . }} ?
  {{- range .podSets }}
  {{- if .each }}
  {{ $object }}{{ include "gpugate.cel.path" .each }}.orValue([]).transformList(key, item, dyn(item){{ include "gpugate.cel.path" .template }}.orValue(null)) +
  {{- else }}
  [{{ $object }}{{ include "gpugate.cel.path" .template }}.orValue(null)] +
  {{- end }}
  {{- end }}
  [dyn(null)] :
{{- end }}
[dyn(null)]).filter(template, template != null).map(template, {{ include "gpugate.cel.gated" "template" }})
{{- end }}

{{/* The JSON patch that suspends a job, on several lines. A patch makes no parents, so each missing one is added first. */}}
{{- define "gpugate.cel.suspendPatch" -}}
{{- range include "gpugate.kinds" . | fromYamlArray }}
{{ include "gpugate.cel.isKind" . }} ?
  {{- $fields := splitList "." .suspend }}
  {{- $pointer := "" }}
  {{- range $i, $field := $fields }}
  {{- $pointer = printf "%s/%s" $pointer ($field | replace "~" "~0" | replace "/" "~1") }}
  {{- if lt (add1 $i) (len $fields) }}
  (dyn(object){{ include "gpugate.cel.path" (slice $fields 0 (add1 $i) | join ".") }}.hasValue() ? [] : [JSONPatch{op: "add", path: {{ toJson $pointer }}, value: {}}]) +
  {{- end }}
  {{- end }}
  [JSONPatch{op: "add", path: {{ toJson $pointer }}, value: true}] :
{{- end }}
[]
{{- end }}

{{/* The JSON patch that gates a pod. Takes the pod. */}}
{{- define "gpugate.cel.gatePatch" -}}
(has({{ . }}.spec.schedulingGates) ? [] : [JSONPatch{op: "add", path: "/spec/schedulingGates", value: []}]) + [JSONPatch{op: "add", path: "/spec/schedulingGates/-", value: {"name": "gpugate.dev/admission"}}]
{{- end }}

{{/* Takes a list: the root, and a pod or a pod template. */}}
{{- define "gpugate.cel.wantsGPUs" -}}
{{- $require := (index . 0).Values.admission.requireQueue }}
{{- $pod := index . 1 }}
{{- if $require.claims }}size({{ $pod }}.spec.?resourceClaims.orValue([])) > 0 || {{ end -}}
({{ $pod }}.spec.containers + {{ $pod }}.spec.?initContainers.orValue([])).exists(container, {{ "" -}}
[container.?resources.?limits.orValue({}), container.?resources.?requests.orValue({})].exists(amounts, {{ "" -}}
amounts.exists(name, string(amounts[name]) != "0" && {{ toJson $require.resourcePrefixes }}.exists(prefix, name.startsWith(prefix)))))
{{- end }}

{{/* Whether Kueue waits for gpugate before it admits the object. */}}
{{- define "gpugate.cel.kueueGated" -}}
{{ . }}.metadata.?annotations[?"kueue.x-k8s.io/admission-gated-by"].orValue("").split(",").exists(gate, gate.trim() == "gpugate.dev/admission")
{{- end }}

{{/* The queue that an object names, as a list of one or none. Takes a list: the root, and the object. */}}
{{- define "gpugate.cel.queue" -}}
{{- $labels := printf "%s.metadata.?labels.orValue({})" (index . 1) -}}
({{ range include "gpugate.queueLabels" (index . 0) | fromYamlArray }}{{ toJson . }} in {{ $labels }} ? [{{ $labels }}[{{ toJson . }}]] : {{ end }}[])
{{- end }}

{{/* Whether another job controls it, and so is queued in its place. Takes a list: the root, and the object. */}}
{{- define "gpugate.cel.isChild" -}}
{{- $names := list }}
{{- range include "gpugate.kinds" (index . 0) | fromYamlArray }}{{ $names = append $names (printf "%s.%s" .kind .group) }}{{ end -}}
{{ index . 1 }}.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false) && owner.kind + "." + owner.apiVersion.split("/")[0] in {{ toJson $names }})
{{- end }}

{{/* Whether the request is about this kind. Takes an entry of gpugate.kinds. */}}
{{- define "gpugate.cel.isKind" -}}
request.resource.group == {{ toJson .group }} && request.resource.resource == {{ toJson .resource }}
{{- end }}

{{/* Takes a list: the root, and the operations. */}}
{{- define "gpugate.jobRules" -}}
{{- $operations := index . 1 }}
{{- range include "gpugate.kinds" (index . 0) | fromYamlArray }}
- {apiGroups: [{{ quote .group }}], apiVersions: [{{ quote .version }}], resources: [{{ quote .resource }}], operations: [{{ $operations }}]}
{{- end }}
{{- end }}

{{/* Takes a list: the policy's name and its component. */}}
{{- define "gpugate.policyBinding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "gpugate.metadata" . }}
spec:
  policyName: {{ first . }}
  validationActions: [Deny]
{{- end }}

{{/*
Binds a policy once for each label that names a queue, so that it never sees, and can never hold
up, an object without one. Takes a list: the root, Validating or Mutating, and the policy's name.
*/}}
{{- define "gpugate.queueBindings" -}}
{{- $type := index . 1 }}
{{- $policy := index . 2 }}
{{- range $i, $label := include "gpugate.queueLabels" (index . 0) | fromYamlArray }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $type }}AdmissionPolicyBinding
{{ include "gpugate.metadata" (list (ternary $policy (printf "%s-koord" $policy) (eq $i 0)) "admission") }}
spec:
  policyName: {{ $policy }}
  {{- if eq $type "Validating" }}
  validationActions: [Deny]
  {{- end }}
  matchResources:
    objectSelector:
      matchExpressions:
      - {key: {{ $label }}, operator: Exists}
{{- end }}
{{- end }}

{{/* Not empty from Kubernetes 1.36, which serves MutatingAdmissionPolicy. Clouds report a minor such as "36+". */}}
{{- define "gpugate.canMutate" -}}
{{- if ge (.Capabilities.KubeVersion.Minor | regexFind "[0-9]+" | atoi) 36 }}true{{ end }}
{{- end }}
