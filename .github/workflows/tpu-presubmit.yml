# The presubmit rows for TPU. Call it on `pull_request`, or add that trigger to a copy.
name: TPU presubmit

on:
  workflow_call:
    inputs:
      halt-for-connection:
        description: Should each cell wait for `nox -s connect`?
        type: string
        default: ""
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
      halt-for-connection:
        description: Should each cell wait for `nox -s connect`?
        type: choice
        options: ["no", "yes", on-error]
        default: "no"

permissions:
  contents: read

# A called workflow has its caller's name, and would cancel it if their groups were the same.
concurrency:
  group: jaxci-tpu-${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  tpu:
    # A fork lacks the runners and the secrets, unless its owner says otherwise.
    if: >-
      github.event.repository.fork == false || github.event_name == 'workflow_dispatch'
      || vars.CI_RUN_IN_FORK == 'true'
    uses: ./.github/workflows/cells.yml
    with:
      name: tpu
      channel: presubmit
      args: --backend tpu
      halt-for-connection: ${{ inputs.halt-for-connection }}
    secrets:
      RBE_CI_CERT: ${{ secrets.RBE_CI_CERT }}
      RBE_CI_KEY: ${{ secrets.RBE_CI_KEY }}
      CI_JAXCI_TOKEN: ${{ secrets.CI_JAXCI_TOKEN }}
      CI_REGISTRY_PASSWORD: ${{ secrets.CI_REGISTRY_PASSWORD }}
