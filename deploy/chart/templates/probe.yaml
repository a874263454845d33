{{- if .Values.probe.enabled }}
{{- $namespace := .Values.namespaces.probe }}
{{- $metadata := include "gpugate.metadata" (list "gpugate-probe" "probe" $namespace) }}
{{- $binding := dict "name" "gpugate-probe" "component" "probe" "account" "gpugate-probe" "namespace" $namespace }}
---
apiVersion: v1
kind: ServiceAccount
{{ $metadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gpugate.metadata" (list "gpugate-probe" "probe") }}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
# The policy gpugate-probe narrows this to one condition and one annotation of the probe's own node.
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list]}
---
{{ include "gpugate.roleBinding" (set $binding "kind" "ClusterRole") }}
---
# Events about nodes live in the default namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "gpugate.metadata" (list "gpugate-probe" "probe" "default") }}
rules:
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
{{ include "gpugate.roleBinding" (set (set $binding "kind" "Role") "in" "default") }}
---
apiVersion: apps/v1
kind: DaemonSet
{{ $metadata }}
spec:
  selector:
    matchLabels:
      {{- include "gpugate.labels" "probe" | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "gpugate.labels" "probe" | nindent 8 }}
      {{- with .Values.probe.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: gpugate-probe
      {{- include "gpugate.podSettings" (list . .Values.probe) | nindent 6 }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions: {{ toJson .Values.gpuNodes }}
      containers:
      - name: probe
        {{- include "gpugate.image" . | nindent 8 }}
        command: [gpugate-probe]
        args:
        - run
        - --host-root=/host
        {{- range .Values.probe.extraArgs }}
        - {{ quote . }}
        {{- end }}
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef: {fieldPath: spec.nodeName}
        {{- with .Values.probe.env }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- include "gpugate.ports" . | nindent 8 }}
        resources: {{ .Values.probe.resources | default dict | toJson }}
        # It opens the GPUs' device files and the kernel log before any NVIDIA runtime is there to grant them.
        securityContext:
          privileged: true
          runAsUser: 0
          readOnlyRootFilesystem: true
        volumeMounts:
        # A driver container mounts its files on the host after this pod has started.
        - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
        - {name: state, mountPath: /var/lib/gpugate}
      volumes:
      - name: host
        hostPath: {path: /}
      - name: state
        hostPath: {path: /var/lib/gpugate, type: DirectoryOrCreate}
{{- end }}
