---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: tickets.gpugate.dev
spec:
  group: gpugate.dev
  names:
    categories:
    - gpugate
    kind: Ticket
    listKind: TicketList
    plural: tickets
    singular: ticket
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.jobRef.name
      name: Job
      type: string
    - jsonPath: .spec.queue
      name: Queue
      type: string
    - jsonPath: .spec.priority
      name: Priority
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Admitted")].status
      name: Admitted
      type: string
    - jsonPath: .status.conditions[?(@.type=="Admitted")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.position
      name: Position
      type: integer
    - jsonPath: .status.expectedStart.likely
      name: Likely Start
      type: string
    - jsonPath: .status.expectedStart.latest
      name: Latest Start
      type: string
    - jsonPath: .status.conditions[?(@.type=="Admitted")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          Ticket is the record of one queued job: why it waits, or what it holds. The
          job owns it and only gpugate writes it. It has no status subresource, so that
          one write records a whole decision and a backup restores it.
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
            description: TicketSpec names a job and its place in line.
            properties:
              jobRef:
                description: JobRef is the job, in the Ticket's namespace.
                properties:
                  apiVersion:
                    description: APIVersion is the job's group and version.
                    type: string
                  kind:
                    description: Kind is the job's kind.
                    type: string
                  name:
                    description: Name is the job's name.
                    type: string
                  uid:
                    description: UID tells the job from an earlier one of the same
                      name.
                    type: string
                required:
                - apiVersion
                - kind
                - name
                - uid
                type: object
              priority:
                description: Priority orders the job within its queue, highest first.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              queue:
                description: Queue is the Queue that the job waits in, or is charged
                  to.
                type: string
              queuedAt:
                description: |-
                  QueuedAt orders jobs of one priority, earliest first. It is finer than the
                  job's creation time. An evicted job keeps it, unless it reached its time limit.
                format: date-time
                pattern: ^[-0-9]{10}T[0-9:]{8}\.[0-9]{6}(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$
                type: string
            required:
            - jobRef
            - queue
            type: object
          status:
            description: TicketStatus is what gpugate has decided about a job.
            properties:
              admission:
                description: Admission is what the job holds. It is set only while
                  the job is admitted.
                properties:
                  admittedAt:
                    description: AdmittedAt is when the job got its quota.
                    format: date-time
                    pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$
                    type: string
                  cluster:
                    description: |-
                      Cluster is the WorkerCluster that runs the job and has the nodes below, or
                      empty for this cluster.
                    type: string
                  expiresAt:
                    description: ExpiresAt is when the job reaches its time limit,
                      if it has one.
                    format: date-time
                    pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$
                    type: string
                  id:
                    description: ID tells this admission from the job's earlier ones.
                    type: string
                  parents:
                    description: |-
                      Parents are the Queues above the job's, nearest first. They stay charged
                      if its own Queue is deleted.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  podSets:
                    description: PodSets has one entry for each of the job's pod shapes.
                    items:
                      description: PodSetAdmission places the pods of one shape.
                      properties:
                        name:
                          description: 'Name is the pod set''s name: "main" for a
                            Job.'
                          type: string
                        nodes:
                          description: Nodes says how many pods go on which node.
                          items:
                            description: NodeAssignment is a number of pods planned
                              on one node.
                            properties:
                              name:
                                description: Name is the node's name.
                                type: string
                              perPod:
                                description: |-
                                  PerPod replaces the pod set's charge for these pods, where a claim's
                                  alternatives or its mode All make it depend on the node.
                                properties:
                                  claims:
                                    description: |-
                                      Claims are the named ResourceClaims that the pod uses. Each is charged
                                      once, however many pods and jobs share it.
                                    items:
                                      description: ClaimUsage is what one named ResourceClaim
                                        is charged.
                                      properties:
                                        devices:
                                          additionalProperties:
                                            anyOf:
                                            - type: integer
                                            - type: string
                                            maxLength: 64
                                            pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                            x-kubernetes-int-or-string: true
                                          description: Devices counts the claim's
                                            devices by DeviceClass.
                                          type: object
                                        name:
                                          description: Name is the claim's name, in
                                            the job's namespace.
                                          type: string
                                      required:
                                      - name
                                      type: object
                                    type: array
                                    x-kubernetes-list-map-keys:
                                    - name
                                    x-kubernetes-list-type: map
                                  devices:
                                    additionalProperties:
                                      anyOf:
                                      - type: integer
                                      - type: string
                                      maxLength: 64
                                      pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                      x-kubernetes-int-or-string: true
                                    description: |-
                                      Devices counts the devices of the pod's own claims by DeviceClass. A share
                                      of a device is a fraction.
                                    type: object
                                  resources:
                                    additionalProperties:
                                      anyOf:
                                      - type: integer
                                      - type: string
                                      maxLength: 64
                                      pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                      x-kubernetes-int-or-string: true
                                    description: |-
                                      Resources are the pod's effective requests, extended resources included,
                                      whether a device plugin or DRA serves them.
                                    type: object
                                type: object
                              pods:
                                description: Pods is how many pods go there.
                                format: int32
                                maximum: 65536
                                minimum: -2147483648
                                type: integer
                            required:
                            - name
                            - pods
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        perPod:
                          description: PerPod is what each pod is charged.
                          properties:
                            claims:
                              description: |-
                                Claims are the named ResourceClaims that the pod uses. Each is charged
                                once, however many pods and jobs share it.
                              items:
                                description: ClaimUsage is what one named ResourceClaim
                                  is charged.
                                properties:
                                  devices:
                                    additionalProperties:
                                      anyOf:
                                      - type: integer
                                      - type: string
                                      maxLength: 64
                                      pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                      x-kubernetes-int-or-string: true
                                    description: Devices counts the claim's devices
                                      by DeviceClass.
                                    type: object
                                  name:
                                    description: Name is the claim's name, in the
                                      job's namespace.
                                    type: string
                                required:
                                - name
                                type: object
                              type: array
                              x-kubernetes-list-map-keys:
                              - name
                              x-kubernetes-list-type: map
                            devices:
                              additionalProperties:
                                anyOf:
                                - type: integer
                                - type: string
                                maxLength: 64
                                pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                x-kubernetes-int-or-string: true
                              description: |-
                                Devices counts the devices of the pod's own claims by DeviceClass. A share
                                of a device is a fraction.
                              type: object
                            resources:
                              additionalProperties:
                                anyOf:
                                - type: integer
                                - type: string
                                maxLength: 64
                                pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                x-kubernetes-int-or-string: true
                              description: |-
                                Resources are the pod's effective requests, extended resources included,
                                whether a device plugin or DRA serves them.
                              type: object
                          type: object
                      required:
                      - name
                      - nodes
                      - perPod
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  recoveringSince:
                    description: RecoveringSince is set while the job waits to replace
                      a lost node.
                    format: date-time
                    pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$
                    type: string
                  surplusPods:
                    description: SurplusPods are the UIDs of the pods that the job
                      last gave up to a preemptor.
                    items:
                      description: |-
                        UID is a type that holds unique ID values, including UUIDs.  Because we
                        don't ONLY use UUIDs, this is an alias to string.  Being a type captures
                        intent and helps make sure that UIDs and names do not get conflated.
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                required:
                - admittedAt
                type: object
              conditions:
                description: Conditions are Admitted, PodsScheduled and WantsMorePods.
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
              dispatch:
                description: Dispatch is set once workers have been asked about the
                  job.
                properties:
                  answers:
                    description: Answers are the workers' evaluations, while the job
                      looks for one.
                    items:
                      description: WorkerAnswer is one worker's evaluation.
                      properties:
                        cluster:
                          description: Cluster is the WorkerCluster's name.
                          type: string
                        message:
                          description: Message gives the cause.
                          type: string
                        verdict:
                          description: Verdict is empty until the worker has answered.
                          type: string
                      required:
                      - cluster
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - cluster
                    x-kubernetes-list-type: map
                  choice:
                    description: Choice is the one worker that may act for the job.
                    properties:
                      charges:
                        description: |-
                          Charges are what the job counts for in this cluster's quotas: an estimate
                          until the worker has admitted it.
                        items:
                          description: DispatchCharge is a number of like pods on
                            a worker.
                          properties:
                            nodeSelector:
                              additionalProperties:
                                type: string
                              description: NodeSelector is the pods' own. They count
                                against every quota that it does not rule out.
                              type: object
                            perPod:
                              description: PerPod is what each is charged.
                              properties:
                                claims:
                                  description: |-
                                    Claims are the named ResourceClaims that the pod uses. Each is charged
                                    once, however many pods and jobs share it.
                                  items:
                                    description: ClaimUsage is what one named ResourceClaim
                                      is charged.
                                    properties:
                                      devices:
                                        additionalProperties:
                                          anyOf:
                                          - type: integer
                                          - type: string
                                          maxLength: 64
                                          pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                          x-kubernetes-int-or-string: true
                                        description: Devices counts the claim's devices
                                          by DeviceClass.
                                        type: object
                                      name:
                                        description: Name is the claim's name, in
                                          the job's namespace.
                                        type: string
                                    required:
                                    - name
                                    type: object
                                  type: array
                                  x-kubernetes-list-map-keys:
                                  - name
                                  x-kubernetes-list-type: map
                                devices:
                                  additionalProperties:
                                    anyOf:
                                    - type: integer
                                    - type: string
                                    maxLength: 64
                                    pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                    x-kubernetes-int-or-string: true
                                  description: |-
                                    Devices counts the devices of the pod's own claims by DeviceClass. A share
                                    of a device is a fraction.
                                  type: object
                                resources:
                                  additionalProperties:
                                    anyOf:
                                    - type: integer
                                    - type: string
                                    maxLength: 64
                                    pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                    x-kubernetes-int-or-string: true
                                  description: |-
                                    Resources are the pod's effective requests, extended resources included,
                                    whether a device plugin or DRA serves them.
                                  type: object
                              type: object
                            pods:
                              description: Pods is how many there are.
                              format: int32
                              maximum: 2147483647
                              minimum: -2147483648
                              type: integer
                          required:
                          - perPod
                          - pods
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      chosenAt:
                        description: ChosenAt is when that was.
                        format: date-time
                        pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$
                        type: string
                      cluster:
                        description: Cluster is the WorkerCluster's name.
                        type: string
                      id:
                        description: ID tells this dispatch from the job's earlier
                          ones. The copy carries it.
                        type: string
                      parents:
                        description: Parents are the Queues above the job's, nearest
                          first.
                        items:
                          type: string
                        type: array
                        x-kubernetes-list-type: atomic
                      phase:
                        description: Phase is Offered, Withdrawing, Admitted, Stopping
                          or Finished.
                        type: string
                      verdict:
                        description: Verdict is the one that the worker was chosen
                          for.
                        type: string
                    required:
                    - chosenAt
                    - cluster
                    - id
                    - phase
                    - verdict
                    type: object
                  preemptAfter:
                    description: PreemptAfter is when the job may preempt again, after
                      no worker took it.
                    format: date-time
                    pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$
                    type: string
                  setbacks:
                    description: Setbacks are each chosen worker's latest failure.
                    items:
                      description: WorkerSetback is a dispatch that ended on the worker's
                        side.
                      properties:
                        cluster:
                          description: Cluster is the WorkerCluster's name.
                          type: string
                        count:
                          description: Count is how many setbacks the job has had
                            there.
                          format: int32
                          maximum: 2147483647
                          minimum: -2147483648
                          type: integer
                        notBefore:
                          description: |-
                            NotBefore is when the worker may buy nodes or evict for the job again, or, after
                            BindTimeout or WorkerLost, run it at all. A copy that vanished is charged until then.
                          format: date-time
                          pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$
                          type: string
                        reason:
                          description: Reason is a reason of Admitted=False.
                          type: string
                      required:
                      - cluster
                      - count
                      - notBefore
                      - reason
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - cluster
                    x-kubernetes-list-type: map
                type: object
              evaluation:
                description: Evaluation is what would happen to a job with gpugate.dev/evaluate-only.
                properties:
                  explanation:
                    description: Explanation is set once, if the annotation gpugate.dev/evaluate-only
                      is "explain".
                    properties:
                      message:
                        description: Message gives the cause of the verdict.
                        type: string
                      outlook:
                        description: Outlook is Now, AfterPreemption, OnNewNodes,
                          IfAutoscaled, Later or Never.
                        type: string
                      verdict:
                        description: 'Verdict is about nodes alone: Fits, WaitingForNodes,
                          NoFit or Invalid.'
                        type: string
                    required:
                    - outlook
                    - verdict
                    type: object
                  message:
                    description: Message gives the cause.
                    type: string
                  verdict:
                    description: Verdict is Fits, CanGrow, MustPreempt, MayGrow or
                      No.
                    type: string
                required:
                - verdict
                type: object
              evictions:
                description: Evictions is set once the job has lost an admission.
                properties:
                  avoidNodes:
                    description: |-
                      AvoidNodes are the nodes where the job's pods did not bind. They are used
                      again only when no other node fits.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: set
                  bindTimeouts:
                    description: BindTimeouts counts the bind timeouts in a row. Each
                      doubles the back-off.
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                  by:
                    description: |-
                      By is the preemptor as NAMESPACE/NAME, if the latest was a preemption by a
                      job of the same namespace. Jobs of other namespaces are not named.
                    type: string
                  count:
                    description: Count is the number of evictions.
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                  lastReason:
                    description: LastReason is the reason of the latest eviction.
                    type: string
                  notBefore:
                    description: NotBefore is when the job may be admitted again.
                    format: date-time
                    pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$
                    type: string
                required:
                - count
                - lastReason
                type: object
              expectedStart:
                description: ExpectedStart is when the job should start, as far as
                  that can be known.
                properties:
                  latest:
                    description: Latest assumes that every job runs to its time limit.
                    format: date-time
                    pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$
                    type: string
                  likely:
                    description: Likely assumes that jobs run as long as similar ones
                      have.
                    format: date-time
                    pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$
                    type: string
                type: object
              lastRun:
                description: LastRun is the latest admission that has ended.
                properties:
                  admittedAt:
                    description: AdmittedAt is when the run began.
                    format: date-time
                    pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$
                    type: string
                  cluster:
                    description: Cluster is the WorkerCluster, if any.
                    type: string
                  endedAt:
                    description: EndedAt is when the job finished or was evicted.
                    format: date-time
                    pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$
                    type: string
                  podSets:
                    description: PodSets are the job's nodes and charges when it had
                      the most pods.
                    items:
                      description: PodSetAdmission places the pods of one shape.
                      properties:
                        name:
                          description: 'Name is the pod set''s name: "main" for a
                            Job.'
                          type: string
                        nodes:
                          description: Nodes says how many pods go on which node.
                          items:
                            description: NodeAssignment is a number of pods planned
                              on one node.
                            properties:
                              name:
                                description: Name is the node's name.
                                type: string
                              perPod:
                                description: |-
                                  PerPod replaces the pod set's charge for these pods, where a claim's
                                  alternatives or its mode All make it depend on the node.
                                properties:
                                  claims:
                                    description: |-
                                      Claims are the named ResourceClaims that the pod uses. Each is charged
                                      once, however many pods and jobs share it.
                                    items:
                                      description: ClaimUsage is what one named ResourceClaim
                                        is charged.
                                      properties:
                                        devices:
                                          additionalProperties:
                                            anyOf:
                                            - type: integer
                                            - type: string
                                            maxLength: 64
                                            pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                            x-kubernetes-int-or-string: true
                                          description: Devices counts the claim's
                                            devices by DeviceClass.
                                          type: object
                                        name:
                                          description: Name is the claim's name, in
                                            the job's namespace.
                                          type: string
                                      required:
                                      - name
                                      type: object
                                    type: array
                                    x-kubernetes-list-map-keys:
                                    - name
                                    x-kubernetes-list-type: map
                                  devices:
                                    additionalProperties:
                                      anyOf:
                                      - type: integer
                                      - type: string
                                      maxLength: 64
                                      pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                      x-kubernetes-int-or-string: true
                                    description: |-
                                      Devices counts the devices of the pod's own claims by DeviceClass. A share
                                      of a device is a fraction.
                                    type: object
                                  resources:
                                    additionalProperties:
                                      anyOf:
                                      - type: integer
                                      - type: string
                                      maxLength: 64
                                      pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                      x-kubernetes-int-or-string: true
                                    description: |-
                                      Resources are the pod's effective requests, extended resources included,
                                      whether a device plugin or DRA serves them.
                                    type: object
                                type: object
                              pods:
                                description: Pods is how many pods go there.
                                format: int32
                                maximum: 65536
                                minimum: -2147483648
                                type: integer
                            required:
                            - name
                            - pods
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        perPod:
                          description: PerPod is what each pod is charged.
                          properties:
                            claims:
                              description: |-
                                Claims are the named ResourceClaims that the pod uses. Each is charged
                                once, however many pods and jobs share it.
                              items:
                                description: ClaimUsage is what one named ResourceClaim
                                  is charged.
                                properties:
                                  devices:
                                    additionalProperties:
                                      anyOf:
                                      - type: integer
                                      - type: string
                                      maxLength: 64
                                      pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                      x-kubernetes-int-or-string: true
                                    description: Devices counts the claim's devices
                                      by DeviceClass.
                                    type: object
                                  name:
                                    description: Name is the claim's name, in the
                                      job's namespace.
                                    type: string
                                required:
                                - name
                                type: object
                              type: array
                              x-kubernetes-list-map-keys:
                              - name
                              x-kubernetes-list-type: map
                            devices:
                              additionalProperties:
                                anyOf:
                                - type: integer
                                - type: string
                                maxLength: 64
                                pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                x-kubernetes-int-or-string: true
                              description: |-
                                Devices counts the devices of the pod's own claims by DeviceClass. A share
                                of a device is a fraction.
                              type: object
                            resources:
                              additionalProperties:
                                anyOf:
                                - type: integer
                                - type: string
                                maxLength: 64
                                pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                x-kubernetes-int-or-string: true
                              description: |-
                                Resources are the pod's effective requests, extended resources included,
                                whether a device plugin or DRA serves them.
                              type: object
                          type: object
                      required:
                      - name
                      - nodes
                      - perPod
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  products:
                    description: Products are the models of its nodes' GPUs.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: set
                  reason:
                    description: Reason is Finished, or the reason of the eviction.
                    type: string
                required:
                - admittedAt
                - endedAt
                - reason
                type: object
              position:
                description: Position is the job's place in its Queue, from 1. Past
                  32 it is approximate.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              preempting:
                description: Preempting is true while the job waits for the pods that
                  it evicted to exit.
                type: boolean
              reservation:
                description: 'Reservation lists the kept nodes. It is a report: the
                  controller never reads it back.'
                items:
                  description: PodSetAdmission places the pods of one shape.
                  properties:
                    name:
                      description: 'Name is the pod set''s name: "main" for a Job.'
                      type: string
                    nodes:
                      description: Nodes says how many pods go on which node.
                      items:
                        description: NodeAssignment is a number of pods planned on
                          one node.
                        properties:
                          name:
                            description: Name is the node's name.
                            type: string
                          perPod:
                            description: |-
                              PerPod replaces the pod set's charge for these pods, where a claim's
                              alternatives or its mode All make it depend on the node.
                            properties:
                              claims:
                                description: |-
                                  Claims are the named ResourceClaims that the pod uses. Each is charged
                                  once, however many pods and jobs share it.
                                items:
                                  description: ClaimUsage is what one named ResourceClaim
                                    is charged.
                                  properties:
                                    devices:
                                      additionalProperties:
                                        anyOf:
                                        - type: integer
                                        - type: string
                                        maxLength: 64
                                        pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                        x-kubernetes-int-or-string: true
                                      description: Devices counts the claim's devices
                                        by DeviceClass.
                                      type: object
                                    name:
                                      description: Name is the claim's name, in the
                                        job's namespace.
                                      type: string
                                  required:
                                  - name
                                  type: object
                                type: array
                                x-kubernetes-list-map-keys:
                                - name
                                x-kubernetes-list-type: map
                              devices:
                                additionalProperties:
                                  anyOf:
                                  - type: integer
                                  - type: string
                                  maxLength: 64
                                  pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                  x-kubernetes-int-or-string: true
                                description: |-
                                  Devices counts the devices of the pod's own claims by DeviceClass. A share
                                  of a device is a fraction.
                                type: object
                              resources:
                                additionalProperties:
                                  anyOf:
                                  - type: integer
                                  - type: string
                                  maxLength: 64
                                  pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                  x-kubernetes-int-or-string: true
                                description: |-
                                  Resources are the pod's effective requests, extended resources included,
                                  whether a device plugin or DRA serves them.
                                type: object
                            type: object
                          pods:
                            description: Pods is how many pods go there.
                            format: int32
                            maximum: 65536
                            minimum: -2147483648
                            type: integer
                        required:
                        - name
                        - pods
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                    perPod:
                      description: PerPod is what each pod is charged.
                      properties:
                        claims:
                          description: |-
                            Claims are the named ResourceClaims that the pod uses. Each is charged
                            once, however many pods and jobs share it.
                          items:
                            description: ClaimUsage is what one named ResourceClaim
                              is charged.
                            properties:
                              devices:
                                additionalProperties:
                                  anyOf:
                                  - type: integer
                                  - type: string
                                  maxLength: 64
                                  pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                  x-kubernetes-int-or-string: true
                                description: Devices counts the claim's devices by
                                  DeviceClass.
                                type: object
                              name:
                                description: Name is the claim's name, in the job's
                                  namespace.
                                type: string
                            required:
                            - name
                            type: object
                          type: array
                          x-kubernetes-list-map-keys:
                          - name
                          x-kubernetes-list-type: map
                        devices:
                          additionalProperties:
                            anyOf:
                            - type: integer
                            - type: string
                            maxLength: 64
                            pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                            x-kubernetes-int-or-string: true
                          description: |-
                            Devices counts the devices of the pod's own claims by DeviceClass. A share
                            of a device is a fraction.
                          type: object
                        resources:
                          additionalProperties:
                            anyOf:
                            - type: integer
                            - type: string
                            maxLength: 64
                            pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                            x-kubernetes-int-or-string: true
                          description: |-
                            Resources are the pod's effective requests, extended resources included,
                            whether a device plugin or DRA serves them.
                          type: object
                      type: object
                  required:
                  - name
                  - nodes
                  - perPod
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              reserving:
                description: Reserving is true while nodes or quota are kept for the
                  job as they come free.
                type: boolean
              scaleUp:
                description: ScaleUp is set from the first time the job asks for nodes
                  until it has them.
                properties:
                  asked:
                    description: |-
                      Asked counts the new nodes that the job needs. With no pool it is an upper
                      bound: one for each pod that has no node yet.
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                  attempts:
                    description: Attempts counts the attempts so far, the current
                      one included.
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                  domain:
                    description: Domain is the value of the job's require-same label
                      that the new nodes will have.
                    type: string
                  failures:
                    description: Failures has the latest failure of each pool and
                      domain that was tried.
                    items:
                      description: ScaleUpFailure is an attempt that ended without
                        its nodes.
                      properties:
                        domain:
                          description: Domain is the topology domain that was asked
                            for, if any.
                          type: string
                        message:
                          description: Message says what arrived, and quotes the autoscaler
                            if it gave a reason.
                          type: string
                        notBefore:
                          description: NotBefore is when the pool may be asked again.
                          format: date-time
                          pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$
                          type: string
                        pool:
                          description: Pool is the GPUPool that did not deliver, if
                            one was asked.
                          type: string
                      required:
                      - message
                      - notBefore
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  joined:
                    description: Joined counts the new nodes that have registered.
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                  pool:
                    description: |-
                      Pool is the GPUPool that is asked to grow. It is empty when no GPUPool
                      applies and the autoscaler chooses.
                    type: string
                  ready:
                    description: Ready counts the new nodes that are usable.
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                  since:
                    description: Since is when the current attempt began. It is unset
                      between attempts.
                    format: date-time
                    pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$
                    type: string
                type: object
            type: object
        required:
        - spec
        type: object
    selectableFields:
    - jsonPath: .spec.queue
    served: true
    storage: true
    subresources: {}
