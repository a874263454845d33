VERSION ?= v0.1.0-dev
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
IMAGE ?= localhost/gpugate

# Name installed programs here to save building Helm.
HELM ?= $(TOOLS)/helm-v4.2.0/helm
PROMTOOL ?= promtool
SHELLCHECK ?= shellcheck

.PHONY: dist image image-push test-chart lint-shell

dist: ## Write archives, the chart and checksums into dist/. VERSION, PLATFORMS and IMAGE say which.
	IMAGE=$(IMAGE) hack/dist.sh $(VERSION) $(PLATFORMS)

image: ## Build IMAGE:VERSION for this machine.
	DOCKER_BUILDKIT=1 docker build --build-arg VERSION=$(VERSION) --tag $(IMAGE):$(VERSION) .

image-push: ## Build IMAGE:VERSION for amd64 and arm64, and push it.
	docker buildx build --push --platform linux/amd64,linux/arm64 --build-arg VERSION=$(VERSION) --tag $(IMAGE):$(VERSION) .

test-chart: build $(filter $(TOOLS)/%,$(HELM)) ## Check the chart with the real Helm, and the alerts with promtool.
	$(BIN)/gpugate-sim fetch
	HELM=$(HELM) GPUGATE_BIN=$(BIN) go test -count 1 -run Helm ./deploy ./test/install
	$(PROMTOOL) test rules deploy/testdata/alerts_test.yaml

lint-shell: ## Run shellcheck on every script.
	git grep -lzE '^#!.*\b(ba)?sh$$' -- ':!*.md' ':!*.go' | xargs -0 $(SHELLCHECK)

$(TOOLS)/helm-v4.2.0/helm:
	$(call install-tool,kubernetes-helm=4.2.0,helm.sh/helm/v4/cmd/helm@v4.2.0)
