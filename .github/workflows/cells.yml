# Plans a matrix, builds each wheel once, tests them, and gives one verdict. See docs/ci.md.
name: Cells

on:
  workflow_call:
    inputs:
      channel:
        description: presubmit, nightly, release, or one of the project's
        type: string
        default: presubmit
      args:
        description: More flags for `nox -s matrix`, such as `--backend tpu`
        type: string
        default: ""
      name:
        description: What the artifacts' names start with; each call in one run needs its own
        type: string
        default: jaxci
      project:
        description: The project's folder in the repository
        type: string
        default: .
      runner:
        description: Where the matrix and the report are made
        type: string
        default: ubuntu-24.04
      halt-for-connection:
        description: "`yes`, `on-error` or `on-retry` has each cell wait for `nox -s connect`"
        type: string
        default: ""
      bisect:
        description: After a red report, look for its cause, and put that in the summary
        type: boolean
        default: false
    # The caller hands these over, so no environment of this file's could guard them.
    secrets:
      RBE_CI_CERT:
        description: The client certificate for remote execution, as PEM text
        required: false
      RBE_CI_KEY:
        description: Its private key
        required: false
      CI_JAXCI_TOKEN:
        description: Reads jaxci's repository, where that is private
        required: false
      CI_REGISTRY_PASSWORD:
        description: For a row's `setup` command, as SETUP_PASSWORD
        required: false

# For a private container on ghcr.io, add `packages: read` to a copy, and to its caller.
permissions:
  contents: read

jobs:
  matrix:
    name: matrix
    runs-on: ${{ inputs.runner }}
    timeout-minutes: 15
    outputs:
      build: ${{ steps.matrix.outputs.build }}
      test: ${{ steps.matrix.outputs.test }}
      images: ${{ steps.matrix.outputs.images }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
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
      - id: matrix
        uses: ./jaxci
        with:
          session: matrix
          channel: ${{ inputs.channel || 'nightly' }}
          args: ${{ inputs.args }}
          project: project/${{ inputs.project }}
          name: ${{ inputs.name }}

  build:
    name: ${{ matrix.name }}
    needs: matrix
    if: needs.matrix.outputs.build != ''
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.matrix.outputs.build || '{}') }}
    runs-on: ${{ matrix.runner }}
    container: &container
      image: ${{ matrix.container }}
      options: ${{ matrix.container_options }}
    timeout-minutes: ${{ matrix.timeout_minutes }}
    continue-on-error: ${{ !matrix.blocking }}
    steps: &row
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          path: project
          persist-credentials: false
          fetch-depth: ${{ matrix.full_history && '0' || '1' }}
          submodules: ${{ matrix.submodules && 'recursive' || 'false' }}
      - *jaxci
      - uses: ./jaxci
        with:
          row: ${{ toJSON(matrix) }}
          project: project/${{ inputs.project }}
          name: ${{ inputs.name }}
          # A release must not hold what some earlier job has put in the cache.
          cache: ${{ inputs.channel != 'release' }}
          halt-for-connection: ${{ inputs.halt-for-connection }}
        env:
          JAXCI_RBE_CERT: ${{ secrets.RBE_CI_CERT }} # zizmor: ignore[secrets-outside-env]
          JAXCI_RBE_KEY: ${{ secrets.RBE_CI_KEY }} # zizmor: ignore[secrets-outside-env]
          SETUP_PASSWORD: ${{ secrets.CI_REGISTRY_PASSWORD }} # zizmor: ignore[secrets-outside-env]
          # To see a label that asks for a halt, and was added after the run began.
          GITHUB_TOKEN: ${{ github.event.pull_request && github.token || '' }}

  test:
    name: ${{ matrix.name }}
    needs: [matrix, build]
    # One backend's broken build does not keep the others from being tested.
    if: ${{ !cancelled() && needs.matrix.outputs.test != '' }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.matrix.outputs.test || '{}') }}
    runs-on: ${{ matrix.runner }}
    container: *container
    timeout-minutes: ${{ matrix.timeout_minutes }}
    continue-on-error: ${{ !matrix.blocking }}
    steps: *row

  images:
    name: ${{ matrix.name }}
    needs: [matrix, build]
    if: ${{ !cancelled() && needs.matrix.outputs.images != '' }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.matrix.outputs.images || '{}') }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: ${{ matrix.timeout_minutes }}
    continue-on-error: ${{ !matrix.blocking }}
    steps: *row

  # The one check to require. It is never skipped, since GitHub counts a skipped check as passed.
  report:
    name: report
    needs: [matrix, build, test, images]
    if: always()
    runs-on: ${{ inputs.runner }}
    timeout-minutes: ${{ inputs.bisect && 180 || 30 }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          path: project
          persist-credentials: false
          fetch-depth: ${{ (inputs.channel != 'presubmit' || inputs.bisect) && '0' || '1' }}
      - *jaxci
      - id: report
        uses: ./jaxci
        with:
          session: report
          channel: ${{ inputs.channel || 'nightly' }}
          compare: ${{ inputs.bisect }}
          project: project/${{ inputs.project }}
          name: ${{ inputs.name }}
      - if: failure() && inputs.bisect && steps.report.outcome == 'failure'
        uses: ./jaxci
        with:
          session: bisect
          channel: ${{ inputs.channel || 'nightly' }}
          project: project/${{ inputs.project }}
          name: ${{ inputs.name }}
