# A queue that may hold 16 GPUs at once, whether jobs claim them or ask for nvidia.com/gpu.
apiVersion: gpugate.dev/v1alpha1
kind: Queue
metadata:
  name: research
spec:
  order: ShortFirst
  quotas:
  - name: gpus
    resource: nvidia.com/gpu
    deviceClasses: [gpu.nvidia.com]
    max: 16
