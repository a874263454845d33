# Values for NVIDIA's gpu-operator chart. What makes a GPU ready, or mends it, must run on nodes
# with the startup or the unhealthy taint. Helm replaces lists, so the chart's own entries are repeated.
# A NVIDIADriver that you write yourself does not inherit these: copy them to its spec.tolerations.
daemonsets:
  tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  - {key: readiness.k8s.io/nvidia-gpu-not-ready, operator: Exists, effect: NoSchedule}
  - {key: startup-taint.cluster-autoscaler.kubernetes.io/gpu, operator: Exists, effect: NoSchedule}
  - {key: status-taint.cluster-autoscaler.kubernetes.io/gpu-unhealthy, operator: Exists, effect: NoSchedule}
node-feature-discovery:
  worker:
    tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    - {key: readiness.k8s.io/nvidia-gpu-not-ready, operator: Exists, effect: NoSchedule}
    - {key: startup-taint.cluster-autoscaler.kubernetes.io/gpu, operator: Exists, effect: NoSchedule}
    - {key: status-taint.cluster-autoscaler.kubernetes.io/gpu-unhealthy, operator: Exists, effect: NoSchedule}
