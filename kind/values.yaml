# The chart's values on kind.
image: {repository: localhost/gpugate, tag: kind, pullPolicy: Never}
controller:
  # The cluster turns this gate on, which gpugate cannot see before Kubernetes 1.36.
  extraArgs: [--feature-gates=DRAExtendedResource=true]
probe:
  extraArgs: [--nvml-library=/standin/libnvidia-ml.so.1]
  env:
  - {name: GPUGATE_STANDIN_STATE, value: /var/lib/gpugate/standin-state}
admission:
  defaultQueue:
    spec:
      quotas:
      - {resource: nvidia.com/gpu, deviceClasses: [gpu.nvidia.com], max: 32}
      - {resource: nvidia.com/mig-1g.10gb, deviceClasses: [mig.nvidia.com]}
