name: CI

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      # As root, because Ubuntu's AppArmor keeps an ordinary user from building the lab.
      - run: sudo --preserve-env=CI bash .ci/run
