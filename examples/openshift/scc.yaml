# OpenShift refuses the chart's pods until these exist. Apply them once the chart has made its namespaces.
#
# The probe runs as root, and reads the host's driver.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: gpugate-probe-scc, namespace: gpugate-probe}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:privileged"}
subjects:
- {kind: ServiceAccount, name: gpugate-probe, namespace: gpugate-probe}
---
# The controller has a fixed user ID, which restricted-v2 does not allow.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: gpugate-scc, namespace: gpugate-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:nonroot-v2"}
subjects:
- {kind: ServiceAccount, name: gpugate, namespace: gpugate-system}
