{{- if .Values.admission.enabled }}
---
# Queues and GPUPools hold quotas and totals, and name no job.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gpugate.metadata" (list "gpugate-queue-reader" "admission") }}
rules:
- {apiGroups: [gpugate.dev], resources: [queues, gpupools], verbs: [get, list, watch]}
{{- with .Values.admission.queueReaders }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "gpugate.metadata" (list "gpugate-queue-reader" "admission") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpugate-queue-reader}
subjects:
{{- range . }}
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ toJson . }}}
{{- end }}
{{- end }}
{{- end }}
