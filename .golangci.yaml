version: "2"
linters:
  enable:
    - bodyclose
    - containedctx
    - copyloopvar
    - errorlint
    - gocritic
    - gosec
    - misspell
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    gosec:
      # Reading files and running programs that the user or the sandbox names is what the CLI and the sandbox are for.
      excludes: [G204, G304, G703]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      - {path: _test\.go, text: "dot.imports|G404"}
      # Every Grafana reads the classic dashboard schema. Only the newest read its successor.
      - {linters: [staticcheck], path: hack/dashboards/, text: "SA1019.*dashboardv2"}
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/capi-scaledown/capi-scaledown]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
