version: "2"
run:
  build-tags: [libxensock, mpi, guests, spin, long, full, faults]
linters:
  default: standard
  enable: [errorlint, misspell, nolintlint, unconvert]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
