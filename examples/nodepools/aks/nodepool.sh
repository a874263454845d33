#!/bin/sh
# Adds a GPU node pool to an AKS cluster that runs the GPU Operator. It needs jq, and this preview:
#   az feature register --namespace Microsoft.ContainerService --name NodeInitializationTaintsPreview
#   az provider register --namespace Microsoft.ContainerService
# Install gpugate with values.yaml from this directory.
#
# Serve the GPUs with the device plugin. AKS labels the nodes as GPU nodes, and its autoscaler never
# counts one as ready that has no allocatable nvidia.com/gpu. For DRA alone, see ../karpenter.
set -eu
group=${1:?usage: nodepool.sh RESOURCE_GROUP CLUSTER}
cluster=${2:?usage: nodepool.sh RESOURCE_GROUP CLUSTER}

az aks nodepool add --resource-group "$group" --cluster-name "$cluster" --name h100 \
  --node-vm-size Standard_ND96isr_H100_v5 --gpu-driver none \
  --enable-cluster-autoscaler --node-count 0 --min-count 0 --max-count 6 \
  --labels pool=h100 --node-taints nvidia.com/gpu=present:NoSchedule

# Nobody may remove a pool's own taints through the Kubernetes API, so the startup taint is an
# initialization taint. Only a request on the whole cluster may carry one, and that may not add a
# pool. The CLI's --node-init-taints would taint every pool, the system pool too.
url="$(az aks show --resource-group "$group" --name "$cluster" --query id --output tsv)?api-version=2025-10-02-preview"
current=$(az rest --method get --url "$url")
changed=$(printf '%s' "$current" | jq '(.properties.agentPoolProfiles[] | select(.name == "h100")).nodeInitializationTaints =
  ["startup-taint.cluster-autoscaler.kubernetes.io/gpu=pending:NoSchedule"]')
az rest --method put --url "$url" --body "$changed" --output none
