---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: queues.gpugate.dev
spec:
  group: gpugate.dev
  names:
    categories:
    - gpugate
    kind: Queue
    listKind: QueueList
    plural: queues
    shortNames:
    - gq
    singular: queue
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.parent
      name: Parent
      type: string
    - jsonPath: .status.pending
      name: Pending
      type: integer
    - jsonPath: .status.admitted
      name: Admitted
      type: integer
    - jsonPath: .status.used
      name: Used
      type: string
    - jsonPath: .status.awaitingNodes
      name: Awaiting Nodes
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Valid")].status
      name: Valid
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Queue admits the jobs labelled with its name, in order, within
          its quotas.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            default: {}
            description: |-
              QueueSpec says who may submit, how much they get and in which order. An empty
              spec is a queue with no limits.
            properties:
              allowPriorityAnnotation:
                description: |-
                  AllowPriorityAnnotation lets jobs set their own priority with the
                  annotation scheduling.x-k8s.io/priority.
                type: boolean
              bindTimeout:
                default: 2m
                description: |-
                  BindTimeout is how long an admitted job's pod may stay unscheduled before the job is
                  requeued.
                type: string
                x-kubernetes-validations:
                - message: must be a positive duration such as 2m
                  rule: duration(self) > duration('0s')
              fairShare:
                description: FairShare says how past use counts when this queue's
                  children share GPUs.
                properties:
                  halfLife:
                    description: HalfLife is the time after which past use counts
                      half. With 0s only present use counts.
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 24h
                      rule: duration(self) >= duration('0s')
                type: object
              kueue:
                description: |-
                  Kueue makes the queue hold Kueue's Workloads until they fit on ready nodes. It excludes quotas, parent, preemption,
                  runTime, moveOffUnhealthy and workers.
                properties:
                  clusterQueues:
                    description: ClusterQueues are those whose Workloads wait for
                      ready nodes.
                    items:
                      maxLength: 253
                      minLength: 1
                      type: string
                    maxItems: 256
                    type: array
                    x-kubernetes-list-type: set
                type: object
              maxPriority:
                description: MaxPriority caps the priority annotation, here and in
                  every Queue below.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              moveOffUnhealthy:
                description: |-
                  MoveOffUnhealthy requeues a job, with no failure counted, when its GPU is fenced
                  or its node unhealthy. The cluster moves jobs off at most one node a minute. It
                  excludes kueue and workers.
                type: boolean
              namespaceSelector:
                description: NamespaceSelector says who may submit. Empty means everyone.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              order:
                default: Age
                description: |-
                  Order sorts jobs of one priority. Age is oldest first. ShortFirst goes by GPUs times
                  expected run time, but a job that has waited reserveAfter goes ahead by age.
                enum:
                - Age
                - ShortFirst
                type: string
              parent:
                description: |-
                  Parent is another Queue, whose quotas also bind this one. A Queue with
                  children takes no jobs.
                maxLength: 63
                type: string
              policy:
                default: Priority
                description: |-
                  Policy says what becomes of the jobs behind one that cannot run. With Priority they
                  may start first; with Block they wait.
                enum:
                - Priority
                - Block
                type: string
              pools:
                description: |-
                  Pools are the GPUPools to use and to grow, best first. Empty means any
                  node and any pool.
                items:
                  type: string
                maxItems: 64
                type: array
                x-kubernetes-list-type: set
              preemption:
                description: Preemption says whom this queue's jobs may evict.
                properties:
                  minRunTime:
                    description: MinRunTime is how long after its admission a job
                      is safe from preemption.
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 15m
                      rule: duration(self) >= duration('0s')
                  reclaim:
                    description: Reclaim lets a job within its queue's min evict jobs
                      that borrow.
                    type: boolean
                  withinQueue:
                    description: WithinQueue lets a job evict lower-priority jobs
                      of the same queue.
                    type: boolean
                type: object
              quotas:
                description: |-
                  Quotas limit and guarantee resources. A job is charged to every entry that
                  matches. What none matches is unlimited.
                items:
                  description: Quota limits and guarantees one resource.
                  properties:
                    deviceClasses:
                      description: |-
                        DeviceClasses are the classes whose claimed devices count as this
                        resource, besides classes with that extendedResourceName.
                      items:
                        type: string
                      maxItems: 32
                      type: array
                      x-kubernetes-list-type: set
                    lendingLimit:
                      anyOf:
                      - type: integer
                      - type: string
                      description: |-
                        LendingLimit is how much of min others may borrow. The rest is kept free
                        under the max that a parent has for the same resource.
                      maxLength: 64
                      pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - message: must not be negative
                        rule: '!string(self).startsWith(''-'')'
                    max:
                      anyOf:
                      - type: integer
                      - type: string
                      description: 'Max is the limit: no job is admitted that would
                        exceed it. Unset means no limit.'
                      maxLength: 32
                      pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - message: must not be negative
                        rule: '!string(self).startsWith(''-'')'
                    min:
                      anyOf:
                      - type: integer
                      - type: string
                      description: |-
                        Min is the guarantee. Others may borrow it while it is unused, and preemption.reclaim
                        takes it back.
                      maxLength: 32
                      pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - message: must not be negative
                        rule: '!string(self).startsWith(''-'')'
                    name:
                      description: Name is the key in the Queue's status. It defaults
                        to the resource.
                      maxLength: 128
                      minLength: 1
                      type: string
                    nodeSelector:
                      additionalProperties:
                        type: string
                      description: NodeSelector limits the quota to pods placed on
                        nodes with these labels.
                      type: object
                    resource:
                      description: Resource is what is counted, such as nvidia.com/gpu,
                        cpu or memory.
                      maxLength: 128
                      minLength: 1
                      type: string
                  required:
                  - resource
                  type: object
                  x-kubernetes-validations:
                  - message: min must not be above max
                    rule: '!has(self.min) || !has(self.max) || string(self.min).matches(''[eE].?0*[1-9]....'')
                      || string(self.max).matches(''[eE].?0*[1-9]....'') || !isQuantity(string(self.min))
                      || !isQuantity(string(self.max)) || !quantity(string(self.min)).isGreaterThan(quantity(string(self.max)))'
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
                x-kubernetes-validations:
                - message: quota names must be unique; a quota with no name is named
                    after its resource
                  rule: 'self.all(a, self.exists_one(b, (has(a.name) ? a.name : a.resource)
                    == (has(b.name) ? b.name : b.resource)))'
              recoveryTimeout:
                default: 0s
                description: RecoveryTimeout is how long a job may wait to replace
                  a lost node.
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 5m
                  rule: duration(self) >= duration('0s')
              reserveAfter:
                description: |-
                  ReserveAfter is how long the queue's first job waits before nodes are kept for it
                  as they come free. Unset, it is about three times the run time of the queue's jobs.
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 10m
                  rule: duration(self) >= duration('0s')
              runTime:
                description: RunTime limits how long jobs run, here and in every Queue
                  below.
                properties:
                  default:
                    description: Default is the limit of a job that states none.
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 8h
                      rule: duration(self) >= duration('0s')
                  max:
                    description: Max caps every job's limit.
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 72h
                      rule: duration(self) >= duration('0s')
                  onExpiry:
                    description: |-
                      OnExpiry is Hold, the default, or Requeue, which sends the job to the
                      back of its queue.
                    enum:
                    - Hold
                    - Requeue
                    type: string
                type: object
              scaleUp:
                default: {}
                description: ScaleUp says how jobs that lack only nodes ask for them.
                properties:
                  method:
                    default: Placeholders
                    description: Method is the signal that the autoscaler gets.
                    enum:
                    - Placeholders
                    - ProvisioningRequest
                    - None
                    type: string
                  parameters:
                    additionalProperties:
                      type: string
                    description: Parameters are passed on in each ProvisioningRequest.
                    maxProperties: 100
                    type: object
                  provisioningClassName:
                    description: |-
                      ProvisioningClassName is the class of each ProvisioningRequest. It
                      defaults to best-effort-atomic-scale-up.autoscaling.x-k8s.io.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  timeout:
                    default: 20m
                    description: Timeout is how long one attempt waits for its nodes
                      to be ready.
                    type: string
                    x-kubernetes-validations:
                    - message: must be a positive duration such as 20m
                      rule: duration(self) > duration('0s')
                type: object
              spanPools:
                description: |-
                  SpanPools lets one job's pods run in several of the queue's pools. A job with
                  gpugate.dev/min-pods always may.
                type: boolean
              stopPolicy:
                default: None
                description: |-
                  StopPolicy stops admission here and in every Queue below: Hold lets
                  running jobs finish, HoldAndDrain suspends them.
                enum:
                - None
                - Hold
                - HoldAndDrain
                type: string
              waitForPodsScheduled:
                description: WaitForPodsScheduled admits one job at a time, until
                  its pods are bound.
                type: boolean
              weight:
                anyOf:
                - type: integer
                - type: string
                description: |-
                  Weight is the queue's share, relative to its siblings, of the GPUs that they use
                  beyond their guarantees. Unset, it is the number of its guaranteed GPUs, or else 1.
                maxLength: 64
                pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must not be negative
                  rule: '!string(self).startsWith(''-'')'
              workers:
                description: |-
                  Workers are the WorkerClusters that run its jobs, best first. Empty means this
                  cluster.
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                maxItems: 32
                type: array
                x-kubernetes-list-type: set
            type: object
            x-kubernetes-validations:
            - message: kueue.clusterQueues excludes workers
              rule: size(self.?kueue.?clusterQueues.orValue([])) == 0 || size(self.?workers.orValue([]))
                == 0
            - message: 'kueue.clusterQueues excludes quotas and parent: Kueue keeps
                the quota'
              rule: size(self.?kueue.?clusterQueues.orValue([])) == 0 || (size(self.?quotas.orValue([]))
                == 0 && !has(self.parent))
            - message: 'kueue.clusterQueues excludes preemption: set that on the ClusterQueue'
              rule: size(self.?kueue.?clusterQueues.orValue([])) == 0 || !(self.?preemption.?withinQueue.orValue(false)
                || self.?preemption.?reclaim.orValue(false))
            - message: 'runTime excludes kueue.clusterQueues and workers: set the
                limit where the jobs are run'
              rule: '!has(self.runTime) || size(self.?kueue.?clusterQueues.orValue([]))
                + size(self.?workers.orValue([])) == 0'
            - message: 'moveOffUnhealthy excludes kueue.clusterQueues and workers:
                it moves only jobs whose pods this Queue places'
              rule: '!self.?moveOffUnhealthy.orValue(false) || size(self.?kueue.?clusterQueues.orValue([]))
                + size(self.?workers.orValue([])) == 0'
          status:
            description: QueueStatus covers the queue and every queue below it.
            properties:
              admitted:
                description: Admitted counts the jobs that hold quota.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              avoidedNodes:
                description: |-
                  AvoidedNodes are nodes on which several jobs failed in a row, the last of them from
                  this queue. Every queue tries them last.
                items:
                  description: AvoidedNode is a node that is used only when no other
                    has room.
                  properties:
                    message:
                      description: Message says what failed there.
                      type: string
                    name:
                      description: Name is the node's name.
                      type: string
                    until:
                      description: Until is when the node is used as any other again,
                        unless more jobs fail.
                      format: date-time
                      pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$
                      type: string
                  required:
                  - message
                  - name
                  - until
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              awaitingNodes:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  maxLength: 64
                  pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                  x-kubernetes-int-or-string: true
                description: AwaitingNodes is what the jobs that wait for new nodes
                  will use. It is not part of used.
                type: object
              conditions:
                description: Conditions are Valid and CanScaleUp.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              history:
                description: History is what gpugate remembers of this queue's past.
                properties:
                  all:
                    description: All covers all of the queue's jobs.
                    properties:
                      count:
                        description: Count is how many jobs there were.
                        format: int32
                        maximum: 2147483647
                        minimum: -2147483648
                        type: integer
                      key:
                        description: Key is a hash of the jobs' namespace and size.
                        type: string
                      meanSeconds:
                        description: MeanSeconds is their mean run time.
                        format: int32
                        maximum: 2147483647
                        minimum: -2147483648
                        type: integer
                      rmsSeconds:
                        description: RMSSeconds is its root mean square.
                        format: int32
                        maximum: 2147483647
                        minimum: -2147483648
                        type: integer
                    required:
                    - count
                    - meanSeconds
                    - rmsSeconds
                    type: object
                  borrowed:
                    description: Borrowed is the past use beyond the guarantee. It
                      is set under a parent with a halfLife.
                    properties:
                      at:
                        description: At is when the number last changed.
                        format: date-time
                        pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$
                        type: string
                      average:
                        anyOf:
                        - type: integer
                        - type: string
                        description: Average is the average up to then.
                        maxLength: 64
                        pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                        x-kubernetes-int-or-string: true
                      current:
                        anyOf:
                        - type: integer
                        - type: string
                        description: Current is the number since then.
                        maxLength: 64
                        pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                        x-kubernetes-int-or-string: true
                    required:
                    - at
                    - average
                    - current
                    type: object
                  runTimes:
                    description: RunTimes has one entry for each namespace and job
                      size, most recent first.
                    items:
                      description: RunTimes sums up how long some jobs ran. Recent
                        ones count most.
                      properties:
                        count:
                          description: Count is how many jobs there were.
                          format: int32
                          maximum: 2147483647
                          minimum: -2147483648
                          type: integer
                        key:
                          description: Key is a hash of the jobs' namespace and size.
                          type: string
                        meanSeconds:
                          description: MeanSeconds is their mean run time.
                          format: int32
                          maximum: 2147483647
                          minimum: -2147483648
                          type: integer
                        rmsSeconds:
                          description: RMSSeconds is its root mean square.
                          format: int32
                          maximum: 2147483647
                          minimum: -2147483648
                          type: integer
                      required:
                      - count
                      - meanSeconds
                      - rmsSeconds
                      type: object
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              pending:
                description: Pending counts the jobs that wait.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              used:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  maxLength: 64
                  pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                  x-kubernetes-int-or-string: true
                description: Used is what admitted jobs hold, by quota name.
                type: object
            type: object
        type: object
        x-kubernetes-validations:
        - message: a Queue's name is used as a label value, so it has at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
