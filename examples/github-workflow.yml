# Save as .github/workflows/test.yml. Put netjail's repository and a commit of it in place of
# OWNER/netjail@COMMIT, and write egress.yaml with `netjail learn`.
name: test
on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    defaults:
      run:
        shell: netjail-step {0} # puts every `run` step in the jail
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - uses: OWNER/netjail@COMMIT
        with:
          jail: start
          policy: egress.yaml
          # It can fetch from GitHub and download packages over three days old, and write to neither.
          presets: github-read npm:min_age=3d

      - run: npm ci
      - run: npm start >server.log 2>&1 &
      - run: npm test

      - id: stop
        if: always()
        uses: OWNER/netjail@COMMIT
        with:
          jail: stop

      # Not confined, and the steps above can influence it: give this job no secrets.
      - if: always() && steps.stop.outputs.log
        uses: actions/upload-artifact@v4
        with:
          name: egress-log
          path: ${{ steps.stop.outputs.log }}
