.PHONY: test-ui

test-ui: ## Test the page of `gpugate ui` in headless Chromium. Needs chromedriver on PATH.
	GPUGATE_TEST_BROWSER=1 go test -count 1 ./cmd/gpugate/internal/ui
