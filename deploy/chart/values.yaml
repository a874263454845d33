# No image is published yet: docs/install.md says how to build and push one.
image:
  repository: localhost/gpugate
  # Defaults to the chart's appVersion. A digest takes its place.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets, which must exist in both namespaces.
  pullSecrets: []

# The chart runs in two namespaces of its own, so that each has its own Pod Security level.
# Keep the release elsewhere, such as in kube-system: Helm cannot label a release's own namespace.
namespaces:
  create: true
  # Restricted. It also holds the placeholders.
  controller: gpugate-system
  # Privileged.
  probe: gpugate-probe

# The nodes that get the probe and the default rule. They must match every entry.
gpuNodes:
- {key: nvidia.com/gpu.present, operator: In, values: ["true"]}

# Adds a ResourceQuota for the system priority classes, which GKE asks for.
criticalPodsQuota: false

controller:
  replicas: 2
  # How many replicas a drain may evict at once. With 1, it waits until the other has found a node.
  maxUnavailable: 100%
  priorityClassName: system-cluster-critical
  resources:
    # The memory is for 5,000 nodes, 50,000 pods and 10,000 jobs. See docs/performance.md.
    requests: {cpu: 200m, memory: 1Gi}
  nodeSelector: {}
  # Besides those for the default rule's two taints, which the chart adds.
  tolerations: []
  podAnnotations: {}
  # Further flags of `gpugate controller`, such as --max-placeholders=500.
  extraArgs: []

# The part of the controller that lifts and sets taints.
readiness:
  enabled: true
  # Lets any rule use onStartupTimeout: DeleteNode. Implied if the default rule does.
  allowDeleteNode: false
  defaultRule:
    create: true
    name: nvidia-gpu
    # A ReadinessRule's spec. Without a nodeSelector it selects gpuNodes.
    spec:
      conditions:
      - {type: nvidia.com/GPUReady, requiredStatus: "True"}
      taint: {key: readiness.k8s.io/nvidia-gpu-not-ready, value: pending, effect: NoSchedule}
      enforcementMode: continuous
      requireDevices: true
      staleAfter: 15m

# The DaemonSet that checks GPUs and publishes the condition nvidia.com/GPUReady.
probe:
  enabled: true
  priorityClassName: system-node-critical
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  tolerations:
  - operator: Exists
  podAnnotations: {}
  # Further flags of `gpugate-probe run`, such as --expected-gpus=8.
  extraArgs: []
  env: []

# The part of the controller that queues jobs, and the policies that hold them.
admission:
  enabled: true
  defaultQueue:
    create: true
    name: default
    # A Queue's spec. Empty means no limits. With requireQueue it needs a max for GPUs or a namespaceSelector, or no Queue is made.
    spec: {}
  # What the cluster's policies demand of the pods that ask an autoscaler for nodes. They never run.
  placeholders:
    image: registry.k8s.io/pause:3.10
    # Also their limits, such as {cpu: 1m, memory: 8Mi}.
    requests: {}
    labels: {}
    # Cluster Autoscaler ignores pods below priority -10.
    priorityClassName: ""
  # Groups that may read every Queue's quota and use, such as system:authenticated. Queues name no job.
  queueReaders: []
  # Further kinds of job. Each gets its RBAC and its place in the policies.
  jobKinds: []
  elasticQuota:
    # Each ElasticQuota in these namespaces yields a Queue, and koord-queue's label then names a queue.
    namespaces: []
  kueue:
    enabled: false
    # Where jobs with Kueue's label are gated, as the matchExpressions of a namespace selector. Empty means everywhere.
    gatedNamespaces: []
    # Copies of these two lists under `resources` in Kueue's configuration.
    excludeResourcePrefixes: []
    deviceClassMappings: []
  # Makes this cluster a manager of WorkerClusters, and lets the controller read its namespace's Secrets.
  dispatch:
    enabled: false
    # Let a worker's kubeconfig run a program, or read files, in the controller's container.
    allowExecPlugins: false
    allowFilePaths: false
    # How long a reachable worker may take to evaluate a job, or to act on it.
    answerTimeout: 15s
  # Refuses GPU workloads that name no queue.
  requireQueue:
    enabled: false
    namespaces:
    - {key: gpugate.dev/require-queue, operator: In, values: ["true"]}
    # Extended resources that count as GPUs, by the start of their name.
    resourcePrefixes: [nvidia.com/, deviceclass.resource.kubernetes.io/]
    # A policy cannot see what a ResourceClaim asks for, so every claim counts, or none.
    claims: true

monitoring:
  # A PodMonitor and a PrometheusRule, for the Prometheus Operator.
  podMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Labels by which Prometheus selects the first two.
  labels: {}
