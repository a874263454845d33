---
apiVersion: v1
kind: Namespace
metadata:
  creationTimestamp: "2026-12-25T19:30:17Z"
  labels:
    kubernetes.io/metadata.name: default
  name: default
  resourceVersion: "21"
  uid: e69df3fa-2472-491e-a7df-8338185cddac
spec:
  finalizers:
  - kubernetes
status:
  phase: Active
---
apiVersion: v1
kind: Namespace
metadata:
  creationTimestamp: "2026-12-25T19:30:20Z"
  labels:
    kubernetes.io/metadata.name: gpugate-system
  name: gpugate-system
  resourceVersion: "186"
  uid: 16dd4f41-c79a-4242-80a7-eaa4080afeac
spec:
  finalizers:
  - kubernetes
status:
  phase: Active
---
apiVersion: v1
kind: Namespace
metadata:
  creationTimestamp: "2026-12-25T19:30:17Z"
  labels:
    kubernetes.io/metadata.name: kube-node-lease
  name: kube-node-lease
  resourceVersion: "28"
  uid: 6e162629-b230-465c-814f-62fa658dc7b5
spec:
  finalizers:
  - kubernetes
status:
  phase: Active
---
apiVersion: v1
kind: Namespace
metadata:
  creationTimestamp: "2026-12-25T19:30:17Z"
  labels:
    kubernetes.io/metadata.name: kube-public
  name: kube-public
  resourceVersion: "13"
  uid: 4570265f-88fd-4657-b971-49fce4657c87
spec:
  finalizers:
  - kubernetes
status:
  phase: Active
---
apiVersion: v1
kind: Namespace
metadata:
  annotations:
    gpugate.dev/kubernetes-version: "1.34"
  creationTimestamp: "2026-12-25T19:30:17Z"
  labels:
    kubernetes.io/metadata.name: kube-system
  name: kube-system
  resourceVersion: "5"
  uid: 8272b05b-6b60-47b7-b519-30050f9562fb
spec:
  finalizers:
  - kubernetes
status:
  phase: Active
---
apiVersion: v1
kind: Node
metadata:
  creationTimestamp: "2026-12-25T19:30:26Z"
  labels:
    kubernetes.io/arch: amd64
    kubernetes.io/hostname: a
    kubernetes.io/os: linux
    nvidia.com/gpu.present: "true"
    nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
    pool: h100
    rack: "010"
    since: "2026-01-01"
    spot: "no"
  name: a
  resourceVersion: "211"
  uid: 084c6826-5d2d-42fe-892d-eb1848414112
spec: {}
status:
  allocatable:
    cpu: "64"
    memory: 512Gi
    pods: "110"
  capacity:
    cpu: "64"
    memory: 512Gi
    pods: "110"
  conditions:
  - lastHeartbeatTime: "2026-12-25T19:30:26Z"
    lastTransitionTime: "2026-12-25T19:30:26Z"
    reason: KubeletReady
    status: "True"
    type: Ready
  daemonEndpoints:
    kubeletEndpoint:
      Port: 0
  nodeInfo:
    architecture: ""
    bootID: ""
    containerRuntimeVersion: ""
    kernelVersion: ""
    kubeProxyVersion: ""
    kubeletVersion: ""
    machineID: ""
    operatingSystem: ""
    osImage: ""
    systemUUID: ""
---
apiVersion: v1
kind: Node
metadata:
  creationTimestamp: "2026-12-25T19:30:26Z"
  labels:
    kubernetes.io/arch: amd64
    kubernetes.io/hostname: b
    kubernetes.io/os: linux
    nvidia.com/gpu.present: "true"
    nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
  name: b
  resourceVersion: "212"
  uid: 2c318738-4f6d-4e8e-b503-5a754f1c7a64
spec: {}
status:
  allocatable:
    cpu: "64"
    memory: 512Gi
    nvidia.com/gpu: "2"
    pods: "110"
  capacity:
    cpu: "64"
    memory: 512Gi
    nvidia.com/gpu: "2"
    pods: "110"
  conditions:
  - lastHeartbeatTime: "2026-12-25T19:30:26Z"
    lastTransitionTime: "2026-12-25T19:30:26Z"
    reason: KubeletReady
    status: "True"
    type: Ready
  daemonEndpoints:
    kubeletEndpoint:
      Port: 0
  nodeInfo:
    architecture: ""
    bootID: ""
    containerRuntimeVersion: ""
    kernelVersion: ""
    kubeProxyVersion: ""
    kubeletVersion: ""
    machineID: ""
    operatingSystem: ""
    osImage: ""
    systemUUID: ""
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    gpugate.dev/admission: 8e432640ba
    gpugate.dev/stamp: '{"job":"353aff84-ffd6-404f-a3ab-2fdf9aba0420","podSet":"main","queues":["default","company"],"node":"a","usage":{"devices":{"gpu.nvidia.com":"2"}},"releasedAt":"2026-12-25T19:30:29Z"}'
  creationTimestamp: "2026-12-25T19:30:29Z"
  finalizers:
  - batch.kubernetes.io/job-tracking
  generateName: claims-
  generation: 2
  labels:
    batch.kubernetes.io/controller-uid: 353aff84-ffd6-404f-a3ab-2fdf9aba0420
    batch.kubernetes.io/job-name: claims
    controller-uid: 353aff84-ffd6-404f-a3ab-2fdf9aba0420
    gpugate.dev/queue: default
    job-name: claims
  name: claims-tn2hb
  namespace: default
  ownerReferences:
  - apiVersion: batch/v1
    blockOwnerDeletion: true
    controller: true
    kind: Job
    name: claims
    uid: 353aff84-ffd6-404f-a3ab-2fdf9aba0420
  resourceVersion: "248"
  uid: 30c8fa72-fb57-494f-b310-157987ad2d5e
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchFields:
          - key: metadata.name
            operator: In
            values:
            - a
  containers:
  - name: main
    resources:
      claims:
      - name: gpus-2
  nodeName: a
  resourceClaims:
  - name: gpus-2
    resourceClaimTemplateName: gpus-2
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-12-25T19:30:29Z"
    status: "True"
    type: PodScheduled
  phase: Running
  resourceClaimStatuses:
  - name: gpus-2
    resourceClaimName: claims-tn2hb-gpus-2-ntwrs
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    gpugate.dev/admission: 60a8b64e97
    gpugate.dev/stamp: '{"job":"c71416b6-3c0d-4914-ab7e-b708e11cf305","podSet":"main","queues":["default","company"],"node":"b","usage":{"resources":{"nvidia.com/gpu":"1"}},"releasedAt":"2026-12-25T19:30:30Z"}'
  creationTimestamp: "2026-12-25T19:30:30Z"
  finalizers:
  - batch.kubernetes.io/job-tracking
  generateName: plugin-
  generation: 2
  labels:
    batch.kubernetes.io/controller-uid: c71416b6-3c0d-4914-ab7e-b708e11cf305
    batch.kubernetes.io/job-name: plugin
    controller-uid: c71416b6-3c0d-4914-ab7e-b708e11cf305
    gpugate.dev/queue: default
    job-name: plugin
  name: plugin-kwv4d
  namespace: default
  ownerReferences:
  - apiVersion: batch/v1
    blockOwnerDeletion: true
    controller: true
    kind: Job
    name: plugin
    uid: c71416b6-3c0d-4914-ab7e-b708e11cf305
  resourceVersion: "266"
  uid: 8f04f4d6-e559-4099-841d-90b88082e595
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchFields:
          - key: metadata.name
            operator: In
            values:
            - b
  containers:
  - name: main
    resources:
      limits:
        nvidia.com/gpu: "1"
      requests:
        nvidia.com/gpu: "1"
  nodeName: b
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-12-25T19:30:30Z"
    status: "True"
    type: PodScheduled
  phase: Running
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    gpugate.dev/admission: 60a8b64e97
    gpugate.dev/stamp: '{"job":"c71416b6-3c0d-4914-ab7e-b708e11cf305","podSet":"main","queues":["default","company"],"node":"b","usage":{"resources":{"nvidia.com/gpu":"1"}},"releasedAt":"2026-12-25T19:30:30Z"}'
  creationTimestamp: "2026-12-25T19:30:30Z"
  finalizers:
  - batch.kubernetes.io/job-tracking
  generateName: plugin-
  generation: 2
  labels:
    batch.kubernetes.io/controller-uid: c71416b6-3c0d-4914-ab7e-b708e11cf305
    batch.kubernetes.io/job-name: plugin
    controller-uid: c71416b6-3c0d-4914-ab7e-b708e11cf305
    gpugate.dev/queue: default
    job-name: plugin
  name: plugin-qflz2
  namespace: default
  ownerReferences:
  - apiVersion: batch/v1
    blockOwnerDeletion: true
    controller: true
    kind: Job
    name: plugin
    uid: c71416b6-3c0d-4914-ab7e-b708e11cf305
  resourceVersion: "274"
  uid: 1166f3b8-e8e8-4d38-9dda-27131fe9a052
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchFields:
          - key: metadata.name
            operator: In
            values:
            - b
  containers:
  - name: main
    resources:
      limits:
        nvidia.com/gpu: "1"
      requests:
        nvidia.com/gpu: "1"
  nodeName: b
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-12-25T19:30:30Z"
    status: "True"
    type: PodScheduled
  phase: Running
---
apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: "2026-12-25T19:30:31Z"
  generation: 1
  labels:
    gpugate.dev/placeholder: "true"
    gpugate.dev/pool: h100
    gpugate.dev/signal: pool-cd6b67c146
    placeholder.gpugate.dev/node: "true"
  name: pool-cd6b67c146-d934a9f745-0
  namespace: gpugate-system
  resourceVersion: "297"
  uid: 83b8ba17-0fd2-4759-b80c-4f10710e6315
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions:
          - key: kubernetes.io/hostname
            operator: NotIn
            values:
            - a
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - labelSelector:
          matchLabels:
            placeholder.gpugate.dev/node: "true"
        topologyKey: kubernetes.io/hostname
  containers:
  - name: placeholder
    resources: {}
  schedulingGates:
  - name: gpugate.dev/placeholder
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-12-25T19:30:31Z"
    message: 'gpugate placeholder: it asks the autoscaler for a node, and never runs'
    reason: Unschedulable
    status: "False"
    type: PodScheduled
  phase: Pending
---
apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: "2026-12-25T19:30:31Z"
  generation: 1
  labels:
    gpugate.dev/placeholder: "true"
    gpugate.dev/pool: h100
    gpugate.dev/signal: pool-cd6b67c146
    placeholder.gpugate.dev/node: "true"
  name: pool-cd6b67c146-d934a9f745-1
  namespace: gpugate-system
  resourceVersion: "296"
  uid: ee3f2191-b053-4f11-8c55-1d6f2203fe5f
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions:
          - key: kubernetes.io/hostname
            operator: NotIn
            values:
            - a
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - labelSelector:
          matchLabels:
            placeholder.gpugate.dev/node: "true"
        topologyKey: kubernetes.io/hostname
  containers:
  - name: placeholder
    resources: {}
  schedulingGates:
  - name: gpugate.dev/placeholder
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-12-25T19:30:31Z"
    message: 'gpugate placeholder: it asks the autoscaler for a node, and never runs'
    reason: Unschedulable
    status: "False"
    type: PodScheduled
  phase: Pending
---
apiVersion: scheduling.k8s.io/v1
description: Used for system critical pods that must run in the cluster, but can be
  moved to another node if necessary.
kind: PriorityClass
metadata:
  creationTimestamp: "2026-12-25T19:30:18Z"
  generation: 1
  name: system-cluster-critical
  resourceVersion: "40"
  uid: 7d89debd-aa94-4c92-a49e-03d897f03f20
preemptionPolicy: PreemptLowerPriority
value: 2000000000
---
apiVersion: scheduling.k8s.io/v1
description: Used for system critical pods that must not be moved from their current
  node.
kind: PriorityClass
metadata:
  creationTimestamp: "2026-12-25T19:30:17Z"
  generation: 1
  name: system-node-critical
  resourceVersion: "37"
  uid: ebce8c6d-6cf1-4c35-aad6-2fd5d7921145
preemptionPolicy: PreemptLowerPriority
value: 2000001000
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  creationTimestamp: "2026-12-25T19:30:26Z"
  generation: 1
  name: gpu.nvidia.com
  resourceVersion: "213"
  uid: fbd7dbe0-5cf5-4e08-ae41-e309d4700a17
spec:
  selectors:
  - cel:
      expression: device.driver == "gpu.nvidia.com" && device.attributes["gpu.nvidia.com"].type
        == "gpu"
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  creationTimestamp: "2026-12-25T19:30:26Z"
  generation: 1
  name: a-gpu.nvidia.com
  resourceVersion: "210"
  uid: 92d5b7f7-2c5d-4d6f-931f-d6d44ebd7516
spec:
  devices:
  - attributes:
      architecture:
        string: Hopper
      brand:
        string: Nvidia
      cudaComputeCapability:
        version: 9.0.0
      cudaDriverVersion:
        version: 13.0.0
      driverVersion:
        version: 580.65.6
      productName:
        string: NVIDIA H100 80GB HBM3
      resource.kubernetes.io/pciBusID:
        string: 0000:1a:00.0
      resource.kubernetes.io/pcieRoot:
        string: pci0000:00
      type:
        string: gpu
      uuid:
        string: GPU-7b1ea11f-efc4-df6d-41b7-06a7b4337389
    capacity:
      memory:
        value: 81559Mi
    name: gpu-0
  - attributes:
      architecture:
        string: Hopper
      brand:
        string: Nvidia
      cudaComputeCapability:
        version: 9.0.0
      cudaDriverVersion:
        version: 13.0.0
      driverVersion:
        version: 580.65.6
      productName:
        string: NVIDIA H100 80GB HBM3
      resource.kubernetes.io/pciBusID:
        string: 0000:1b:00.0
      resource.kubernetes.io/pcieRoot:
        string: pci0000:00
      type:
        string: gpu
      uuid:
        string: GPU-8ca1ed48-ca9f-fd6a-d70a-71026500bcf6
    capacity:
      memory:
        value: 81559Mi
    name: gpu-1
  driver: gpu.nvidia.com
  nodeName: a
  pool:
    generation: 1
    name: a
    resourceSliceCount: 1
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  creationTimestamp: "2026-12-25T19:30:26Z"
  name: gpus-2
  namespace: default
  resourceVersion: "214"
  uid: e779757a-7e7c-49e4-9654-ae17c8b0e0f3
spec:
  metadata: {}
  spec:
    devices:
      requests:
      - exactly:
          allocationMode: ExactCount
          count: 2
          deviceClassName: gpu.nvidia.com
        name: devices
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  creationTimestamp: "2026-12-25T19:30:29Z"
  finalizers:
  - resource.kubernetes.io/delete-protection
  generateName: claims-tn2hb-gpus-2-
  name: claims-tn2hb-gpus-2-ntwrs
  namespace: default
  ownerReferences:
  - apiVersion: v1
    blockOwnerDeletion: true
    controller: true
    kind: Pod
    name: claims-tn2hb
    uid: 30c8fa72-fb57-494f-b310-157987ad2d5e
  resourceVersion: "246"
  uid: dc7cb129-5535-4dcd-9371-5992cca7c7c5
spec:
  devices:
    requests:
    - exactly:
        allocationMode: ExactCount
        count: 2
        deviceClassName: gpu.nvidia.com
      name: devices
status:
  allocation:
    devices:
      results:
      - device: gpu-0
        driver: gpu.nvidia.com
        pool: a
        request: devices
      - device: gpu-1
        driver: gpu.nvidia.com
        pool: a
        request: devices
    nodeSelector:
      nodeSelectorTerms:
      - matchFields:
        - key: metadata.name
          operator: In
          values:
          - a
  reservedFor:
  - name: claims-tn2hb
    resource: pods
    uid: 30c8fa72-fb57-494f-b310-157987ad2d5e
---
apiVersion: gpugate.dev/v1alpha1
kind: ReadinessRule
metadata:
  creationTimestamp: "2026-12-25T19:30:26Z"
  generation: 1
  name: nvidia-gpu
  resourceVersion: "223"
  uid: 2e72adb1-b866-49a5-8b6d-a9b6271b387f
spec:
  conditionPolicy: allOf
  conditions:
  - requiredStatus: "True"
    type: nvidia.com/GPUReady
  enforcementMode: bootstrap-only
  maxUnhealthy: 20%
  nodeSelector:
    matchLabels:
      nvidia.com/gpu.present: "true"
  onStartupTimeout: Taint
  recoverAfter: 10s
  staleAfter: 0s
  startupTimeout: 30m0s
  taint:
    effect: NoSchedule
    key: readiness.k8s.io/nvidia-gpu-not-ready
    value: pending
  unhealthyTaint:
    effect: NoSchedule
    key: status-taint.cluster-autoscaler.kubernetes.io/gpu-unhealthy
status:
  conditions:
  - lastTransitionTime: "2026-12-25T19:30:28Z"
    message: ""
    observedGeneration: 1
    reason: AsConfigured
    status: "True"
    type: Valid
  - lastTransitionTime: "2026-12-25T19:30:28Z"
    message: ""
    observedGeneration: 1
    reason: AsConfigured
    status: "True"
    type: WithinMaxUnhealthy
  failing: 0
  heldBack: 0
  nodes: 2
  observedGeneration: 1
  ready: 0
  stale: 0
  starting: 0
  stuck: 0
  unhealthy: 0
  unreported: 2
---
apiVersion: gpugate.dev/v1alpha1
kind: GPUPool
metadata:
  creationTimestamp: "2026-12-25T19:30:26Z"
  generation: 1
  name: h100
  resourceVersion: "288"
  uid: 8bebc67a-c28a-423a-b139-98cd4660654b
spec:
  autoscaler: ClusterAutoscaler
  domains:
    zone:
    - a
    - b
  maxNodes: 4
  nodeSelector:
    pool: h100
status:
  asked: 2
  conditions:
  - lastTransitionTime: "2026-12-25T19:30:28Z"
    message: the shape was learned from a ready node and is kept in status.node
    observedGeneration: 1
    reason: Learned
    status: "True"
    type: ShapeKnown
  node:
    allocatable:
      cpu: "64"
      memory: 512Gi
      pods: "110"
    devices:
    - attributes:
        architecture:
          string: Hopper
        brand:
          string: Nvidia
        cudaComputeCapability:
          version: 9.0.0
        cudaDriverVersion:
          version: 13.0.0
        driverVersion:
          version: 580.65.6
        productName:
          string: NVIDIA H100 80GB HBM3
        resource.kubernetes.io/pciBusID:
          string: 0000:1a:00.0
        resource.kubernetes.io/pcieRoot:
          string: pci0000:00
        type:
          string: gpu
        uuid:
          string: unknown-0
      capacity:
        memory:
          value: 81559Mi
      count: 1
      driver: gpu.nvidia.com
    - attributes:
        architecture:
          string: Hopper
        brand:
          string: Nvidia
        cudaComputeCapability:
          version: 9.0.0
        cudaDriverVersion:
          version: 13.0.0
        driverVersion:
          version: 580.65.6
        productName:
          string: NVIDIA H100 80GB HBM3
        resource.kubernetes.io/pciBusID:
          string: 0000:1b:00.0
        resource.kubernetes.io/pcieRoot:
          string: pci0000:00
        type:
          string: gpu
        uuid:
          string: unknown-1
      capacity:
        memory:
          value: 81559Mi
      count: 1
      driver: gpu.nvidia.com
    labels:
      kubernetes.io/arch: amd64
      kubernetes.io/os: linux
      nvidia.com/gpu.present: "true"
      nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
      pool: h100
      rack: "010"
      since: "2026-01-01"
      spot: "no"
  nodes: 1
  ready: 1
  starting: 0
---
apiVersion: gpugate.dev/v1alpha1
kind: GPUPool
metadata:
  creationTimestamp: "2026-12-25T19:30:26Z"
  generation: 1
  name: h100-mig
  resourceVersion: "232"
  uid: 4ce60052-f774-42e2-a30d-80bf59686488
spec:
  autoscaler: ClusterAutoscaler
  maxNodes: 4
  node:
    allocatable:
      cpu: "24"
      memory: 220Gi
      pods: "110"
    devices:
    - attributes:
        profile:
          string: 1g.10gb
        type:
          string: mig
      count: 7
      driver: gpu.nvidia.com
    labels:
      nvidia.com/gpu.present: "true"
      nvidia.com/mig.config: all-1g.10gb
      nvidia.com/mig.config.state: success
  nodeSelector:
    pool: h100-mig
status:
  asked: 0
  conditions:
  - lastTransitionTime: "2026-12-25T19:30:28Z"
    message: spec.node gives the shape
    observedGeneration: 1
    reason: Declared
    status: "True"
    type: ShapeKnown
  nodes: 0
  ready: 0
  starting: 0
---
apiVersion: gpugate.dev/v1alpha1
kind: Queue
metadata:
  creationTimestamp: "2026-12-25T19:30:26Z"
  generation: 1
  name: company
  resourceVersion: "291"
  uid: 0db85c29-e766-4378-b636-15397a68fd28
spec:
  bindTimeout: 2m0s
  policy: Priority
  quotas:
  - deviceClasses:
    - gpu.nvidia.com
    max: "10"
    resource: nvidia.com/gpu
  - max: 1536Gi
    resource: memory
  - max: "1e3"
    resource: cpu
  recoveryTimeout: 0s
  reserveAfter: 10m0s
  scaleUp:
    method: Placeholders
    timeout: 20m0s
  stopPolicy: None
status:
  admitted: 2
  awaitingNodes:
    nvidia.com/gpu: "4"
  conditions:
  - lastTransitionTime: "2026-12-25T19:30:28Z"
    message: ""
    observedGeneration: 1
    reason: AsConfigured
    status: "True"
    type: Valid
  - lastTransitionTime: "2026-12-25T19:30:28Z"
    message: ""
    observedGeneration: 1
    reason: AsConfigured
    status: "True"
    type: CanScaleUp
  pending: 2
  used:
    cpu: "0"
    memory: "0"
    nvidia.com/gpu: "4"
---
apiVersion: gpugate.dev/v1alpha1
kind: Queue
metadata:
  creationTimestamp: "2026-12-25T19:30:26Z"
  generation: 1
  name: default
  resourceVersion: "294"
  uid: c75053d2-d390-480f-af07-093553bd2ddf
spec:
  allowPriorityAnnotation: true
  bindTimeout: 2m0s
  parent: company
  policy: Priority
  preemption:
    minRunTime: 15m0s
    reclaim: true
    withinQueue: true
  quotas:
  - deviceClasses:
    - gpu.nvidia.com
    min: "4"
    resource: nvidia.com/gpu
  - min: 500m
    resource: cpu
  recoveryTimeout: 0s
  reserveAfter: 1h0m0s
  scaleUp:
    method: Placeholders
    timeout: 20m0s
  stopPolicy: None
status:
  admitted: 2
  awaitingNodes:
    nvidia.com/gpu: "4"
  conditions:
  - lastTransitionTime: "2026-12-25T19:30:28Z"
    message: ""
    observedGeneration: 1
    reason: AsConfigured
    status: "True"
    type: Valid
  - lastTransitionTime: "2026-12-25T19:30:28Z"
    message: ""
    observedGeneration: 1
    reason: AsConfigured
    status: "True"
    type: CanScaleUp
  pending: 2
  used:
    cpu: "0"
    nvidia.com/gpu: "4"
---
apiVersion: gpugate.dev/v1alpha1
kind: Queue
metadata:
  creationTimestamp: "2026-12-25T19:30:26Z"
  generation: 1
  name: global
  resourceVersion: "298"
  uid: 8afbedff-c595-4baf-b7f3-cf5beeae6a20
spec:
  bindTimeout: 2m0s
  policy: Priority
  recoveryTimeout: 0s
  reserveAfter: 10m0s
  scaleUp:
    method: Placeholders
    timeout: 20m0s
  stopPolicy: None
  workers:
  - east
status:
  admitted: 0
  conditions:
  - lastTransitionTime: "2026-12-25T19:30:28Z"
    message: ""
    observedGeneration: 1
    reason: AsConfigured
    status: "True"
    type: Valid
  - lastTransitionTime: "2026-12-25T19:30:28Z"
    message: ""
    observedGeneration: 1
    reason: AsConfigured
    status: "True"
    type: CanScaleUp
  pending: 1
---
apiVersion: gpugate.dev/v1alpha1
kind: Ticket
metadata:
  creationTimestamp: "2026-12-25T19:30:29Z"
  generation: 2
  labels:
    gpugate.dev/job: claims
    gpugate.dev/queue: default
  name: claims-7936f03455
  namespace: default
  ownerReferences:
  - apiVersion: batch/v1
    controller: true
    kind: Job
    name: claims
    uid: 353aff84-ffd6-404f-a3ab-2fdf9aba0420
  resourceVersion: "250"
  uid: a3596278-f9e6-4212-9ce4-3e84e31bac36
spec:
  jobRef:
    apiVersion: batch/v1
    kind: Job
    name: claims
    uid: 353aff84-ffd6-404f-a3ab-2fdf9aba0420
  priority: 0
  queue: default
  queuedAt: "2026-12-25T19:30:28.000000Z"
status:
  admission:
    admittedAt: "2026-12-25T19:30:29Z"
    id: 8e432640ba
    parents:
    - company
    podSets:
    - name: main
      nodes:
      - name: a
        pods: 1
      perPod:
        devices:
          gpu.nvidia.com: "2"
  conditions:
  - lastTransitionTime: "2026-12-25T19:30:29Z"
    message: queue default admitted 1 pod on node a
    reason: Admitted
    status: "True"
    type: Admitted
  - lastTransitionTime: "2026-12-25T19:30:29Z"
    message: all planned pods were bound
    reason: PodsBound
    status: "True"
    type: PodsScheduled
---
apiVersion: gpugate.dev/v1alpha1
kind: Ticket
metadata:
  creationTimestamp: "2026-12-25T19:30:30Z"
  generation: 1
  labels:
    gpugate.dev/job: grows
    gpugate.dev/queue: default
  name: grows-b4b086af54
  namespace: default
  ownerReferences:
  - apiVersion: batch/v1
    controller: true
    kind: Job
    name: grows
    uid: 367c22ce-bd0a-41fb-af55-b00146e82fa0
  resourceVersion: "277"
  uid: 51c59507-f9ed-4397-a980-e5d2f944eb71
spec:
  jobRef:
    apiVersion: batch/v1
    kind: Job
    name: grows
    uid: 367c22ce-bd0a-41fb-af55-b00146e82fa0
  priority: 0
  queue: default
  queuedAt: "2026-12-25T19:30:30.000000Z"
status:
  conditions:
  - lastTransitionTime: "2026-12-25T19:30:30Z"
    message: 'asked for 2 nodes of pool h100: 0 joined, 0 ready'
    reason: ScalingUp
    status: "False"
    type: Admitted
  scaleUp:
    asked: 2
    attempts: 1
    joined: 0
    pool: h100
    ready: 0
    since: "2026-12-25T19:30:30Z"
---
apiVersion: gpugate.dev/v1alpha1
kind: Ticket
metadata:
  creationTimestamp: "2026-12-25T19:30:30Z"
  generation: 1
  labels:
    gpugate.dev/job: over
    gpugate.dev/queue: default
  name: over-6d0acfbe3d
  namespace: default
  ownerReferences:
  - apiVersion: batch/v1
    controller: true
    kind: Job
    name: over
    uid: d51fe1d7-80e8-40cd-a446-a129a44ab9cf
  resourceVersion: "285"
  uid: 03586cf6-41cc-42af-9eec-378870a51c7a
spec:
  jobRef:
    apiVersion: batch/v1
    kind: Job
    name: over
    uid: d51fe1d7-80e8-40cd-a446-a129a44ab9cf
  priority: 0
  queue: default
  queuedAt: "2026-12-25T19:30:30.000001Z"
status:
  conditions:
  - lastTransitionTime: "2026-12-25T19:30:30Z"
    message: 'quota nvidia.com/gpu of queue company has no room: 4 of 10 are in use;
      the job needs 8'
    reason: QuotaExceeded
    status: "False"
    type: Admitted
---
apiVersion: gpugate.dev/v1alpha1
kind: Ticket
metadata:
  creationTimestamp: "2026-12-25T19:30:29Z"
  generation: 2
  labels:
    gpugate.dev/job: plugin
    gpugate.dev/queue: default
  name: plugin-0c2e19fecc
  namespace: default
  ownerReferences:
  - apiVersion: batch/v1
    controller: true
    kind: Job
    name: plugin
    uid: c71416b6-3c0d-4914-ab7e-b708e11cf305
  resourceVersion: "272"
  uid: 90fca8e0-09c3-4cba-8df2-219830f9089d
spec:
  jobRef:
    apiVersion: batch/v1
    kind: Job
    name: plugin
    uid: c71416b6-3c0d-4914-ab7e-b708e11cf305
  priority: 0
  queue: default
  queuedAt: "2026-12-25T19:30:29.000000Z"
status:
  admission:
    admittedAt: "2026-12-25T19:30:29Z"
    id: 60a8b64e97
    parents:
    - company
    podSets:
    - name: main
      nodes:
      - name: b
        pods: 2
      perPod:
        resources:
          nvidia.com/gpu: "1"
  conditions:
  - lastTransitionTime: "2026-12-25T19:30:29Z"
    message: queue default admitted 2 pods on node b
    reason: Admitted
    status: "True"
    type: Admitted
  - lastTransitionTime: "2026-12-25T19:30:30Z"
    message: all planned pods were bound
    reason: PodsBound
    status: "True"
    type: PodsScheduled
---
apiVersion: gpugate.dev/v1alpha1
kind: Ticket
metadata:
  creationTimestamp: "2026-12-25T19:30:31Z"
  generation: 1
  labels:
    gpugate.dev/job: remote
    gpugate.dev/queue: global
  name: remote-caeff7930f
  namespace: default
  ownerReferences:
  - apiVersion: batch/v1
    controller: true
    kind: Job
    name: remote
    uid: 75341996-d3a0-4d24-9128-4a221420fc64
  resourceVersion: "290"
  uid: 4dd7c0e4-279d-4cc7-9f73-ba127b544577
spec:
  jobRef:
    apiVersion: batch/v1
    kind: Job
    name: remote
    uid: 75341996-d3a0-4d24-9128-4a221420fc64
  priority: 0
  queue: global
  queuedAt: "2026-12-25T19:30:31.000000Z"
status:
  conditions:
  - lastTransitionTime: "2026-12-25T19:30:31Z"
    message: 'no worker can take the job: east (Secret east does not exist in namespace
      gpugate-system, or the controller may not list and watch it)'
    reason: NoFit
    status: "False"
    type: Admitted
  dispatch:
    answers:
    - cluster: east
      message: Secret east does not exist in namespace gpugate-system, or the controller
        may not list and watch it
      verdict: "No"
