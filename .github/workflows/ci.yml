name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - name: Install
        run: make install
        env:
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
      - run: make lint
      - run: make test
      - name: Guard accuracy
        run: make regress
      - name: Show the summary
        if: ${{ !cancelled() && hashFiles('runs/regress/summary.md') != '' }}
        run: cat runs/regress/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: regress
          path: runs/regress
          if-no-files-found: ignore
