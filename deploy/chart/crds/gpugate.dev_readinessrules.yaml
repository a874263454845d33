---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: readinessrules.gpugate.dev
spec:
  group: gpugate.dev
  names:
    categories:
    - gpugate
    kind: ReadinessRule
    listKind: ReadinessRuleList
    plural: readinessrules
    singular: readinessrule
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.enforcementMode
      name: Mode
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.ready
      name: Ready
      type: integer
    - jsonPath: .status.starting
      name: Starting
      type: integer
    - jsonPath: .status.stuck
      name: Stuck
      type: integer
    - jsonPath: .status.unhealthy
      name: Unhealthy
      type: integer
    - jsonPath: .status.failing
      name: Failing
      type: integer
    - jsonPath: .status.fenced
      name: Fenced
      priority: 1
      type: integer
    - jsonPath: .status.unreported
      name: Unreported
      priority: 1
      type: integer
    - jsonPath: .status.stale
      name: Stale
      priority: 1
      type: integer
    - jsonPath: .spec.taint.key
      name: Taint
      priority: 1
      type: string
    - jsonPath: .spec.dryRun
      name: Dry Run
      type: boolean
    - jsonPath: .status.conditions[?(@.type=="Valid")].status
      name: Valid
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          ReadinessRule lifts a startup taint from nodes whose conditions are met, and
          marks nodes that never start or that fail later. It never adds the startup taint.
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
            description: |-
              ReadinessRuleSpec says which nodes wait for which conditions. The first six
              fields are spelled as in the Node Readiness Controller.
            properties:
              conditionPolicy:
                default: allOf
                description: ConditionPolicy says whether all conditions must be met,
                  or any one.
                enum:
                - allOf
                - anyOf
                type: string
              conditions:
                description: Conditions are what a node must report.
                items:
                  description: ConditionRequirement is one node condition and the
                    status that it must have.
                  properties:
                    defaultStatus:
                      description: |-
                        DefaultStatus stands in while the node lacks the condition. Without it a
                        missing condition is Unknown, and never makes a running node unhealthy.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    requiredStatus:
                      description: RequiredStatus is the status that satisfies the
                        rule.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Type is the condition's type.
                      maxLength: 316
                      minLength: 1
                      type: string
                  required:
                  - requiredStatus
                  - type
                  type: object
                maxItems: 32
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              dryRun:
                default: false
                description: |-
                  DryRun only counts what the rule would do, and removes its unhealthyTaint from
                  nodes.
                type: boolean
              enforcementMode:
                default: bootstrap-only
                description: EnforcementMode says whether nodes are still watched
                  once they have started.
                enum:
                - bootstrap-only
                - continuous
                type: string
              maxFencedGPUs:
                anyOf:
                - type: integer
                - type: string
                description: |-
                  MaxFencedGPUs is a count, or a percentage of a node's GPUs, rounded up. If
                  more have failed, or all, TaintDevice taints the node. Unset means 25%.
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be a count from 0 to 1000, or a percentage from 0%
                    to 100%
                  rule: 'type(self) == int ? self >= 0 && self <= 1000 : self.matches(''^(100|[1-9]?[0-9])%$'')'
              maxUnhealthy:
                anyOf:
                - type: integer
                - type: string
                default: 20%
                description: |-
                  MaxUnhealthy is the most running nodes to taint or fence, as a count or a
                  percentage, rounded up. Nodes paused for a driver or MIG change do not count.
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be a count from 0 to 1000000, or a percentage from
                    0% to 100%
                  rule: 'type(self) == int ? self >= 0 && self <= 1000000 : self.matches(''^(100|[1-9]?[0-9])%$'')'
              nodeSelector:
                description: NodeSelector chooses the nodes. It may not be empty.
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
                x-kubernetes-validations:
                - message: must not be empty, which would select every node
                  rule: (has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions)
                    && size(self.matchExpressions) > 0)
              onGPUFailure:
                default: TaintNode
                description: |-
                  OnGPUFailure says what continuous mode takes out of service when a fault is
                  confined to single GPUs.
                enum:
                - TaintNode
                - TaintDevice
                type: string
              onStartupTimeout:
                default: Taint
                description: OnStartupTimeout says what becomes of a stuck node.
                enum:
                - Taint
                - DeleteNode
                type: string
              recoverAfter:
                default: 10s
                description: |-
                  RecoverAfter is how long an unhealthy node must pass before its taint goes. It
                  doubles with each relapse, up to 64 times.
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 0s to 24h
                  rule: duration(self) >= duration('0s') && duration(self) <= duration('24h')
              requireDevices:
                default: false
                description: |-
                  RequireDevices also keeps the startup taint until the node advertises GPUs,
                  through a device plugin or in ResourceSlices that agree with its MIG layout.
                type: boolean
              staleAfter:
                default: 0s
                description: |-
                  StaleAfter makes a condition Unknown when it has had no heartbeat for this
                  long, or none since the node rebooted. 0s means never.
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 15m
                  rule: duration(self) >= duration('0s')
              startupTimeout:
                default: 30m
                description: |-
                  StartupTimeout is how long a node may take to meet the rule before it is
                  stuck. 0s means for ever.
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 30m
                  rule: duration(self) >= duration('0s')
              taint:
                description: |-
                  Taint is the startup taint, which nodes must register with. It is matched
                  by key and effect.
                properties:
                  effect:
                    description: |-
                      Required. The effect of the taint on pods
                      that do not tolerate the taint.
                      Valid effects are NoSchedule, PreferNoSchedule and NoExecute.
                    type: string
                  key:
                    description: Required. The taint key to be applied to a node.
                    type: string
                  timeAdded:
                    description: TimeAdded represents the time at which the taint
                      was added.
                    format: date-time
                    pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$
                    type: string
                  value:
                    description: The taint value corresponding to the taint key.
                    type: string
                required:
                - effect
                - key
                type: object
                x-kubernetes-validations:
                - message: key must be a qualified name such as readiness.k8s.io/gpu
                  rule: size(self.key) <= 253 && self.key.matches('^(([a-z0-9]+([.]|-+))*[a-z0-9]+/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                - message: value must have at most 63 characters
                  rule: '!has(self.value) || size(self.value) <= 63'
                - message: effect must be NoSchedule, PreferNoSchedule or NoExecute
                  rule: self.effect in ['NoSchedule', 'PreferNoSchedule', 'NoExecute']
              unhealthyTaint:
                default:
                  effect: NoSchedule
                  key: status-taint.cluster-autoscaler.kubernetes.io/gpu-unhealthy
                description: UnhealthyTaint marks a stuck node or, in continuous mode,
                  one that fails later.
                properties:
                  effect:
                    description: |-
                      Required. The effect of the taint on pods
                      that do not tolerate the taint.
                      Valid effects are NoSchedule, PreferNoSchedule and NoExecute.
                    type: string
                  key:
                    description: Required. The taint key to be applied to a node.
                    type: string
                  timeAdded:
                    description: TimeAdded represents the time at which the taint
                      was added.
                    format: date-time
                    pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$
                    type: string
                  value:
                    description: The taint value corresponding to the taint key.
                    type: string
                required:
                - effect
                - key
                type: object
                x-kubernetes-validations:
                - message: key must be a qualified name such as example.com/gpu-unhealthy
                  rule: size(self.key) <= 253 && self.key.matches('^(([a-z0-9]+([.]|-+))*[a-z0-9]+/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                - message: 'key must not be a startup key: on running nodes those
                    can stop the autoscaler'
                  rule: '!self.key.startsWith(''readiness.k8s.io/'') && !self.key.startsWith(''startup-taint.cluster-autoscaler.kubernetes.io/'')'
                - message: value must be a valid label value
                  rule: '!has(self.value) || self.value.matches(''^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$'')'
                - message: 'effect must be NoSchedule or PreferNoSchedule: health
                    never evicts'
                  rule: self.effect in ['NoSchedule', 'PreferNoSchedule']
            required:
            - conditions
            - nodeSelector
            - taint
            type: object
            x-kubernetes-validations:
            - message: taint and unhealthyTaint must have different keys
              rule: '!has(self.unhealthyTaint) || self.unhealthyTaint.key != self.taint.key'
          status:
            description: |-
              ReadinessRuleStatus counts a rule's nodes. It names none, so its size does not
              grow with the cluster.
            properties:
              conditions:
                description: Conditions are Valid, WithinMaxUnhealthy and, with TaintDevice,
                  CanFence.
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
              dryRun:
                description: DryRun is present while the rule is a dry run.
                properties:
                  wouldDelete:
                    description: WouldDelete counts nodes to delete.
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                  wouldFence:
                    description: WouldFence counts nodes with GPUs to fence.
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                  wouldLift:
                    description: WouldLift counts startup taints to lift.
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                  wouldTaint:
                    description: WouldTaint counts nodes to mark unhealthy.
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                required:
                - wouldDelete
                - wouldLift
                - wouldTaint
                type: object
              failing:
                description: Failing counts running nodes that fail and are not tainted.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              fenced:
                description: Fenced counts running nodes with GPUs out of service.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              heldBack:
                description: HeldBack counts failing nodes that maxUnhealthy leaves
                  untainted.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              nodes:
                description: Nodes counts all selected nodes.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              observedGeneration:
                description: ObservedGeneration is the generation that this status
                  describes.
                format: int64
                type: integer
              ready:
                description: Ready counts running nodes that pass.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              stale:
                description: Stale counts nodes, in any state, whose heartbeat has
                  stopped.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              starting:
                description: Starting counts nodes with the startup taint.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              stuck:
                description: Stuck counts starting nodes past startupTimeout.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              unhealthy:
                description: Unhealthy counts running nodes with unhealthyTaint.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              unreported:
                description: Unreported counts running nodes with no condition yet.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
