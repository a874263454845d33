# A cluster for philly-gangs.csv: a pool that grows from zero to 28 nodes of 8 GPUs, and a Queue for
# each of the trace's teams. Each team is guaranteed some GPUs, and borrows what the others leave idle.
apiVersion: gpugate.dev/v1alpha1
kind: GPUPool
metadata:
  name: h100
spec:
  nodeSelector: {pool: h100}
  maxNodes: 28
  node:
    allocatable: {cpu: "128", memory: 768Gi, nvidia.com/gpu: "8"}
---
apiVersion: gpugate.dev/v1alpha1
kind: Queue
metadata:
  name: all
spec:
  quotas:
  - {resource: nvidia.com/gpu, max: 224}
---
apiVersion: gpugate.dev/v1alpha1
kind: Queue
metadata:
  name: "2869ce"
spec:
  parent: all
  order: ShortFirst
  pools: [h100]
  quotas:
  - {resource: nvidia.com/gpu, min: 48}
---
apiVersion: gpugate.dev/v1alpha1
kind: Queue
metadata:
  name: "7f04ca"
spec:
  parent: all
  order: ShortFirst
  pools: [h100]
  quotas:
  - {resource: nvidia.com/gpu, min: 48}
---
apiVersion: gpugate.dev/v1alpha1
kind: Queue
metadata:
  name: "e13805"
spec:
  parent: all
  order: ShortFirst
  pools: [h100]
  quotas:
  - {resource: nvidia.com/gpu, min: 48}
---
apiVersion: gpugate.dev/v1alpha1
kind: Queue
metadata:
  name: "ee9e8c"
spec:
  parent: all
  order: ShortFirst
  pools: [h100]
  quotas:
  - {resource: nvidia.com/gpu, min: 48}
