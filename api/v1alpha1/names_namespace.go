package v1alpha1

// LabelDefaultQueue on a Namespace names the Queue of its jobs that name none. A
// policy of the chart applies it, from Kubernetes 1.36.
const LabelDefaultQueue = "gpugate.dev/default-queue"
