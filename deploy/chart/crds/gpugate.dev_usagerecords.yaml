---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: usagerecords.gpugate.dev
spec:
  group: gpugate.dev
  names:
    kind: UsageRecord
    listKind: UsageRecordList
    plural: usagerecords
    singular: usagerecord
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.through
      name: Through
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          UsageRecord is how the GPUs spent one day in UTC, which is its name. Only
          gpugate writes it. Read it with `gpugate usage`.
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
          status:
            description: UsageRecordStatus is a day's totals, and how fast each grows.
            properties:
              rows:
                items:
                  description: UsageRow is the time that GPUs spent in one state,
                    for one tenant in one pool.
                  properties:
                    milliGPUSeconds:
                      description: MilliGPUSeconds is the total time, in thousandths
                        of a GPU-second.
                      format: int64
                      maximum: 1000000000000000
                      minimum: 0
                      type: integer
                    milliGPUs:
                      description: MilliGPUs is the number of GPUs in this state at
                        the record's end, in thousandths.
                      format: int64
                      maximum: 10000000000
                      minimum: 0
                      type: integer
                    namespace:
                      description: Namespace is the jobs' or pods' namespace.
                      maxLength: 63
                      type: string
                    pool:
                      description: Pool is the nodes' GPUPool, or worker/NAME.
                      maxLength: 260
                      type: string
                    queue:
                      description: Queue is the Queue that used the GPUs, or that
                        they were kept for.
                      maxLength: 63
                      type: string
                    state:
                      description: State is as in `gpugate usage`.
                      enum:
                      - Used
                      - Unqueued
                      - Kept
                      - Idle
                      - Booting
                      - Broken
                      - Preempted
                      type: string
                  required:
                  - state
                  type: object
                maxItems: 2048
                type: array
                x-kubernetes-list-type: atomic
              through:
                description: |-
                  Through is the time up to which the rows are summed. In the latest record, each row
                  has grown at the rate milliGPUs since then.
                format: date-time
                pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$
                type: string
            required:
            - through
            type: object
        required:
        - status
        type: object
        x-kubernetes-validations:
        - message: the name must be a date such as 2026-12-01
          rule: self.metadata.name.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}$')
    served: true
    storage: true
    subresources: {}
