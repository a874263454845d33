# NVIDIA's classes. They serve the extended resources too, as there is no device plugin.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.nvidia.com}
spec:
  extendedResourceName: nvidia.com/gpu
  selectors:
  - cel: {expression: 'device.driver == "gpu.nvidia.com" && device.attributes["gpu.nvidia.com"].type == "gpu"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig.nvidia.com}
spec:
  extendedResourceName: nvidia.com/mig-1g.10gb # The driver makes no other profile.
  selectors:
  - cel: {expression: 'device.driver == "gpu.nvidia.com" && device.attributes["gpu.nvidia.com"].type == "mig"'}
---
# The first worker, which is the only one of its kind.
apiVersion: gpugate.dev/v1alpha1
kind: GPUPool
metadata: {name: small}
spec:
  nodeSelector: {sim.gpugate.dev/gpus: "1"}
  maxNodes: 1
---
# The simulated GPU driver. It shares the probe's privileged namespace.
apiVersion: v1
kind: ServiceAccount
metadata: {name: gpugate-kind-driver, namespace: gpugate-probe}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gpugate-kind-driver}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [get, list, watch, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gpugate-kind-driver}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpugate-kind-driver}
subjects:
- {kind: ServiceAccount, name: gpugate-kind-driver, namespace: gpugate-probe}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: gpugate-kind-driver, namespace: gpugate-probe}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gpugate-kind-driver}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gpugate-kind-driver}
    spec:
      serviceAccountName: gpugate-kind-driver
      nodeSelector: {nvidia.com/gpu.present: "true"}
      tolerations:
      - operator: Exists
      containers:
      - name: driver
        image: localhost/gpugate:kind
        imagePullPolicy: Never
        command: [gpugate-kind-driver, run]
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef: {fieldPath: spec.nodeName}
        securityContext: {runAsUser: 0, readOnlyRootFilesystem: true}
        volumeMounts:
        - {name: plugins, mountPath: /var/lib/kubelet/plugins}
        - {name: registry, mountPath: /var/lib/kubelet/plugins_registry}
        - {name: cdi, mountPath: /var/run/cdi}
        - {name: state, mountPath: /var/lib/gpugate}
      volumes:
      - {name: plugins, hostPath: {path: /var/lib/kubelet/plugins, type: DirectoryOrCreate}}
      - {name: registry, hostPath: {path: /var/lib/kubelet/plugins_registry, type: DirectoryOrCreate}}
      - {name: cdi, hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}}
      - {name: state, hostPath: {path: /var/lib/gpugate, type: DirectoryOrCreate}}
