{{/*
`gpugate manifests` renders these templates without Helm. Keep to the functions of slim-sprig and
the few that deploy/render.go adds.
*/}}

{{/* Takes a component's name. */}}
{{- define "gpugate.labels" -}}
app.kubernetes.io/name: gpugate
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes a list: the object's name, its component and, if it has one, its namespace. */}}
{{- define "gpugate.metadata" -}}
metadata:
  name: {{ index . 0 | quote }}
  {{- range slice . 2 }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "gpugate.labels" (index . 1) | nindent 4 }}
{{- end }}

{{- define "gpugate.image" -}}
{{- $image := .Values.image -}}
{{- if $image.digest -}}
image: {{ printf "%s@%s" $image.repository $image.digest | quote }}
{{- else -}}
image: {{ printf "%s:%s" $image.repository ($image.tag | default .Chart.AppVersion) | quote }}
{{- end }}
{{- with $image.pullPolicy }}
imagePullPolicy: {{ . }}
{{- end }}
{{- end }}

{{/* What the controller's and the probe's pods share. Takes a list: the root, and that part's values. */}}
{{- define "gpugate.podSettings" -}}
{{- $part := index . 1 -}}
priorityClassName: {{ $part.priorityClassName | default "" | quote }}
tolerations: {{ $part.tolerations | default list | toJson }}
{{- with (index . 0).Values.image.pullSecrets }}
imagePullSecrets:
{{- range . }}
- name: {{ quote . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "gpugate.ports" -}}
ports:
- {name: metrics, containerPort: 8080}
- {name: health, containerPort: 8081}
livenessProbe:
  httpGet: {path: /healthz, port: health}
  periodSeconds: 20
  timeoutSeconds: 5
readinessProbe:
  httpGet: {path: /readyz, port: health}
  timeoutSeconds: 5
{{- end }}

{{/* Binds a role to the ServiceAccount. Takes a dict: kind, name, component, account, namespace, and `in` for a Role. */}}
{{- define "gpugate.roleBinding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
{{ include "gpugate.metadata" (compact (list .name .component .in)) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .name }}}
subjects:
- {kind: ServiceAccount, name: {{ .account }}, namespace: {{ quote .namespace }}}
{{- end }}

{{/* The file that the controller's --config names. */}}
{{- define "gpugate.config" -}}
{{- $config := pick .Values.admission "jobKinds" "elasticQuota" "dispatch" "placeholders" }}
{{- $_ := set $config "kueue" (omit .Values.admission.kueue "gatedNamespaces") }}
{{- toYaml $config }}
{{- end }}

{{/* Every kind of job but the plain pod, as a YAML list. One in the values replaces a built-in one. */}}
{{- define "gpugate.kinds" -}}
{{- $kinds := dict }}
{{- range concat (.Files.Get "files/kinds.yaml" | fromYamlArray) .Values.admission.jobKinds }}
{{- if contains "/" .apiVersion }}
{{- $kind := dict "group" (dir .apiVersion) "version" (base .apiVersion) "kind" .kind "resource" .resource "suspend" .suspend "podSets" .podSets }}
{{- if eq .apiVersion "batch/v1" }}
{{- $_ := set (set $kind "suspend" "spec.suspend") "podSets" (list (dict "template" "spec.template")) }}
{{- end }}
{{- $_ := set $kinds (printf "%s.%s" $kind.resource $kind.group) $kind }}
{{- end }}
{{- end }}
{{- range $kinds }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* The labels that name a queue, best first, as a JSON list. */}}
{{- define "gpugate.queueLabels" -}}
["gpugate.dev/queue"{{ if .Values.admission.elasticQuota.namespaces }}, "quota.scheduling.koordinator.sh/name"{{ end }}]
{{- end }}

{{/*
Not empty if the chart makes the default Queue. An unlimited one that anyone may name would undo
requireQueue, so there it takes a limit or a namespaceSelector. One that the release has already stays.
*/}}
{{- define "gpugate.createsDefaultQueue" -}}
{{- $queue := .Values.admission.defaultQueue }}
{{- $wanted := or (not .Values.admission.requireQueue.enabled) (hasKey $queue.spec "namespaceSelector") $queue.spec.parent $queue.spec.kueue $queue.spec.workers }}
{{- range $queue.spec.quotas }}
{{- if and (hasKey . "max") (or .deviceClasses (contains "/" (toString .resource))) }}{{ $wanted = true }}{{ end }}
{{- end }}
{{- if and .Values.admission.enabled $queue.create }}
{{- if and (not $wanted) .Release.IsUpgrade }}
{{- $existing := lookup "gpugate.dev/v1alpha1" "Queue" "" $queue.name }}
{{- $wanted = eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $existing) .Release.Name }}
{{- end }}
{{- if $wanted }}true{{ end }}
{{- end }}
{{- end }}
