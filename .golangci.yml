version: "2"

run:
  build-tags: [integration, guest, cluster, clients, native]
  allow-serial-runners: true

linters:
  default: none
  enable: [errcheck, errorlint, govet, ineffassign, staticcheck, unused]
  settings:
    errcheck:
      # A program cannot report that it failed to print.
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
  exclusions:
    rules:
      # Close matters only after a write, and there the code checks it.
      - linters: [errcheck]
        text: 'Error return value of `.*\.Close` is not checked'
      # Removing a temporary file on the way out is best effort.
      - linters: [errcheck]
        source: '^\s*defer os\.Remove(All)?\('

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
