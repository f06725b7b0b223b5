version: "2"
linters:
  default: standard
  enable: [errorlint, misspell, nolintlint, revive, rowserrcheck, unconvert, usestdlibvars]
  settings:
    misspell:
      ignore-rules: [cancelled]
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: var-naming
        - name: unreachable-code
  exclusions:
    rules:
      # These implement the interfaces of internal/store, which has their contracts.
      - path: ^dialect/internal/
        linters: [revive]
        text: exported method (Dialect|Reader|Routines)\.\w+ should have comment
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
