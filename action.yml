name: jaxci
description: Run one jaxci session, with its cache, its wheels and its record. See docs/ci.md.

inputs:
  session:
    description: The session to run, such as test-3.12-cpu. Default - that of `row`.
  args:
    description: What comes after `--`, quoted as in a shell. No shell evaluates it.
  row:
    description: A row of `nox -s matrix`, as JSON. Its wheels are downloaded and its settings set.
  project:
    description: The folder to run in.
    default: .
  name:
    description: What the artifacts' names start with.
    default: jaxci
  cache:
    description: Whether to keep built wheels and compiled programs in GitHub's cache.
    default: "true"
  halt-for-connection:
    description: "`yes`, `on-error` or `on-retry` has a cell wait for `nox -s connect`."

outputs:
  matrix:
    description: Of the `matrix` session - every row.
    value: ${{ steps.run.outputs.matrix }}
  build:
    description: Of the `matrix` session - the build rows, or nothing.
    value: ${{ steps.run.outputs.build }}
  test:
    description: Of the `matrix` session - the test, check, run and bazel rows, or nothing.
    value: ${{ steps.run.outputs.test }}
  images:
    description: Of the `matrix` session - the images rows, or nothing.
    value: ${{ steps.run.outputs.images }}
  perf:
    description: Of the `matrix` session - the perf rows, or nothing.
    value: ${{ steps.run.outputs.perf }}

runs:
  using: composite
  steps:
    - id: plan
      shell: bash
      working-directory: ${{ inputs.project }}
      env:
        INPUT_SESSION: ${{ inputs.session }}
        INPUT_ROW: ${{ inputs.row }}
        INPUT_NAME: ${{ inputs.name }}
        INPUT_JOB: ${{ github.job }}-${{ strategy.job-index }}
      run: python3 -I "$GITHUB_ACTION_PATH/ci/action.py" plan

    # A step of its own, so that it can write to GITHUB_PATH and GITHUB_ENV.
    - if: steps.plan.outputs.setup != ''
      shell: bash
      working-directory: ${{ inputs.project }}
      env:
        INPUT_ROW: ${{ inputs.row }}
      run: python3 -I "$GITHUB_ACTION_PATH/ci/action.py" setup

    - id: restore
      if: inputs.cache == 'true' && steps.plan.outputs.cached != ''
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.plan.outputs.cached }}
        key: ${{ steps.plan.outputs.name }}@${{ runner.arch }}@${{ github.sha }}
        restore-keys: ${{ steps.plan.outputs.name }}@${{ runner.arch }}@

    - if: steps.plan.outputs.download != ''
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        pattern: ${{ steps.plan.outputs.download }}
        path: ${{ steps.plan.outputs.download-to }}

    - id: run
      shell: bash
      working-directory: ${{ inputs.project }}
      env:
        INPUT_SESSION: ${{ inputs.session }}
        INPUT_ROW: ${{ inputs.row }}
        INPUT_NAME: ${{ inputs.name }}
        INPUT_JOB: ${{ github.job }}-${{ strategy.job-index }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_HALT: ${{ inputs.halt-for-connection }}
      run: exec python3 -I "$GITHUB_ACTION_PATH/ci/action.py" run

    - if: steps.plan.outputs.builds != ''
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: wheels.${{ steps.plan.outputs.name }}
        path: |
          ${{ steps.plan.outputs.wheels }}/*.whl
          ${{ steps.plan.outputs.wheels }}/*.tar.gz
        compression-level: 0
        overwrite: true

    - if: always() && steps.plan.outcome == 'success'
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ steps.plan.outputs.name }}
        path: ${{ steps.plan.outputs.records }}
        if-no-files-found: ignore
        overwrite: true

    # Also after a failure, which is when a second run is most likely.
    - if: >-
        !cancelled() && steps.restore.outcome == 'success' && steps.restore.outputs.cache-hit != 'true'
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.plan.outputs.cached }}
        key: ${{ steps.restore.outputs.cache-primary-key }}
