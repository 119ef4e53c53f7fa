name: jaxci
description: Run one jaxci session, with its cache, its wheels and its record. See docs/ci.md.

inputs:
  session:
    description: The session to run, such as test-3.12-cpu. Default - that of `row`.
  args:
    description: What comes after `--`, quoted as in a shell. No shell evaluates it.
  row:
    description: A row of `nox -s matrix`, as JSON. Its wheels are downloaded and its settings set.
  channel:
    description: >-
      For `matrix`, `report` and `bisect` - the channel of this run. They then need no `args`, and
      `report` fetches the jobs' records.
  compare:
    description: Whether `report` compares a presubmit run with the last green one too.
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
  pins:
    description: Of `bisect -- --apply` - what it has added to pyproject.toml, for `propose`.
    value: ${{ steps.run.outputs.pins }}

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
        INPUT_CHANNEL: ${{ inputs.channel }}
        INPUT_COMPARE: ${{ inputs.compare }}
        INPUT_PROJECT: ${{ inputs.project }}
      run: python3 -I "$GITHUB_ACTION_PATH/ci/action.py" plan

    # A step of its own, so that it can write to GITHUB_PATH and GITHUB_ENV.
    - if: steps.plan.outputs.setup != ''
      shell: bash
      working-directory: ${{ inputs.project }}
      env:
        INPUT_ROW: ${{ inputs.row }}
      run: python3 -I "$GITHUB_ACTION_PATH/ci/action.py" setup

    # The key is new in each run, so that a nightly of an unchanged commit saves what it has made.
    # The last green records are in the cache too, since another run's artifacts need a permission.
    - id: restore
      if: inputs.cache == 'true' && steps.plan.outputs.cached != ''
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.plan.outputs.cached }}
        key: ${{ steps.plan.outputs.key }}@${{ runner.arch }}@${{ github.run_id }}.${{ github.run_attempt }}
        restore-keys: ${{ steps.plan.outputs.key }}@${{ runner.arch }}@

    # By pattern, for which finding nothing is no error: the report then says what is missing.
    - if: steps.plan.outputs.gathers != ''
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        pattern: ${{ inputs.name }}.matrix
        path: ${{ inputs.project }}/test-artifacts
    - if: steps.plan.outputs.gathers != ''
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        pattern: ${{ inputs.name }}.{build,test,check,run,bazel,images}-*
        path: ${{ inputs.project }}/test-artifacts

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
        INPUT_CHANNEL: ${{ inputs.channel }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_HALT: ${{ inputs.halt-for-connection }}
      run: exec python3 -I "$GITHUB_ACTION_PATH/ci/action.py" run

    - id: keep
      if: steps.plan.outputs.compares != ''
      shell: bash
      working-directory: ${{ inputs.project }}
      env:
        INPUT_SESSION: ${{ inputs.session }}
        INPUT_NAME: ${{ inputs.name }}
      run: python3 -I "$GITHUB_ACTION_PATH/ci/action.py" keep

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

    # A cell's also after a failure, which is when a second run is most likely.
    - if: >-
        !cancelled() && steps.restore.outcome == 'success' && steps.restore.outputs.cache-hit != 'true'
        && (steps.plan.outputs.compares == '' || steps.keep.outcome == 'success')
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.plan.outputs.cached }}
        key: ${{ steps.restore.outputs.cache-primary-key }}
