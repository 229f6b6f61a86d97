version: "2"
run:
  allow-parallel-runners: true
linters:
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    # Imports run one way. docs/architecture.md shows the flow.
    depguard:
      rules:
        # The base knows nothing of hosts or fabrics.
        base:
          files:
            - "**/internal/base/**"
            - "!$test"
          deny:
            - pkg: ipoib-agent/agent
            - pkg: ipoib-agent/config
            - pkg: ipoib-agent/mcast
            - pkg: ipoib-agent/internal/check
            - pkg: ipoib-agent/internal/fabric
            - pkg: ipoib-agent/internal/host
            - pkg: ipoib-agent/internal/ib
        # InfiniBand's records and the SA's client know nothing of their users.
        infiniband:
          files:
            - "**/internal/ib/**"
            - "**/sa/*.go"
            - "**/sa/umad/*.go"
            - "**/rate/*.go"
            - "!$test"
          deny:
            - pkg: ipoib-agent/agent
            - pkg: ipoib-agent/internal/check
            - pkg: ipoib-agent/internal/fabric
        # Facts and judges do no I/O: they import no reader, no client and no configuration.
        pure:
          files:
            - "**/mcast/*.go"
            - "**/internal/host/*.go"
            - "**/internal/host/verdict/**"
            - "**/internal/fabric/subnet/**"
            - "**/internal/fabric/pair/**"
            - "**/internal/fabric/hostset/**"
            - "**/internal/fabric/judge/**"
            - "!$test"
          deny:
            - pkg: ipoib-agent/agent
            - pkg: ipoib-agent/config
            - pkg: ipoib-agent/internal/check
            - pkg: ipoib-agent/internal/fabric/read
            - pkg: ipoib-agent/internal/fabric/watch
            - pkg: ipoib-agent/internal/host/hold
            - pkg: ipoib-agent/internal/host/linux
            - pkg: ipoib-agent/internal/host/memory
            - pkg: ipoib-agent/internal/host/probe
            - pkg: ipoib-agent/internal/ib/query
            - pkg: ipoib-agent/sa/umad
            - pkg: os
            - pkg: net$
            - pkg: net/http
            - pkg: github.com/vishvananda/netlink
            - pkg: golang.org/x/sys
        # The model, the readers and the files' parsers call no judge.
        readers:
          files:
            - "**/internal/fabric/subnet/**"
            - "**/internal/fabric/conf/**"
            - "**/internal/fabric/read/**"
            - "**/internal/host/linux/**"
            - "!$test"
          deny:
            - pkg: ipoib-agent/agent
            - pkg: ipoib-agent/internal/fabric/judge
            - pkg: ipoib-agent/internal/fabric/watch
            - pkg: ipoib-agent/internal/host/verdict
        # One host's code knows nothing of the whole fabric.
        host:
          files:
            - "**/internal/host/**"
            - "**/internal/check/**"
            - "**/config/*.go"
            - "**/mcast/*.go"
            - "**/agent/*.go"
            - "!$test"
          deny:
            - pkg: ipoib-agent/internal/fabric
        # Only tests use the lab.
        product:
          files:
            - "$all"
            - "!**/internal/test/**"
            - "!$test"
          deny:
            - pkg: ipoib-agent/internal/test
  exclusions:
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - ipoib-agent
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
