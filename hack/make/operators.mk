# Tests with other projects' controllers and CRDs. Building them takes minutes, so
# the results are kept for as long as tools/operators stays the same.

OPERATORS_SOURCES := $(sort $(wildcard tools/operators/*/go.* tools/operators/*/*/*.go))
OPERATORS := $(CACHE)/operators/$(firstword $(shell cat $(OPERATORS_SOURCES) | cksum))
OPERATOR_NAMES := jobset training-operator kueue trainer kuberay lws

.PHONY: operators test-operators

operators: $(OPERATOR_NAMES:%=$(OPERATORS)/%) ## Build JobSet, Kubeflow, KubeRay, LeaderWorkerSet and Kueue for the tests, and print where.
	@echo $(OPERATORS)

test-operators: build operators ## Run the tests that need those programs.
	$(BIN)/gpugate-sim fetch
	GPUGATE_BIN=$(BIN) GPUGATE_OPERATORS=$(OPERATORS) go test -count 1 -timeout 40m ./test/operators/...

build-operator = nice go -C tools/operators/$(1) build -buildvcs=false -ldflags '-s -w' -o $@ $(2)

$(OPERATORS)/jobset:
	$(call build-operator,jobset,sigs.k8s.io/jobset)

$(OPERATORS)/training-operator:
	$(call build-operator,jobset,./training-operator)

$(OPERATORS)/kuberay:
	$(call build-operator,jobset,github.com/ray-project/kuberay/ray-operator)

$(OPERATORS)/lws:
	$(call build-operator,jobset,sigs.k8s.io/lws/cmd)

$(OPERATORS)/kueue:
	$(call build-operator,kueue,sigs.k8s.io/kueue/cmd/kueue)

$(OPERATORS)/trainer:
	$(call build-operator,kueue,github.com/kubeflow/trainer/v2/cmd/trainer-controller-manager)
