name: jaxci propose
description: Open a pull request with the pins that `bisect -- --apply` has found. See docs/ci.md.

inputs:
  pins:
    description: The output `pins` of the step that ran `bisect`.
    required: true
  project:
    description: The project's folder, in a checkout that can push.
    default: .
  token:
    description: For `gh`. A pull request that the default token opens starts no workflow.
    default: ${{ github.token }}

runs:
  using: composite
  steps:
    - shell: bash
      working-directory: ${{ inputs.project }}
      env:
        INPUT_PINS: ${{ inputs.pins }}
        GH_TOKEN: ${{ inputs.token }}
      run: python3 -I "$GITHUB_ACTION_PATH/../ci/propose.py"
