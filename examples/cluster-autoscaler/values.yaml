# Values for the Cluster Autoscaler's chart, for version 1.34 or later. Each key is a flag.
extraArgs:
  # Without this the autoscaler sees a new node as useless to the waiting pods, and buys more,
  # up to the pool's maximum. Keys under startup-taint.cluster-autoscaler.kubernetes.io/ need no flag.
  startup-taint: readiness.k8s.io/nvidia-gpu-not-ready
  # How long a node may keep that taint; keep it in step with the ReadinessRule's startupTimeout.
  # Only from 1.35: an earlier version allows 15m, and does not start if it is given this flag.
  # max-node-startup-time: 30m
  # Only for Queues with scaleUp.method: ProvisioningRequest. It needs that CRD, and RBAC for it.
  # enable-provisioning-requests: true
