# A CI job's first week: see where it connects, and break nothing.
#
#   scripts/ci-wrap --no-fail-on-block --policy policies/first-week.yaml -- make test
#
# Then list the hosts that the reports show, and remove the mode and the ranges.
version: 1

# Unlisted public hosts pass, and are reported.
mode: audit

allow:
  # Audit mode keeps private addresses closed, so open those of your own network.
  - "10.0.0.0/8:*"
  - "172.16.0.0/12:*"
  - "192.168.0.0/16:*"

  # The runner's own ports, such as a service container's, need a rule each.
  - localhost:5432
