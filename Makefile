# `make help` lists the targets. Each part of the project adds its own in hack/make.

SHELL := /bin/bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := build

comma := ,
BIN := $(CURDIR)/bin
# Tools and slow builds are kept outside the checkout, so that clones share them.
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gpugate
TOOLS := $(CACHE)/tools

# The probe looks NVML's symbols up when it calls them, and dies at launch if they are bound sooner.
LAZY_BINDING := $(if $(filter Linux,$(shell uname -s)),-extldflags=-Wl$(comma)-z$(comma)lazy)

# go-nvml wraps every function that NVML has deprecated, and the C compiler would warn of each.
export CGO_CFLAGS := $(or $(CGO_CFLAGS),-O2 -g) -Wno-deprecated-declarations

CONTROLLER_GEN := $(TOOLS)/controller-gen-v0.23.0/controller-gen
GOLANGCI_LINT := $(TOOLS)/golangci-lint-v2.12.2/golangci-lint
# Its cache holds absolute paths. Shared, it reports the files of another checkout, with no regard to exclusions.
export GOLANGCI_LINT_CACHE := $(CACHE)/lint/$(firstword $(shell pwd | cksum))

.PHONY: build test test-unit test-e2e lint generate verify-generated help

build: ## Build gpugate, gpugate-probe and gpugate-sim into bin/.
	go build -ldflags '$(LAZY_BINDING)' -o $(BIN)/ ./cmd/...

test: build ## Run every test, those on a real control plane included. K8S=1.34 or 1.37 picks its version.
	$(BIN)/gpugate-sim fetch
	GPUGATE_BIN=$(BIN) go test -timeout 40m ./...

test-unit: build ## Run the tests that need no control plane.
	GPUGATE_BIN=$(BIN) go test -short ./...

E2E ?= ./test/...

test-e2e: build ## Run only the end-to-end tests, of the packages in E2E.
	$(BIN)/gpugate-sim fetch
	GPUGATE_BIN=$(BIN) go test -count 1 -timeout 40m $(E2E) ./admission/internal/schematest

lint: $(GOLANGCI_LINT) ## Run go vet and golangci-lint, on the tests too.
	go vet ./...
	$(GOLANGCI_LINT) run ./...

generate: $(CONTROLLER_GEN) ## Regenerate deep copies, CRDs and the API reference.
	$(CONTROLLER_GEN) object crd paths=./api/... output:crd:dir=deploy/chart/crds
	go generate ./api/... ./deploy/...

verify-generated: generate ## Fail if generated files or go.mod are out of date.
	go mod tidy -diff
	@changed=$$(git status --porcelain -- api deploy docs); \
	if [ -n "$$changed" ]; then echo "Run 'make generate' and commit:"; echo "$$changed"; exit 1; fi

help: ## Show this list.
	@awk -F':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-18s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

$(CONTROLLER_GEN):
	GOBIN=$(@D) go install sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0

# install-tool takes a package of conda-forge, which saves minutes, and the Go package to build without it.
install-tool = if command -v micromamba >/dev/null && \
	micromamba create --yes --quiet --prefix $(@D)/conda --override-channels --channel conda-forge $(1); \
	then ln -sf conda/bin/$(@F) $@; else GOBIN=$(@D) go install $(2); fi

$(GOLANGCI_LINT):
	$(call install-tool,golangci-lint=2.12.2,github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2)

include $(wildcard hack/make/*.mk)
