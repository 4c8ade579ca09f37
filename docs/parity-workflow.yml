# Copy to .github/workflows/parity.yml. It checks the case folders in cases/ on four machines.
name: parity

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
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
      - uses: actions/checkout@v4
        with:
          lfs: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      # The file must list parity, by the path or Git address of your copy.
      - run: pip install -r requirements-dev.txt
      - run: playwright install --with-deps --no-shell chromium
      - uses: actions/cache@v4
        with:
          path: ${{ env.PARITY_CACHE }}
          key: parity-${{ runner.os }}-${{ hashFiles('requirements-dev.txt', 'pyproject.toml') }}
      - run: >
          parity check cases
          --shard ${{ matrix.shard }}/${{ strategy.job-total }}
          --baseline parity-baseline.json
          --json results/shard-${{ matrix.shard }}.json
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: parity-shard-${{ matrix.shard }}
          path: results

  report:
    needs: check
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install -r requirements-dev.txt
      - uses: actions/download-artifact@v4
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
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: parity-report
          path: report
      - name: Fail if a shard failed, or gave no result
        if: ${{ needs.check.result != 'success' }}
        run: exit 1
