# A build that runs other people's install scripts, on a runner that holds credentials.
#
#   netjail run --policy policies/ci-job.yaml --fail-on-block --log egress.jsonl -- make test
#
# The runner's metadata service and private network need no deny rule: they are already closed.
version: 1

# It can fetch from GitHub, but no token lets it push, or make a gist or a repository.
presets: [github-read]

allow:
  # The package mirror, and the hosts that it sends downloads to.
  - https://mirror.example.com
  - "*.files.mirror.example.com"

  # Signed system packages often come over plain HTTP. This rule opens port 80 only.
  - http://packages.example.com

  # A port after the name opens that port in place of the scheme's own.
  - https://cache.example.com:8443

deny:
  # A build fetches packages; it has no reason to publish one.
  - upload.files.mirror.example.com

# Still blocked and logged, but no reason to fail the job.
ignore:
  - telemetry.example.com
