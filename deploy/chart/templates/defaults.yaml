{{- with .Values.readiness.defaultRule }}
{{- if and $.Values.readiness.enabled .create }}
---
apiVersion: gpugate.dev/v1alpha1
kind: ReadinessRule
{{ include "gpugate.metadata" (list .name "readiness") }}
spec:
  {{- if not (hasKey .spec "nodeSelector") }}
  nodeSelector:
    matchExpressions: {{ toJson $.Values.gpuNodes }}
  {{- end }}
  {{- toYaml .spec | nindent 2 }}
{{- end }}
{{- end }}

{{- with .Values.admission.defaultQueue }}
{{- if include "gpugate.createsDefaultQueue" $ }}
---
apiVersion: gpugate.dev/v1alpha1
kind: Queue
{{ include "gpugate.metadata" (list .name "admission") }}
spec:
  {{- toYaml .spec | nindent 2 }}
{{- end }}
{{- end }}
