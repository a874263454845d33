# Each group, a leader and its workers, is admitted as one. With a leaderTemplate, label and gate that too.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: model
spec:
  replicas: 1
  leaderWorkerTemplate:
    size: 2
    workerTemplate:
      metadata:
        labels:
          gpugate.dev/queue: research
      spec:
        schedulingGates:
        - name: gpugate.dev/admission # From Kubernetes 1.36 a policy adds this for you.
        tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        resourceClaims:
        - {name: gpus, resourceClaimTemplateName: eight-gpus}
        containers:
        - name: main
          image: nvcr.io/nvidia/cuda:12.8.1-base-ubuntu24.04
          command: [sleep, infinity]
          resources:
            requests: {cpu: "4", memory: 8Gi}
            claims: [{name: gpus}]
