{{- if or .Values.readiness.enabled .Values.admission.enabled }}
{{- $metadata := include "gpugate.metadata" (list "gpugate" "controller" .Values.namespaces.controller) }}
{{- $labels := include "gpugate.labels" "controller" }}

{{- /* Where every worker is a GPU node, the controller must run under the taints that only it lifts. */}}
{{- $tolerations := .Values.controller.tolerations | default list }}
{{- if .Values.readiness.enabled }}
{{- $rule := .Values.readiness.defaultRule.spec | default dict }}
{{- $startup := ($rule.taint | default dict).key | default "readiness.k8s.io/nvidia-gpu-not-ready" }}
{{- $unhealthy := ($rule.unhealthyTaint | default dict).key | default "status-taint.cluster-autoscaler.kubernetes.io/gpu-unhealthy" }}
{{- $tolerations = concat $tolerations (list (dict "key" $startup "operator" "Exists") (dict "key" $unhealthy "operator" "Exists")) }}
{{- end }}
{{- $pod := dict "priorityClassName" .Values.controller.priorityClassName "tolerations" $tolerations }}
---
apiVersion: v1
kind: ServiceAccount
{{ $metadata }}
---
apiVersion: v1
kind: ConfigMap
{{ $metadata }}
data:
  config.yaml: |
    {{- include "gpugate.config" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
{{ $metadata }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels:
      {{- $labels | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $labels | nindent 8 }}
      annotations:
        # The controller reads its configuration once, so a change must restart it.
        checksum/config: {{ include "gpugate.config" . | sha256sum | quote }}
        {{- with .Values.controller.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: gpugate
      {{- include "gpugate.podSettings" (list . $pod) | nindent 6 }}
      {{- with .Values.controller.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      affinity:
        nodeAffinity:
          # A node that fails any requirement of gpuNodes is cheaper, and comes and goes less often.
          preferredDuringSchedulingIgnoredDuringExecution:
          {{- $opposite := dict "In" "NotIn" "NotIn" "In" "Exists" "DoesNotExist" "DoesNotExist" "Exists" }}
          {{- range .Values.gpuNodes }}
          - weight: 100
            preference:
              matchExpressions:
              - {{ set (omit . "operator") "operator" (get $opposite .operator) | toJson }}
          {{- end }}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            {{- $labels | nindent 12 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: controller
        {{- include "gpugate.image" . | nindent 8 }}
        command: [gpugate]
        args:
        - controller
        - --namespace={{ .Values.namespaces.controller }}
        - --leader-elect=true
        - --readiness={{ .Values.readiness.enabled }}
        - --admission={{ .Values.admission.enabled }}
        - --config=/etc/gpugate/config.yaml
        {{- range .Values.controller.extraArgs }}
        - {{ quote . }}
        {{- end }}
        {{- include "gpugate.ports" . | nindent 8 }}
        resources: {{ .Values.controller.resources | default dict | toJson }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: config, mountPath: /etc/gpugate, readOnly: true}
      volumes:
      - name: config
        configMap: {name: gpugate}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ $metadata }}
spec:
  maxUnavailable: {{ .Values.controller.maxUnavailable | default "100%" | toJson }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- $labels | nindent 6 }}
{{- end }}
