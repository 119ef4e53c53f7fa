# `jaxci -s matrix -- --format table` lists the jobs, and [tool.jaxci] in pyproject.toml changes them.
# Add steps as you would to any workflow. Make "<< check >>" a required check.
name: << name | tojson >>

on:
  pull_request:
  merge_group:
  push:
    branches: [<< branch | tojson >>]
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  CHANNEL: ${{ (github.event_name == 'schedule' || github.event_name == 'workflow_dispatch') && 'nightly' || 'presubmit' }}

jobs:
  matrix:
    runs-on: ubuntu-24.04
    outputs:
      build: ${{ steps.matrix.outputs.build }}
      test: ${{ steps.matrix.outputs.test }}
    steps:
      - uses: << checkout >>
        with: { persist-credentials: false }
      - id: matrix
        uses: << jaxci >>
        with: { session: matrix, channel: "${{ env.CHANNEL }}"<< where >> }
<% for job in ("build", "test") %>

  << job >>:
    name: ${{ matrix.name }}
    needs: << "matrix" if job == "build" else "[matrix, build]" >>
    if: ${{ !cancelled() && needs.matrix.outputs.<< job >> != '' }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.matrix.outputs.<< job >> || '{}') }}
    runs-on: ${{ matrix.runner }}
    container: { image: "${{ matrix.container }}", options: "${{ matrix.container_options }}" }
    timeout-minutes: ${{ matrix.timeout_minutes }}
    continue-on-error: ${{ !matrix.blocking }}
    steps:
      - uses: << checkout >>
        with:
          persist-credentials: false
          fetch-depth: ${{ matrix.full_history && '0' || '1' }}
          submodules: ${{ matrix.submodules && 'recursive' || 'false' }}
<% if has_lfs %>
          lfs: true
<% endif %>
      - uses: << jaxci >>
        with: { row: "${{ toJSON(matrix) }}"<< where >> }
<% if job == "test" and variables %>
        env:
<% for variable, value in variables.items() %>
          << variable >>: << value >>
<% endfor %>
<% endif %>
<% endfor %>

  # It is never skipped, since GitHub counts a skipped check as passed.
  report:
    name: << check | tojson >>
    needs: [matrix, build, test]
    if: always()
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    outputs:
      pins: ${{ steps.bisect.outputs.pins }}
    steps:
      - uses: << checkout >>
        with: { persist-credentials: false, fetch-depth: 0<< ", lfs: true" if has_lfs >> }
      - uses: << jaxci >>
        with: { session: report, channel: "${{ env.CHANNEL }}"<< where >> }
      - id: bisect
        if: failure() && env.CHANNEL == 'nightly'
        uses: << jaxci >>
        with: { session: bisect, channel: nightly, args: --apply<< where >> }
<% if variables %>
        # It runs the tests again, and so needs their variables.
        env:
<% for variable, value in variables.items() %>
          << variable >>: << value >>
<% endfor %>
<% endif %>
<% if coverage %>
      - if: ${{ !cancelled() }}
        continue-on-error: true
<% for key, value in coverage.items() %>
        << key >>: << value | tojson >>
<% endfor %>
<% endif %>

  # Set the repository's variable CI_PROPOSE_PINS to `true` to get a red nightly's pin as a pull
  # request. This is the only job that may write, and it runs none of the project's code.
  propose:
    needs: report
    if: failure() && needs.report.outputs.pins != '' && vars.CI_PROPOSE_PINS == 'true'
    runs-on: ubuntu-24.04
    permissions: { contents: write, pull-requests: write }
    steps:
      - uses: << checkout >>
        with: { persist-credentials: true }
      - uses: << jaxci | replace("@", "/propose@", 1) >>
        with: { pins: "${{ needs.report.outputs.pins }}"<< in_folder >> }
