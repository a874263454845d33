name: ci
on:
  push: {branches: [main]}
  pull_request:
permissions:
  contents: read
jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        stage: [lint, test, oldest, node, karpenter, peers, soak]
    steps:
    - uses: actions/checkout@v5
    - uses: actions/setup-go@v6
      with: {go-version: "1.26", check-latest: true}
    - uses: mamba-org/setup-micromamba@v2
      if: matrix.stage == 'oldest' || matrix.stage == 'node' || matrix.stage == 'karpenter'
      with: {init-shell: none}
    - uses: actions/cache@v4
      with:
        path: ~/.cache/gpugate
        key: gpugate-${{ matrix.stage }}-${{ hashFiles('Makefile', 'hack/make/*', 'tools/**/go.sum', 'sandbox/**/*.sum') }}
        restore-keys: gpugate-${{ matrix.stage }}-
    - if: matrix.stage != 'node' && matrix.stage != 'karpenter'
      run: .ci/run ${{ matrix.stage }}
    - if: matrix.stage == 'node' || matrix.stage == 'karpenter'
      run: sudo env "PATH=$PATH" .ci/run ${{ matrix.stage }}

  kind:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
    - uses: actions/checkout@v5
    - uses: actions/setup-go@v6
      with: {go-version: "1.26", check-latest: true}
    - run: make image build kind-up
    - run: bin/gpugate doctor
    - run: make kind-demo
    - name: Run the examples
      run: |
        kubectl apply -f examples/queue.yaml -f examples/jobs/
        kubectl wait --for=condition=Complete --timeout=10m jobs --all
    - if: failure()
      run: kubectl get nodes,pods,tickets,events --all-namespaces --output wide
