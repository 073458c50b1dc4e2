# A build that runs other people's install scripts, on a runner that holds credentials.
#
#   netjail run --policy policies/ci-job.yaml --fail-on-block --log egress.jsonl -- make test
#
# The runner's metadata service and private network need no deny rule: they are already closed.
version: 1

# It can fetch from GitHub, but no token lets it push, or make a gist or a repository.
presets: [github-read]

allow:
  # The package mirror: downloads only, and nothing younger than three days. The presets pip and
  # npm make such rules from the runner's own settings.
  - {host: "https://mirror.example.com", paths: ["/npm/**"], service: npm, min_age: 3d}
  - {host: "https://mirror.example.com", paths: ["/pypi/**"], service: pypi, min_age: 3d}

  # The hosts that it sends Python downloads to. `index` says where their dates are.
  - host: "https://*.files.mirror.example.com"
    service: pypi
    min_age: 3d
    index: https://mirror.example.com/pypi/simple/

  # Signed system packages often come over plain HTTP. This rule opens port 80 only.
  - http://packages.example.com

  # A port after the name opens that port in place of the scheme's own.
  - https://cache.example.com:8443

# Still blocked and logged, but no reason to fail the job.
ignore:
  - telemetry.example.com
