#!/bin/sh
# Adds a GPU node pool to a GKE Standard cluster that runs the GPU Operator.
# Install gpugate with values.yaml from this directory.
#
# GKE's autoscaler takes no flags, so the startup taint has the prefix that it knows by itself.
# The operator installs a driver only on Ubuntu. On Container-Optimized OS, the default, apply
# Google's driver installer, and give the operator driver.enabled=false.
set -eu
cluster=${1:?usage: nodepool.sh CLUSTER LOCATION ZONE}
location=${2:?usage: nodepool.sh CLUSTER LOCATION ZONE}
zone=${3:?usage: nodepool.sh CLUSTER LOCATION ZONE}

labels=pool=h100,gke-no-default-nvidia-gpu-device-plugin=true
# Set DRA=true if only the DRA driver serves the GPUs. Without this label the autoscaler waits
# for nvidia.com/gpu to be allocatable, and never counts a node as ready.
if [ "${DRA:-}" = true ]; then
  labels=$labels,cloud.google.com/gke-nvidia-gpu-dra-driver=true
fi

gcloud container node-pools create h100 \
  --cluster "$cluster" --location "$location" --node-locations "$zone" \
  --machine-type a3-highgpu-8g --image-type UBUNTU_CONTAINERD \
  --accelerator type=nvidia-h100-80gb,count=8,gpu-driver-version=disabled \
  --enable-autoscaling --num-nodes 0 --min-nodes 0 --max-nodes 6 \
  --node-labels "$labels" \
  --node-taints startup-taint.cluster-autoscaler.kubernetes.io/gpu=pending:NoSchedule
