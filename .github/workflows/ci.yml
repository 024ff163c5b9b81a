# Runs each of the default sessions of noxfile.py, and `coverage`, as a job on Linux, and the
# tests of conformance and stores on Windows and macOS.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  list:
    runs-on: ubuntu-latest
    outputs:
      sessions: ${{ steps.list.outputs.sessions }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install nox
      # The two that are left out only build environments, for the sessions that require them.
      - id: list
        shell: bash
        run: |
          sessions=$(nox --list --json | jq -c 'map(.session) - ["frameworks", "peer"] + ["coverage"]')
          echo "sessions=$sessions" >> "$GITHUB_OUTPUT"

  systems:
    name: ${{ matrix.session }} on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
        session: [numpy_oldest, newest]
        include:
          - { os: macos-latest, session: torch }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.13
            3.11
      - run: pip install nox
      - run: nox --error-on-missing-interpreters --session ${{ matrix.session }}

  nox:
    name: ${{ matrix.session }}
    needs: list
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        session: ${{ fromJSON(needs.list.outputs.sessions) }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # pip clones the checkout in the package session.
      - uses: actions/setup-python@v5
        with:
          # The last one is the default.
          python-version: |
            3.14
            3.13
            3.12
            3.11
      # torch's wheels bring the CUDA libraries, and the parity session installs them twice.
      - name: Make room on the disk
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: pip install nox
      - run: nox --error-on-missing-interpreters --session "${{ matrix.session }}"
