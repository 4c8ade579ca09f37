# Copy to .github/workflows/parity.yml. It checks the case folders in cases/ on four machines.
name: parity

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  PARITY: ./vendor/parity # Set this: the path or Git address (git+https://...) of your copy of parity.
  PARITY_CACHE: ${{ github.workspace }}/.parity-cache

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v6
        with:
          lfs: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install "$PARITY"
      - run: playwright install --with-deps --no-shell chromium
      - uses: actions/cache@v5
        with:
          path: ${{ env.PARITY_CACHE }}
          # It holds the runtimes, lavapipe and its compiled shaders. Changed cases add shaders, so they get a new key.
          key: parity-${{ runner.os }}-${{ matrix.shard }}-${{ hashFiles('.github/workflows/parity.yml', 'parity.toml', 'pyproject.toml', 'cases/**/*.onnx') }}
          restore-keys: parity-${{ runner.os }}-${{ matrix.shard }}-
      - run: >
          parity check cases
          --adapter lavapipe
          --shard ${{ matrix.shard }}/${{ strategy.job-total }}
          --baseline parity-baseline.json
          --json results/shard-${{ matrix.shard }}.json
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: parity-shard-${{ matrix.shard }}
          path: results

  report:
    needs: check
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install "$PARITY"
      - uses: actions/download-artifact@v8
        with:
          pattern: parity-shard-*
          path: results
          merge-multiple: true
      - run: >
          parity report results/*.json
          --markdown "$GITHUB_STEP_SUMMARY"
          --html report/parity.html
          --junit report/parity.xml
          --json report/parity.json
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: parity-report
          path: report
      - name: Fail if a shard failed, or gave no result
        if: ${{ needs.check.result != 'success' }}
        run: exit 1
