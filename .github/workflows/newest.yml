# The tests on the newest release of everything. Its summary tells what upstream changed.
name: newest

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  newest:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.x"
      - uses: mamba-org/setup-micromamba@v3
      - run: python build_scripts/test.py --newest
