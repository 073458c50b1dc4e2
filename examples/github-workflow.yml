# Save as .github/workflows/test.yml. Put netjail's repository and a commit of it in place of
# OWNER/netjail@COMMIT, and write egress.yaml with `netjail learn`.
name: test
on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - id: test
        uses: OWNER/netjail@COMMIT
        with:
          policy: egress.yaml
          run: |
            npm ci
            npm test

      # Not confined, and the step above can influence it: give this job no secrets.
      - if: always() && steps.test.outputs.log
        uses: actions/upload-artifact@v4
        with:
          name: egress-log
          path: ${{ steps.test.outputs.log }}
