name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    # The guests boot Debian's kernel and run the container's own Open MPI.
    container:
      image: golang:1.26-bookworm
      # Docker's own profiles refuse the namespaces that the tests make.
      options: --device /dev/kvm --shm-size 2g --init --security-opt seccomp=unconfined --security-opt apparmor=unconfined
    env:
      # The checkout belongs to another user than the container's.
      GOFLAGS: -buildvcs=false
    steps:
      - uses: actions/checkout@v4
      - name: Check that guests boot under KVM
        run: |
          make deps all
          build/bin/xsvm run --accel kvm -- true
      - name: Run make lint, make test and make test-long
        run: .ci/run
      - name: Run the large counts in full
        if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
        run: make test-full XENSOCK_SEED=${{ github.run_number }}
