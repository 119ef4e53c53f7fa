# From pinned sources to wheels, images, training gates, a verdict and a release.
# See docs/releases.md.
name: Nightly chain

on:
  workflow_dispatch:
    inputs: &inputs
      ARCHITECTURE:
        description: amd64, arm64, or amd64,arm64
        type: string
        default: amd64
      BACKEND:
        description: What the images are for, such as cpu, cuda or rocm
        type: string
        default: cpu
      WORKLOADS:
        description: What to build images of and train, of maxtext, t5x, pax and transformer; or none
        type: string
        default: maxtext
      BUILD_DATE:
        description: For labels and dated tags, as YYYY-MM-DD; default today in UTC
        type: string
        default: ""
      PUBLISH:
        description: Publish the wheels and images, and move `latest`?
        type: boolean
        default: false
      JAX_SRC_REF:
        description: JAX's sources as url#ref, in place of the pin
        type: string
        default: ""
      XLA_SRC_REF:
        description: XLA's sources as url#ref, in place of the pin
        type: string
        default: ""
      T5X_SRC_REF:
        description: T5X's sources as url#ref, in place of the pin
        type: string
        default: ""
      PAXML_SRC_REF:
        description: Paxml's sources as url#ref, in place of the pin
        type: string
        default: ""
      PRAXIS_SRC_REF:
        description: Praxis's sources as url#ref, in place of the pin
        type: string
        default: ""
      SOURCE_OVERRIDES:
        description: The same for any package, as PACKAGE=url#ref, comma-separated
        type: string
        default: ""
  workflow_call:
    inputs: *inputs
    # The caller hands these over, so no environment of this file's could guard them.
    secrets:
      RBE_CI_CERT:
        required: false
      RBE_CI_KEY:
        required: false
      CI_JAXCI_TOKEN:
        required: false
      CI_REGISTRY_PASSWORD:
        description: For the registry that the variable CI_REGISTRY names, and for a row's `setup` command
        required: false
      CI_INDEX_TOKEN:
        description: For the package index that wheels are published to
        required: false

permissions:
  contents: read

# Runs that publish take turns, so that `latest` never moves back. Trials run side by side.
concurrency:
  group: jaxci-chain-${{ inputs.PUBLISH && 'publish' || github.run_id }}
  cancel-in-progress: false

jobs:
  sources:
    name: sources
    # A fork lacks the runners and the secrets, unless its owner starts this by hand.
    if: >-
      github.event.repository.fork == false || github.event_name == 'workflow_dispatch'
      || vars.CI_RUN_IN_FORK == 'true'
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    outputs:
      build: ${{ steps.matrix.outputs.build }}
      test: ${{ steps.matrix.outputs.test }}
      images: ${{ steps.matrix.outputs.images }}
      perf: ${{ steps.matrix.outputs.perf }}
    # The rows carry these to the other jobs, each ref as the commit that it names now.
    env:
      JAXCI_BUILD_DATE: ${{ inputs.BUILD_DATE }}
      JAX_SRC_REF: ${{ inputs.JAX_SRC_REF }}
      XLA_SRC_REF: ${{ inputs.XLA_SRC_REF }}
      T5X_SRC_REF: ${{ inputs.T5X_SRC_REF }}
      PAXML_SRC_REF: ${{ inputs.PAXML_SRC_REF }}
      PRAXIS_SRC_REF: ${{ inputs.PRAXIS_SRC_REF }}
      SOURCE_OVERRIDES: ${{ inputs.SOURCE_OVERRIDES }}
    steps:
      - &project
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          path: project
          persist-credentials: false
      # From where this file is. A copy of this file says where jaxci is with the two variables.
      - &jaxci
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ vars.CI_JAXCI_REPOSITORY || job.workflow_repository }}
          ref: ${{ vars.CI_JAXCI_REF || job.workflow_sha }}
          token: ${{ secrets.CI_JAXCI_TOKEN || github.token }} # zizmor: ignore[secrets-outside-env]
          path: jaxci
          persist-credentials: false
      # A patch that no longer applies stops the chain here, before anything is built.
      - uses: ./jaxci
        with:
          session: sources
          args: --env nightly
          project: project
          name: chain
      - id: matrix
        uses: ./jaxci
        with:
          session: matrix
          args: >-
            --channel chain --arch "${{ inputs.ARCHITECTURE }}" --backend "${{ inputs.BACKEND }}"
            --workloads "${{ inputs.WORKLOADS }}" --format table
            --output test-artifacts/chain.matrix/matrix.json
          project: project
          name: chain

  build:
    name: ${{ matrix.name }}
    needs: sources
    if: needs.sources.outputs.build != ''
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.sources.outputs.build || '{}') }}
    runs-on: ${{ matrix.runner }}
    container: &container
      image: ${{ matrix.container }}
      options: ${{ matrix.container_options }}
    timeout-minutes: ${{ matrix.timeout_minutes }}
    continue-on-error: ${{ !matrix.blocking }}
    steps:
      - &project-of-row
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          path: project
          persist-credentials: false
          fetch-depth: ${{ matrix.full_history && '0' || '1' }}
          submodules: ${{ matrix.submodules && 'recursive' || 'false' }}
      - *jaxci
      - &row
        uses: ./jaxci
        with:
          row: ${{ toJSON(matrix) }}
          project: project
          name: chain
          # What is published must not hold what some earlier job has put in the cache.
          cache: ${{ !inputs.PUBLISH }}
        env:
          JAXCI_RBE_CERT: ${{ secrets.RBE_CI_CERT }} # zizmor: ignore[secrets-outside-env]
          JAXCI_RBE_KEY: ${{ secrets.RBE_CI_KEY }} # zizmor: ignore[secrets-outside-env]
          SETUP_PASSWORD: ${{ secrets.CI_REGISTRY_PASSWORD }} # zizmor: ignore[secrets-outside-env]

  test:
    name: ${{ matrix.name }}
    needs: [sources, build]
    if: ${{ !cancelled() && needs.sources.outputs.test != '' }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.sources.outputs.test || '{}') }}
    runs-on: ${{ matrix.runner }}
    container: *container
    timeout-minutes: ${{ matrix.timeout_minutes }}
    continue-on-error: ${{ !matrix.blocking }}
    steps:
      - *project-of-row
      - *jaxci
      - *row

  images:
    name: ${{ matrix.name }}
    needs: [sources, build]
    if: ${{ !cancelled() && needs.sources.outputs.images != '' }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.sources.outputs.images || '{}') }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: ${{ matrix.timeout_minutes }}
    continue-on-error: ${{ !matrix.blocking }}
    permissions:
      contents: read
      packages: write # to push the images to JAXCI_IMAGE_REPOSITORY
    steps:
      - *project-of-row
      - *jaxci
      - &login
        if: vars.CI_REGISTRY != ''
        uses: docker/login-action@4907a6ddec9925e35a0a9e82d7399ccc52663121 # v4.1.0
        with:
          registry: ${{ vars.CI_REGISTRY }}
          username: ${{ vars.CI_REGISTRY_USER || github.actor }}
          password: ${{ secrets.CI_REGISTRY_PASSWORD || github.token }} # zizmor: ignore[secrets-outside-env]
      - *row

  perf:
    name: ${{ matrix.name }}
    needs: [sources, build, images]
    if: ${{ !cancelled() && needs.sources.outputs.perf != '' }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.sources.outputs.perf || '{}') }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: ${{ matrix.timeout_minutes }}
    continue-on-error: ${{ !matrix.blocking }}
    permissions:
      contents: read
      packages: read # to pull the image that it trains in
    steps:
      - *project-of-row
      - *jaxci
      - *login
      - *row

  report:
    name: report
    needs: [sources, build, test, images, perf]
    if: always() && needs.sources.result != 'skipped'
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - *project
      - *jaxci
      - &rows
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: chain.matrix
          path: project/test-artifacts
      - &records
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: chain.{build,test,check,run,bazel,images,perf}-*
          path: project/test-artifacts
      - uses: ./jaxci
        with:
          session: report
          args: test-artifacts --expect test-artifacts/matrix.json
          project: project
          name: chain

  publish:
    name: publish
    needs: report
    # Without a status function, a stage that had no rows would have this job skipped too.
    if: ${{ !cancelled() && inputs.PUBLISH && needs.report.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: read
      packages: write # to tag the images
    steps:
      - *project
      - *jaxci
      - *rows
      - *records
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: wheels.chain.*
          path: project/dist
      - *login
      - uses: ./jaxci
        with:
          session: publish
          args: test-artifacts --expect test-artifacts/matrix.json --env nightly
          project: project
          name: chain
        env:
          UV_PUBLISH_TOKEN: ${{ secrets.CI_INDEX_TOKEN }} # zizmor: ignore[secrets-outside-env]
