# `jaxci -s matrix -- --format table` lists the jobs. Make `report` a required check.
name: $name

on:
  pull_request:
  push:
    branches: [$branch]
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    uses: $called
    with:
      channel: ${{ (github.event_name == 'pull_request' || github.event_name == 'push') && 'presubmit' || 'nightly' }}
