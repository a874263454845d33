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
