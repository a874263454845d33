stamps:
  gang:
  - '{"job":"gang/1","podSet":"main","queues":["fixed"],"node":"a","usage":{"devices":{"gpu.nvidia.com":"8"}},"releasedAt":"2030-01-01T00:00:00Z"}'
  - '{"job":"gang/1","podSet":"main","queues":["fixed"],"node":"b","usage":{"devices":{"gpu.nvidia.com":"8"}},"releasedAt":"2030-01-01T00:00:00Z"}'
  victim:
  - '{"job":"victim/3","podSet":"main","queues":["fixed"],"node":"c","usage":{"devices":{"gpu.nvidia.com":"8"}},"releasedAt":"2030-01-01T00:00:00Z"}'
tickets:
- metadata:
    labels:
      gpugate.dev/job: gang
      gpugate.dev/queue: fixed
    name: gang-5687fb3f08
    namespace: default
  spec:
    jobRef:
      apiVersion: batch/v1
      kind: Job
      name: gang
      uid: gang/1
    priority: 9
    queue: fixed
    queuedAt: "2030-01-01T00:00:00.000000Z"
  status:
    admission:
      admittedAt: "2030-01-01T00:00:00Z"
      id: 374d8515a0
      podSets:
      - name: main
        nodes:
        - name: a
          pods: 1
        - name: b
          pods: 1
        perPod:
          devices:
            gpu.nvidia.com: "8"
    conditions:
    - lastTransitionTime: "2030-01-01T00:00:00Z"
      message: queue fixed admitted 2 pods on 2 nodes
      reason: Admitted
      status: "True"
      type: Admitted
    - lastTransitionTime: "2030-01-01T00:00:00Z"
      message: all planned pods were bound
      reason: PodsBound
      status: "True"
      type: PodsScheduled
- metadata:
    labels:
      gpugate.dev/job: victim
      gpugate.dev/queue: fixed
    name: victim-18994824a8
    namespace: default
  spec:
    jobRef:
      apiVersion: batch/v1
      kind: Job
      name: victim
      uid: victim/3
    priority: 0
    queue: fixed
    queuedAt: "2030-01-01T00:00:00.000001Z"
  status:
    conditions:
    - lastTransitionTime: "2030-01-01T00:11:00Z"
      message: preempted by job default/urgent, whose priority 5 is higher than 0
      reason: Preempted
      status: "False"
      type: Admitted
    evictions:
      by: default/urgent
      count: 1
      lastReason: Preempted
- metadata:
    labels:
      gpugate.dev/job: z-gang
      gpugate.dev/queue: fixed
    name: z-gang-81e6df52b7
    namespace: default
  spec:
    jobRef:
      apiVersion: batch/v1
      kind: Job
      name: z-gang
      uid: z-gang/5
    priority: 0
    queue: fixed
    queuedAt: "2030-01-01T00:00:00.000002Z"
  status:
    conditions:
    - lastTransitionTime: "2030-01-01T00:00:00Z"
      message: '0 of 2 pods fit; 3 nodes: 3 have fewer than 8 free gpu.nvidia.com
        devices; nearest miss: a needs 8 more free gpu.nvidia.com devices'
      reason: NoFit
      status: "False"
      type: Admitted
    reserving: true
- metadata:
    labels:
      gpugate.dev/job: y-small
      gpugate.dev/queue: fixed
    name: y-small-2e4acc224f
    namespace: default
  spec:
    jobRef:
      apiVersion: batch/v1
      kind: Job
      name: y-small
      uid: y-small/7
    priority: 0
    queue: fixed
    queuedAt: "2030-01-01T00:00:00.000003Z"
  status:
    conditions:
    - lastTransitionTime: "2030-01-01T00:00:00Z"
      message: '0 of 1 pod fits; 3 nodes: 3 have fewer than 8 free gpu.nvidia.com
        devices; nearest miss: a needs 8 more free gpu.nvidia.com devices; room is
        kept for job default/z-gang, which has waited longer than reserveAfter'
      reason: NoFit
      status: "False"
      type: Admitted
- metadata:
    labels:
      gpugate.dev/job: x-small
      gpugate.dev/queue: fixed
    name: x-small-10a8305163
    namespace: default
  spec:
    jobRef:
      apiVersion: batch/v1
      kind: Job
      name: x-small
      uid: x-small/9
    priority: 0
    queue: fixed
    queuedAt: "2030-01-01T00:00:00.000004Z"
  status:
    conditions:
    - lastTransitionTime: "2030-01-01T00:00:00Z"
      message: '0 of 1 pod fits; 3 nodes: 3 have fewer than 8 free gpu.nvidia.com
        devices; nearest miss: a needs 8 more free gpu.nvidia.com devices; room is
        kept for job default/z-gang, which has waited longer than reserveAfter'
      reason: NoFit
      status: "False"
      type: Admitted
- metadata:
    labels:
      gpugate.dev/job: grower
      gpugate.dev/queue: growing
    name: grower-b56914f480
    namespace: default
  spec:
    jobRef:
      apiVersion: batch/v1
      kind: Job
      name: grower
      uid: grower/11
    priority: 0
    queue: growing
    queuedAt: "2030-01-01T00:00:00.000005Z"
  status:
    conditions:
    - lastTransitionTime: "2030-01-01T00:00:00Z"
      message: 'asked for 1 node of pool cloud: 0 joined, 0 ready'
      reason: ScalingUp
      status: "False"
      type: Admitted
    scaleUp:
      asked: 1
      attempts: 1
      joined: 0
      pool: cloud
      ready: 0
      since: "2030-01-01T00:00:00Z"
- metadata:
    labels:
      gpugate.dev/job: urgent
      gpugate.dev/queue: fixed
    name: urgent-ea5d44890e
    namespace: default
  spec:
    jobRef:
      apiVersion: batch/v1
      kind: Job
      name: urgent
      uid: urgent/18
    priority: 5
    queue: fixed
    queuedAt: "2030-01-01T00:11:00.000000Z"
  status:
    conditions:
    - lastTransitionTime: "2030-01-01T00:11:00Z"
      message: room is kept for the job while the pods that had it exit
      reason: NoFit
      status: "False"
      type: Admitted
    preempting: true
