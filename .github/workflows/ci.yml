name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    # The suites install Debian's packages, and make network namespaces.
    container:
      image: rust:1.95-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v4
        with:
          # The compatibility suite takes each release from git.
          fetch-depth: 0
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/setup-go@v5
        with:
          go-version-file: verification/kafka/go/go.mod
          cache: false
      - run: .ci/run
        env:
          # Other projects' files, which are not in this repository.
          PENSTOCK_KAFKA_SAMPLES: none
