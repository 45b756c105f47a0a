name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The tests run on the last, and the wheel is tried on the other two.
          python-version: |
            3.11
            3.14
            3.13
      - run: .ci/run
