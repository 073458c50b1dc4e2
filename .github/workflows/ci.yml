name: CI

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      # The lab needs user namespaces. The QEMU part of .ci/run needs Debian, so it is left out.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo --preserve-env=CI env PATH="$PATH" scripts/test
