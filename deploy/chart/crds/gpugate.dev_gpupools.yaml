---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: gpupools.gpugate.dev
spec:
  group: gpugate.dev
  names:
    categories:
    - gpugate
    kind: GPUPool
    listKind: GPUPoolList
    plural: gpupools
    singular: gpupool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.ready
      name: Ready
      type: integer
    - jsonPath: .status.starting
      name: Starting
      type: integer
    - jsonPath: .status.asked
      name: Asked
      type: integer
    - jsonPath: .spec.maxNodes
      name: Max
      type: integer
    - jsonPath: .status.conditions[?(@.type=="ShapeKnown")].reason
      name: Shape
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: GPUPool is an autoscaled group of identical nodes, which may
          have none yet.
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
            description: GPUPoolSpec names a pool's nodes and bounds its growth.
            properties:
              autoscaler:
                description: Autoscaler is what grows the pool. Unset, it is detected.
                enum:
                - ClusterAutoscaler
                - Karpenter
                type: string
              domains:
                additionalProperties:
                  items:
                    type: string
                  type: array
                description: |-
                  Domains lists, for a node label such as the zone, the values that new nodes can
                  have, best first. Jobs with gpugate.dev/require-same get their nodes in one of them.
                maxProperties: 16
                type: object
              maxNodes:
                description: |-
                  MaxNodes is the most nodes that the pool may have. Unset, it is the autoscaler's
                  limit, if gpugate can read that.
                format: int32
                maximum: 2147483647
                minimum: 0
                type: integer
              maxNodesPerDomain:
                description: MaxNodesPerDomain is the most nodes in each domain, such
                  as a zone.
                format: int32
                maximum: 100000
                minimum: 0
                type: integer
              node:
                description: |-
                  Node is the pool's shape: what one empty node offers. What it leaves out is learned
                  from a ready node.
                properties:
                  allocatable:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      maxLength: 64
                      pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                      x-kubernetes-int-or-string: true
                    description: Allocatable is as in a Node's status, before DaemonSets
                      take their part.
                    type: object
                  counterSets:
                    description: CounterSets are the counters that partitions of one
                      device share.
                    items:
                      description: DriverCounterSet is one driver's named set of counters.
                      properties:
                        counters:
                          additionalProperties:
                            anyOf:
                            - type: integer
                            - type: string
                            maxLength: 64
                            pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                            x-kubernetes-int-or-string: true
                          description: Counters are the amounts that the set holds.
                          type: object
                        driver:
                          description: Driver is the DRA driver that publishes it.
                          type: string
                        name:
                          description: Name is what devices refer to it by.
                          type: string
                      required:
                      - counters
                      - driver
                      - name
                      type: object
                    maxItems: 128
                    type: array
                    x-kubernetes-list-type: atomic
                  devices:
                    description: Devices are what DRA drivers publish for the node,
                      4096 at most.
                    items:
                      description: DeviceGroup is a number of identical devices.
                      properties:
                        allowMultipleAllocations:
                          description: AllowMultipleAllocations lets claims share
                            one device.
                          type: boolean
                        attributes:
                          additionalProperties:
                            description: DeviceAttribute has exactly one of its fields
                              set.
                            maxProperties: 1
                            minProperties: 1
                            properties:
                              bool:
                                description: Bool is true or false.
                                type: boolean
                              int:
                                description: Int is a number.
                                format: int64
                                type: integer
                              string:
                                description: String is a text.
                                type: string
                              version:
                                description: Version is a semantic version.
                                pattern: ^\d+\.\d+\.\d+([-+].+)?$
                                type: string
                            type: object
                          description: Attributes are as in a ResourceSlice.
                          type: object
                        capacity:
                          additionalProperties:
                            description: DeviceCapacity describes a quantity associated
                              with a device.
                            properties:
                              requestPolicy:
                                description: |-
                                  RequestPolicy defines how this DeviceCapacity must be consumed
                                  when the device is allowed to be shared by multiple allocations.

                                  The Device must have allowMultipleAllocations set to true in order to set a requestPolicy.

                                  If unset, capacity requests are unconstrained:
                                  requests can consume any amount of capacity, as long as the total consumed
                                  across all allocations does not exceed the device's defined capacity.
                                  If request is also unset, default is the full capacity value.
                                properties:
                                  default:
                                    anyOf:
                                    - type: integer
                                    - type: string
                                    description: |-
                                      Default specifies how much of this capacity is consumed by a request
                                      that does not contain an entry for it in DeviceRequest's Capacity.
                                    maxLength: 64
                                    pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                    x-kubernetes-int-or-string: true
                                  validRange:
                                    description: |-
                                      ValidRange defines an acceptable quantity value range in consuming requests.

                                      If this field is set,
                                      Default must be defined and it must fall within the defined ValidRange.

                                      If the requested amount does not fall within the defined range, the request violates the policy,
                                      and this device cannot be allocated.

                                      If the request doesn't contain this capacity entry, Default value is used.
                                    properties:
                                      max:
                                        anyOf:
                                        - type: integer
                                        - type: string
                                        description: |-
                                          Max defines the upper limit for capacity that can be requested.

                                          Max must be less than or equal to the capacity value.
                                          Min and requestPolicy.default must be less than or equal to the maximum.
                                        maxLength: 64
                                        pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                        x-kubernetes-int-or-string: true
                                      min:
                                        anyOf:
                                        - type: integer
                                        - type: string
                                        description: |-
                                          Min specifies the minimum capacity allowed for a consumption request.

                                          Min must be greater than or equal to zero,
                                          and less than or equal to the capacity value.
                                          requestPolicy.default must be more than or equal to the minimum.
                                        maxLength: 64
                                        pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                        x-kubernetes-int-or-string: true
                                      step:
                                        anyOf:
                                        - type: integer
                                        - type: string
                                        description: |-
                                          Step defines the step size between valid capacity amounts within the range.

                                          Max (if set) and requestPolicy.default must be a multiple of Step.
                                          Min + Step must be less than or equal to the capacity value.
                                        maxLength: 64
                                        pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                        x-kubernetes-int-or-string: true
                                        x-kubernetes-validations:
                                        - message: must be above 0 and below 8Ei
                                          rule: 'type(self) == int ? self > 0 && self
                                            < 9223372036854775807 : self.matches(''[eE].?0*[1-9]....'')
                                            || !isQuantity(self) || (quantity(self).isGreaterThan(quantity(''0''))
                                            && quantity(self).isLessThan(quantity(''8Ei'')))'
                                    required:
                                    - min
                                    type: object
                                  validValues:
                                    description: |-
                                      ValidValues defines a set of acceptable quantity values in consuming requests.

                                      Must not contain more than 10 entries.
                                      Must be sorted in ascending order.

                                      If this field is set,
                                      Default must be defined and it must be included in ValidValues list.

                                      If the requested amount does not match any valid value but smaller than some valid values,
                                      the scheduler calculates the smallest valid value that is greater than or equal to the request.
                                      That is: min(ceil(requestedValue) ∈ validValues), where requestedValue ≤ max(validValues).

                                      If the requested amount exceeds all valid values, the request violates the policy,
                                      and this device cannot be allocated.
                                    items:
                                      anyOf:
                                      - type: integer
                                      - type: string
                                      maxLength: 64
                                      pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                      x-kubernetes-int-or-string: true
                                    type: array
                                    x-kubernetes-list-type: atomic
                                type: object
                              value:
                                anyOf:
                                - type: integer
                                - type: string
                                description: |-
                                  Value defines how much of a certain capacity that device has.

                                  This field reflects the fixed total capacity and does not change.
                                  The consumed amount is tracked separately by scheduler
                                  and does not affect this value.
                                maxLength: 64
                                pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                x-kubernetes-int-or-string: true
                            required:
                            - value
                            type: object
                          description: Capacity is as in a ResourceSlice.
                          maxProperties: 32
                          type: object
                        consumesCounters:
                          additionalProperties:
                            additionalProperties:
                              anyOf:
                              - type: integer
                              - type: string
                              maxLength: 64
                              pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                              x-kubernetes-int-or-string: true
                            description: Counters are amounts by counter name.
                            type: object
                          description: ConsumesCounters says, by counter set, what
                            each device takes from it.
                          type: object
                        count:
                          description: Count is how many there are.
                          format: int32
                          maximum: 1024
                          minimum: 1
                          type: integer
                        driver:
                          description: Driver is the DRA driver that publishes them.
                          minLength: 1
                          type: string
                      required:
                      - count
                      - driver
                      type: object
                    maxItems: 1024
                    type: array
                    x-kubernetes-list-type: atomic
                    x-kubernetes-validations:
                    - message: a node has at most 4096 devices
                      rule: self.map(group, group.count).sum() <= 4096
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels are the node's labels besides those of the
                      pool's selector.
                    type: object
                  taints:
                    description: Taints are those that stay on a ready node.
                    items:
                      description: |-
                        The node this Taint is attached to has the "effect" on
                        any pod that does not tolerate the Taint.
                      properties:
                        effect:
                          description: |-
                            Required. The effect of the taint on pods
                            that do not tolerate the taint.
                            Valid effects are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: Required. The taint key to be applied to a
                            node.
                          type: string
                        timeAdded:
                          description: TimeAdded represents the time at which the
                            taint was added.
                          format: date-time
                          pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$
                          type: string
                        value:
                          description: The taint value corresponding to the taint
                            key.
                          type: string
                      required:
                      - effect
                      - key
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              nodeSelector:
                additionalProperties:
                  type: string
                description: |-
                  NodeSelector selects the pool's nodes. Use only labels that the autoscaler's node
                  template has.
                maxProperties: 32
                minProperties: 1
                type: object
              spareNodes:
                description: SpareNodes is how many idle, ready nodes to keep beyond
                  what jobs ask for.
                format: int32
                maximum: 1000
                minimum: 0
                type: integer
              startupTaints:
                description: |-
                  StartupTaints are other agents' taints that a new node loses by itself, besides the
                  well-known ones and those of its Karpenter NodePool.
                items:
                  description: StartupTaint is a taint as in a Node's spec. Only its
                    key is compared.
                  properties:
                    effect:
                      description: Effect is the taint's effect.
                      enum:
                      - NoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: Key is the taint's key.
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                    value:
                      description: Value is the taint's value.
                      maxLength: 63
                      type: string
                  required:
                  - key
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
            required:
            - nodeSelector
            type: object
          status:
            description: GPUPoolStatus counts a pool's nodes and remembers their shape.
            properties:
              asked:
                description: Asked counts nodes asked for and not yet joined.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              conditions:
                description: Conditions has ShapeKnown.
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
              node:
                description: Node is the learned shape, which outlives the nodes.
                properties:
                  allocatable:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      maxLength: 64
                      pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                      x-kubernetes-int-or-string: true
                    description: Allocatable is as in a Node's status, before DaemonSets
                      take their part.
                    type: object
                  counterSets:
                    description: CounterSets are the counters that partitions of one
                      device share.
                    items:
                      description: DriverCounterSet is one driver's named set of counters.
                      properties:
                        counters:
                          additionalProperties:
                            anyOf:
                            - type: integer
                            - type: string
                            maxLength: 64
                            pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                            x-kubernetes-int-or-string: true
                          description: Counters are the amounts that the set holds.
                          type: object
                        driver:
                          description: Driver is the DRA driver that publishes it.
                          type: string
                        name:
                          description: Name is what devices refer to it by.
                          type: string
                      required:
                      - counters
                      - driver
                      - name
                      type: object
                    maxItems: 128
                    type: array
                    x-kubernetes-list-type: atomic
                  devices:
                    description: Devices are what DRA drivers publish for the node,
                      4096 at most.
                    items:
                      description: DeviceGroup is a number of identical devices.
                      properties:
                        allowMultipleAllocations:
                          description: AllowMultipleAllocations lets claims share
                            one device.
                          type: boolean
                        attributes:
                          additionalProperties:
                            description: DeviceAttribute has exactly one of its fields
                              set.
                            maxProperties: 1
                            minProperties: 1
                            properties:
                              bool:
                                description: Bool is true or false.
                                type: boolean
                              int:
                                description: Int is a number.
                                format: int64
                                type: integer
                              string:
                                description: String is a text.
                                type: string
                              version:
                                description: Version is a semantic version.
                                pattern: ^\d+\.\d+\.\d+([-+].+)?$
                                type: string
                            type: object
                          description: Attributes are as in a ResourceSlice.
                          type: object
                        capacity:
                          additionalProperties:
                            description: DeviceCapacity describes a quantity associated
                              with a device.
                            properties:
                              requestPolicy:
                                description: |-
                                  RequestPolicy defines how this DeviceCapacity must be consumed
                                  when the device is allowed to be shared by multiple allocations.

                                  The Device must have allowMultipleAllocations set to true in order to set a requestPolicy.

                                  If unset, capacity requests are unconstrained:
                                  requests can consume any amount of capacity, as long as the total consumed
                                  across all allocations does not exceed the device's defined capacity.
                                  If request is also unset, default is the full capacity value.
                                properties:
                                  default:
                                    anyOf:
                                    - type: integer
                                    - type: string
                                    description: |-
                                      Default specifies how much of this capacity is consumed by a request
                                      that does not contain an entry for it in DeviceRequest's Capacity.
                                    maxLength: 64
                                    pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                    x-kubernetes-int-or-string: true
                                  validRange:
                                    description: |-
                                      ValidRange defines an acceptable quantity value range in consuming requests.

                                      If this field is set,
                                      Default must be defined and it must fall within the defined ValidRange.

                                      If the requested amount does not fall within the defined range, the request violates the policy,
                                      and this device cannot be allocated.

                                      If the request doesn't contain this capacity entry, Default value is used.
                                    properties:
                                      max:
                                        anyOf:
                                        - type: integer
                                        - type: string
                                        description: |-
                                          Max defines the upper limit for capacity that can be requested.

                                          Max must be less than or equal to the capacity value.
                                          Min and requestPolicy.default must be less than or equal to the maximum.
                                        maxLength: 64
                                        pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                        x-kubernetes-int-or-string: true
                                      min:
                                        anyOf:
                                        - type: integer
                                        - type: string
                                        description: |-
                                          Min specifies the minimum capacity allowed for a consumption request.

                                          Min must be greater than or equal to zero,
                                          and less than or equal to the capacity value.
                                          requestPolicy.default must be more than or equal to the minimum.
                                        maxLength: 64
                                        pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                        x-kubernetes-int-or-string: true
                                      step:
                                        anyOf:
                                        - type: integer
                                        - type: string
                                        description: |-
                                          Step defines the step size between valid capacity amounts within the range.

                                          Max (if set) and requestPolicy.default must be a multiple of Step.
                                          Min + Step must be less than or equal to the capacity value.
                                        maxLength: 64
                                        pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                        x-kubernetes-int-or-string: true
                                        x-kubernetes-validations:
                                        - message: must be above 0 and below 8Ei
                                          rule: 'type(self) == int ? self > 0 && self
                                            < 9223372036854775807 : self.matches(''[eE].?0*[1-9]....'')
                                            || !isQuantity(self) || (quantity(self).isGreaterThan(quantity(''0''))
                                            && quantity(self).isLessThan(quantity(''8Ei'')))'
                                    required:
                                    - min
                                    type: object
                                  validValues:
                                    description: |-
                                      ValidValues defines a set of acceptable quantity values in consuming requests.

                                      Must not contain more than 10 entries.
                                      Must be sorted in ascending order.

                                      If this field is set,
                                      Default must be defined and it must be included in ValidValues list.

                                      If the requested amount does not match any valid value but smaller than some valid values,
                                      the scheduler calculates the smallest valid value that is greater than or equal to the request.
                                      That is: min(ceil(requestedValue) ∈ validValues), where requestedValue ≤ max(validValues).

                                      If the requested amount exceeds all valid values, the request violates the policy,
                                      and this device cannot be allocated.
                                    items:
                                      anyOf:
                                      - type: integer
                                      - type: string
                                      maxLength: 64
                                      pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                      x-kubernetes-int-or-string: true
                                    type: array
                                    x-kubernetes-list-type: atomic
                                type: object
                              value:
                                anyOf:
                                - type: integer
                                - type: string
                                description: |-
                                  Value defines how much of a certain capacity that device has.

                                  This field reflects the fixed total capacity and does not change.
                                  The consumed amount is tracked separately by scheduler
                                  and does not affect this value.
                                maxLength: 64
                                pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                                x-kubernetes-int-or-string: true
                            required:
                            - value
                            type: object
                          description: Capacity is as in a ResourceSlice.
                          maxProperties: 32
                          type: object
                        consumesCounters:
                          additionalProperties:
                            additionalProperties:
                              anyOf:
                              - type: integer
                              - type: string
                              maxLength: 64
                              pattern: ^[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?0*[0-9]{1,4})?$
                              x-kubernetes-int-or-string: true
                            description: Counters are amounts by counter name.
                            type: object
                          description: ConsumesCounters says, by counter set, what
                            each device takes from it.
                          type: object
                        count:
                          description: Count is how many there are.
                          format: int32
                          maximum: 1024
                          minimum: 1
                          type: integer
                        driver:
                          description: Driver is the DRA driver that publishes them.
                          minLength: 1
                          type: string
                      required:
                      - count
                      - driver
                      type: object
                    maxItems: 1024
                    type: array
                    x-kubernetes-list-type: atomic
                    x-kubernetes-validations:
                    - message: a node has at most 4096 devices
                      rule: self.map(group, group.count).sum() <= 4096
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels are the node's labels besides those of the
                      pool's selector.
                    type: object
                  taints:
                    description: Taints are those that stay on a ready node.
                    items:
                      description: |-
                        The node this Taint is attached to has the "effect" on
                        any pod that does not tolerate the Taint.
                      properties:
                        effect:
                          description: |-
                            Required. The effect of the taint on pods
                            that do not tolerate the taint.
                            Valid effects are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: Required. The taint key to be applied to a
                            node.
                          type: string
                        timeAdded:
                          description: TimeAdded represents the time at which the
                            taint was added.
                          format: date-time
                          pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$
                          type: string
                        value:
                          description: The taint value corresponding to the taint
                            key.
                          type: string
                      required:
                      - effect
                      - key
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              nodes:
                description: Nodes counts all of the pool's nodes.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              ready:
                description: Ready counts the usable ones.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              starting:
                description: Starting counts those that still have a startup taint.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: a GPUPool's name is used as a label value, so it has at most 63
            characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
