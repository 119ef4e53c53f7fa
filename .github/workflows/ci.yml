# jaxci's own checks.
name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  checks:
    name: ${{ matrix.session }}
    if: github.event.repository.fork == false || vars.CI_RUN_IN_FORK == 'true'
    strategy:
      fail-fast: false
      matrix:
        session: [lint, selftest]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      # The tests run cells on these two, and download no Python themselves.
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: |
            3.11
            3.12
      - uses: ./
        with:
          session: ${{ matrix.session }}

  bundled-suite:
    if: github.event.repository.fork == false || vars.CI_RUN_IN_FORK == 'true'
    uses: ./.github/workflows/cells.yml

  macos:
    name: macos
    if: github.event.repository.fork == false || vars.CI_RUN_IN_FORK == 'true'
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./
        with:
          session: test-3.12-cpu
