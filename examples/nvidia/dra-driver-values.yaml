# Values for the chart of NVIDIA's DRA driver. With requireDevices the startup taint stays until
# the kubelet plugin has published the node's GPUs, so the plugin must tolerate it.
kubeletPlugin:
  tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  - {key: readiness.k8s.io/nvidia-gpu-not-ready, operator: Exists, effect: NoSchedule}
  - {key: startup-taint.cluster-autoscaler.kubernetes.io/gpu, operator: Exists, effect: NoSchedule}
  - {key: status-taint.cluster-autoscaler.kubernetes.io/gpu-unhealthy, operator: Exists, effect: NoSchedule}
  # For MIG with GPU Operator v26.7 or later, which then restarts the plugin when a node's layout changes.
  # Leave it out with an earlier operator or a GPUCluster, where no node has this label.
  # nodeSelector: {nvidia.com/gpu.deploy.client: "true"}
