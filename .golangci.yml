version: "2"
run:
  tests: true
  timeout: 30m
  allow-serial-runners: true
linters:
  default: standard
  enable:
  - copyloopvar
  - depguard
  - errorlint
  - forbidigo
  - intrange
  - misspell
  - nolintlint
  - revive
  - unconvert
  - usestdlibvars
  settings:
    depguard:
      rules:
        everywhere:
          deny:
          - {pkg: k8s.io/kubernetes, desc: it breaks go install}
          - {pkg: sigs.k8s.io/controller-runtime/pkg/client/fake, desc: test against a real API server}
          - {pkg: k8s.io/client-go/kubernetes/fake, desc: test against a real API server}
        deciding-is-pure:
          files:
          - "**/admission/internal/dispatch/*.go"
          - "**/admission/internal/engine/*.go"
          - "**/admission/internal/jobs/*.go"
          - "**/admission/internal/kueue/*.go"
          - "**/admission/internal/pending/*.go"
          - "**/admission/internal/pinning/*.go"
          - "**/admission/internal/placement/*.go"
          - "**/admission/internal/quota/*.go"
          - "**/admission/internal/scaleup/*.go"
          - "**/admission/internal/simulate/*.go"
          - "**/admission/internal/ticket/*.go"
          - "**/readiness/internal/decide/*.go"
          - "!$test"
          deny:
          - {pkg: k8s.io/client-go/kubernetes, desc: deciding has no client}
          - {pkg: k8s.io/client-go/dynamic, desc: deciding has no client}
          - {pkg: sigs.k8s.io/controller-runtime, desc: deciding has no client}
    forbidigo:
      forbid:
      - {pattern: '^time\.(Now|Since|Until|Sleep)$', msg: deciding has no clock}
  exclusions:
    presets: [std-error-handling, common-false-positives]
    rules:
    - {linters: [forbidigo], path-except: '(admission/internal/(dispatch|engine|jobs|kueue|pending|pinning|placement|quota|scaleup|simulate|ticket)|readiness/internal/decide)/[^/]+$'}
    - {linters: [forbidigo], path: '_test\.go$'}
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/gpugate/gpugate]
