# A pool of one-GPU nodes that the GPU Operator cuts into seven slices. While it is empty, the
# autoscaler knows nothing of slices. This shape tells gpugate, so ../jobs/mig-claim.yaml buys one node.
#
# Give the cloud's node pool the startup taint, and the labels pool=h100-mig and
# nvidia.com/mig.config=all-1g.10gb. The probe keeps a node not ready until that layout exists.
#
# The DRA driver lists a node's GPUs only when its plugin starts, so it must restart after the cut. GPU Operator
# v26.7 or later does that if the driver has the node selector in ../nvidia/dra-driver-values.yaml. Until the
# slices agree with the layout, the ReadinessRule's requireDevices keeps the startup taint.
apiVersion: gpugate.dev/v1alpha1
kind: GPUPool
metadata:
  name: h100-mig
spec:
  nodeSelector: {pool: h100-mig}
  maxNodes: 4
  node:
    labels:
      nvidia.com/gpu.present: "true"
      nvidia.com/mig.config: all-1g.10gb
      nvidia.com/mig.config.state: success
    # With the device plugin, add nvidia.com/mig-1g.10gb: "7" here and leave out `devices`.
    allocatable: {cpu: "24", memory: 220Gi, pods: "110"}
    devices:
    - driver: gpu.nvidia.com
      count: 7
      attributes:
        type: {string: mig}
        profile: {string: 1g.10gb}
