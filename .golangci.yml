version: "2"
linters:
  default: standard
  enable: [errorlint, revive, unconvert, unparam, bodyclose, rowserrcheck, nolintlint]
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
  exclusions:
    presets: [std-error-handling]
    paths: [node_modules]
    rules:
      - {path: _test\.go, linters: [bodyclose, unparam]}
formatters:
  enable: [gofmt]
