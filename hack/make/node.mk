KUBELET := $(TOOLS)/kubelet-1.34.3
CONTAINERD := $(TOOLS)/containerd-$(firstword $(shell cksum < tools/containerd/go.sum))

.PHONY: test-node

ifeq ($(shell id -u),0)
test-node: build $(KUBELET)/bin/kubelet $(CONTAINERD)/ctr $(filter $(TOOLS)/%,$(HELM))
	go build -o $(BIN)/ ./kind/cmd/gpugate-kind-driver
	K8S=1.34 $(BIN)/gpugate-sim fetch
	K8S=1.34 GPUGATE_TEST_NODE=1 GPUGATE_BIN=$(BIN) HELM=$(HELM) CNI_PATH=$(KUBELET)/lib/cni PATH="$(CONTAINERD):$(KUBELET)/bin:$$PATH" \
		go test -count 1 -timeout 20m -v ./test/node
else
test-node: ## Run the chart under a real kubelet and containerd. Needs root, micromamba and ip.
	@echo 'test-node is skipped: a kubelet needs root.'
endif

$(KUBELET)/bin/kubelet:
	micromamba create --yes --quiet --prefix $(KUBELET) --override-channels --channel conda-forge \
		kubernetes-node=1.34.3 runc=1.4.1 cni-plugins=1.3.0

# Unoptimised, which compiles sooner.
$(CONTAINERD)/ctr:
	nice go -C tools/containerd build -buildvcs=false -tags no_btrfs,no_devmapper,no_zfs -gcflags 'all=-N -l -dwarf=false' -ldflags '-s -w' -o $(CONTAINERD)/ tool
