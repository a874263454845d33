# Each replica is queued by itself. The label and the gate go in the pod template.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: serve
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1} # So a rollout needs no spare quota.
  selector:
    matchLabels: {app: serve}
  template:
    metadata:
      labels:
        app: serve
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
