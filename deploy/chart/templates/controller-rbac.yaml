{{- if or .Values.readiness.enabled .Values.admission.enabled }}
{{- $namespace := .Values.namespaces.controller }}
{{- $admission := .Values.admission }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "gpugate.metadata" (list "gpugate-controller" "controller") }}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
- {apiGroups: [gpugate.dev], resources: [readinessrules], verbs: [get, list, watch]}
- {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
{{- if .Values.readiness.enabled }}
# Readiness
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
{{- if or .Values.readiness.allowDeleteNode (eq (.Values.readiness.defaultRule.spec.onStartupTimeout | default "") "DeleteNode") }}
- {apiGroups: [""], resources: [nodes], verbs: [delete]}
{{- end }}
# The policy gpugate-fences narrows this to NoSchedule taints on single devices.
- {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [list, watch, create, patch, delete]}
- {apiGroups: [gpugate.dev], resources: [readinessrules/status], verbs: [update]}
{{- end }}
{{- if $admission.enabled }}
# Admission. The policy gpugate-controller narrows what it may do to pods and jobs.
- {apiGroups: [""], resources: [namespaces, persistentvolumes, persistentvolumeclaims, resourcequotas], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
# The policy gpugate-nominations narrows this to the nominated node of a queued pod.
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
# A service is told when its pods wait.
- {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get]}
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
- {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaimtemplates, deviceclasses, devicetaintrules], verbs: [list, watch]}
- {apiGroups: [gpugate.dev], resources: [queues, gpupools], verbs: [get, list, watch]}
- {apiGroups: [gpugate.dev], resources: [queues/status, gpupools/status], verbs: [patch, update]}
- {apiGroups: [gpugate.dev], resources: [tickets], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [gpugate.dev], resources: [usagerecords], verbs: [get, list, create, update, delete]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
- {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list, watch]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs/status], verbs: [patch]}
{{- range include "gpugate.kinds" . | fromYamlArray }}
- {apiGroups: [{{ quote .group }}], resources: [{{ quote .resource }}], verbs: [get, list, watch, patch, update]}
{{- end }}
{{- if $admission.kueue.enabled }}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [get, list, watch, patch]}
- {apiGroups: [kueue.x-k8s.io], resources: [localqueues, clusterqueues, cohorts, resourceflavors], verbs: [list, watch]}
{{- end }}
{{- if $admission.dispatch.enabled }}
- {apiGroups: [gpugate.dev], resources: [workerclusters], verbs: [get, list, watch]}
- {apiGroups: [gpugate.dev], resources: [workerclusters/status], verbs: [update]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [get]}
- {apiGroups: [batch], resources: [jobs/status], verbs: [update]}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets/status], verbs: [update]}
{{- end }}
{{- if $admission.elasticQuota.namespaces }}
- {apiGroups: [scheduling.sigs.k8s.io], resources: [elasticquotas], verbs: [list, watch]}
- {apiGroups: [gpugate.dev], resources: [queues], verbs: [create, update, delete]}
{{- end }}
{{- end }}
---
{{ include "gpugate.roleBinding" (dict "kind" "ClusterRole" "name" "gpugate-controller" "component" "controller" "account" "gpugate" "namespace" $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "gpugate.metadata" (list "gpugate-controller" "controller" $namespace) }}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpugate], verbs: [get, update]}
{{- if $admission.enabled }}
# Placeholders, and what the autoscaler says about them.
- {apiGroups: [""], resources: [events], verbs: [list, watch]}
- {apiGroups: [""], resources: [podtemplates], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaimtemplates], verbs: [get, create, patch, delete]}
- {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [get, list, watch, create, patch, delete]}
{{- if $admission.dispatch.enabled }}
# The workers' kubeconfigs.
- {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
{{- end }}
{{- end }}
---
{{ include "gpugate.roleBinding" (dict "kind" "Role" "name" "gpugate-controller" "component" "controller" "account" "gpugate" "namespace" $namespace "in" $namespace) }}
---
# Whoever may view a namespace may read its Tickets. The other kinds are cluster-scoped, so they
# take a ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate-view
  labels:
    {{- include "gpugate.labels" "controller" | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- {apiGroups: [gpugate.dev], resources: [tickets, queues, gpupools, readinessrules, workerclusters, usagerecords], verbs: [get, list, watch]}
{{- end }}
