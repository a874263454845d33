# A gang of two pods with eight GPUs each, through DRA. Both start, or neither does.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: eight-gpus
spec:
  spec:
    devices:
      requests:
      - name: gpus
        exactly: {deviceClassName: gpu.nvidia.com, count: 8}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels:
    gpugate.dev/queue: research
spec:
  suspend: true # From Kubernetes 1.36 a policy sets this for you.
  parallelism: 2
  completions: 2
  completionMode: Indexed
  template:
    spec:
      restartPolicy: Never
      tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      resourceClaims:
      - {name: gpus, resourceClaimTemplateName: eight-gpus}
      containers:
      - name: main
        image: nvcr.io/nvidia/cuda:12.8.1-base-ubuntu24.04
        command: [nvidia-smi, -L]
        resources:
          requests: {cpu: 500m, memory: 1Gi}
          claims: [{name: gpus}]
