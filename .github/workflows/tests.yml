name: tests

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.11" }
          - { os: macos-latest, python: "3.13" }
          - { os: windows-latest, python: "3.12" }
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: mamba-org/setup-micromamba@v3
      - run: python build_scripts/test.py --durations=15
      - name: The native side as users run it
        if: ${{ !cancelled() }}
        run: python build_scripts/test.py -m slow tests/end_to_end/test_native_journeys.py
      - name: Lint, and the lowest stated versions
        if: ${{ !cancelled() && runner.os == 'Linux' }}
        run: |
          .venv/bin/python build_scripts/lint.py
          python build_scripts/test.py -m slow tests/end_to_end/test_install.py tests/end_to_end/test_releases.py
