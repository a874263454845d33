# For Karpenter 1.0 or later. With AKS node auto-provisioning, refer to an AKSNodeClass and name an Azure size.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: h100
spec:
  # This does not bound nodes whose GPUs only DRA serves. The GPUPool's maxNodes does.
  limits: {nvidia.com/gpu: 48}
  template:
    metadata:
      labels: {pool: h100, nvidia.com/gpu.present: "true"}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: gpu}
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [p5.48xlarge]}
      startupTaints:
      - {key: readiness.k8s.io/nvidia-gpu-not-ready, value: pending, effect: NoSchedule}
      taints:
      - {key: nvidia.com/gpu, value: present, effect: NoSchedule}
---
apiVersion: gpugate.dev/v1alpha1
kind: GPUPool
metadata:
  name: h100
spec:
  nodeSelector: {pool: h100}
  maxNodes: 6
  # Without this, one node is bought first to learn from.
  node:
    # A GPUPool has one instance type. Make another for each that the NodePool allows.
    labels: {node.kubernetes.io/instance-type: p5.48xlarge, nvidia.com/gpu.present: "true"}
    taints:
    - {key: nvidia.com/gpu, value: present, effect: NoSchedule}
    # With the device plugin, add nvidia.com/gpu: "8" here and leave out `devices`.
    allocatable: {cpu: "190", memory: 1800Gi, pods: "110"}
    devices:
    - driver: gpu.nvidia.com
      count: 8
      attributes:
        type: {string: gpu}
        productName: {string: NVIDIA H100 80GB HBM3}
