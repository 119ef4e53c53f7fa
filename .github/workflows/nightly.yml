# Every row of the nightly matrix, or of the release one.
name: Nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_call:
    inputs:
      channel:
        description: presubmit, nightly or release
        type: string
        default: nightly
      halt-for-connection:
        description: Should each cell wait for `nox -s connect`?
        type: string
        default: ""
      bisect:
        description: After a red report, look for its cause
        type: boolean
        default: false
    secrets:
      RBE_CI_CERT:
        required: false
      RBE_CI_KEY:
        required: false
      CI_JAXCI_TOKEN:
        required: false
      CI_REGISTRY_PASSWORD:
        required: false
  workflow_dispatch:
    inputs:
      channel:
        description: Which matrix to run
        type: choice
        options: [presubmit, nightly, release]
        default: nightly
      halt-for-connection:
        description: Should each cell wait for `nox -s connect`?
        type: choice
        options: ["no", "yes", on-error]
        default: "no"
      bisect:
        description: After a red report, look for its cause
        type: boolean
        default: false

permissions:
  contents: read

# A called workflow has its caller's name, and would cancel it if their groups were the same.
concurrency:
  group: jaxci-nightly-${{ github.workflow }}-${{ inputs.channel }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  nightly:
    # A fork lacks the runners and the secrets, unless its owner says otherwise.
    if: >-
      github.event.repository.fork == false || github.event_name == 'workflow_dispatch'
      || vars.CI_RUN_IN_FORK == 'true'
    uses: ./.github/workflows/cells.yml
    with:
      name: nightly
      channel: ${{ inputs.channel || 'nightly' }}
      halt-for-connection: ${{ inputs.halt-for-connection }}
      bisect: ${{ inputs.bisect || vars.CI_BISECT == 'true' }}
    secrets:
      RBE_CI_CERT: ${{ secrets.RBE_CI_CERT }}
      RBE_CI_KEY: ${{ secrets.RBE_CI_KEY }}
      CI_JAXCI_TOKEN: ${{ secrets.CI_JAXCI_TOKEN }}
      CI_REGISTRY_PASSWORD: ${{ secrets.CI_REGISTRY_PASSWORD }}
