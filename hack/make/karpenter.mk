KARPENTER := $(TOOLS)/karpenter-$(firstword $(shell cksum < tools/karpenter/go.sum))/kwok

.PHONY: test-karpenter

test-karpenter: build $(KARPENTER) ## Run the scale-up tests with the real Karpenter, on Linux. RUN picks some of them.
	$(BIN)/gpugate-sim fetch
	go -C tools/karpenter mod download sigs.k8s.io/karpenter
	GPUGATE_BIN=$(BIN) GPUGATE_KARPENTER=$(KARPENTER) GPUGATE_KARPENTER_SOURCE=$$(go -C tools/karpenter list -m -f '{{.Dir}}' sigs.k8s.io/karpenter) \
		go test -count 1 -timeout 40m -run '$(RUN)' ./test/karpenter

$(KARPENTER):
	nice go -C tools/karpenter build -buildvcs=false -ldflags '-s -w' -o $@ sigs.k8s.io/karpenter/kwok
