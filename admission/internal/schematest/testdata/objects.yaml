# One object of each kind, with every list and map filled so that the test can reach the fields inside.
apiVersion: gpugate.dev/v1alpha1
kind: Queue
metadata: {name: default}
spec:
  parent: company
  preemption: {withinQueue: true, reclaim: true}
  quotas:
  - {resource: nvidia.com/gpu, deviceClasses: [gpu.nvidia.com], min: 1, max: 64}
status:
  used: {nvidia.com/gpu: 1}
  awaitingNodes: {nvidia.com/gpu: 1}
  conditions:
  - {type: Admitted, status: "True", reason: Admitted, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}
---
apiVersion: gpugate.dev/v1alpha1
kind: GPUPool
metadata: {name: shared}
spec:
  nodeSelector: {pool: shared}
  maxNodes: 8
  node: &shape
    allocatable: {cpu: 64, memory: 512Gi}
    taints: [{key: slow, effect: PreferNoSchedule}]
    counterSets: [{driver: gpu.nvidia.com, name: board, counters: {memory: 160Gi}}]
    devices:
    - driver: gpu.nvidia.com
      count: 2
      allowMultipleAllocations: true
      attributes: {type: {string: gpu}, zindex: {int: 1}}
      consumesCounters: {board: {memory: 80Gi}}
      capacity:
        memory: {value: 80Gi, requestPolicy: {default: 10Gi, validRange: {min: 10Gi, step: 10Gi, max: 80Gi}}}
        slots: {value: 8, requestPolicy: {default: 1, validValues: [1, 2]}}
status:
  node: *shape
  conditions:
  - {type: ShapeKnown, status: "True", reason: Declared, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}
---
apiVersion: gpugate.dev/v1alpha1
kind: ReadinessRule
metadata: {name: nvidia-gpu}
spec:
  nodeSelector: {matchLabels: {nvidia.com/gpu.present: "true"}}
  conditions: [{type: nvidia.com/GPUReady, requiredStatus: "True"}]
  taint: {key: readiness.k8s.io/nvidia-gpu-not-ready, effect: NoSchedule}
  enforcementMode: continuous
status:
  conditions:
  - {type: Valid, status: "True", reason: AsConfigured, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}
---
apiVersion: gpugate.dev/v1alpha1
kind: WorkerCluster
metadata: {name: east}
spec: {kubeconfigSecret: east}
status:
  conditions:
  - {type: Reachable, status: "True", reason: Connected, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}
---
apiVersion: gpugate.dev/v1alpha1
kind: Ticket
metadata: {name: job-running, namespace: default}
spec:
  queue: default
  queuedAt: "2026-01-01T00:00:00.000000Z"
  jobRef: {apiVersion: batch/v1, kind: Job, name: running, uid: running}
status:
  conditions:
  - {type: Admitted, status: "True", reason: Admitted, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}
  admission:
    id: a
    admittedAt: "2026-01-01T00:00:00Z"
    podSets:
    - name: main
      perPod: {resources: {cpu: 1}, devices: {gpu.nvidia.com: 1}, claims: [{name: c, devices: {gpu.nvidia.com: 1}}]}
      nodes: [{name: a, pods: 1}]
  scaleUp:
    pool: shared
    failures: [{pool: other, message: none left, notBefore: "2026-01-01T00:00:00Z"}]
  evictions: {count: 1, lastReason: BindTimeout}
---
apiVersion: gpugate.dev/v1alpha1
kind: Ticket
metadata: {name: job-remote, namespace: default}
spec:
  queue: global
  queuedAt: "2026-01-01T00:00:00.000000Z"
  jobRef: {apiVersion: batch/v1, kind: Job, name: remote, uid: remote}
status:
  dispatch:
    setbacks: [{cluster: east, reason: BindTimeout, count: 1, notBefore: "2026-01-01T00:00:00Z"}]
    choice:
      cluster: east
      id: b
      verdict: Fits
      phase: Offered
      chosenAt: "2026-01-01T00:00:00Z"
      charges: [{pods: 1, perPod: {resources: {cpu: 1}, devices: {gpu.nvidia.com: 1}}}]
