version: "2"
run:
  build-tags: [mpi, guests]
linters:
  default: standard
  enable: [errorlint, misspell, nolintlint, unconvert]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
