# No network, not even DNS: for tests and builds that should need none.
#
#   netjail run --policy policies/offline.yaml --log attempts.jsonl -- pytest
#
# Servers on the jail's own localhost still work, and the log shows what tried to get out.
# Running with no policy at all does the same.
version: 1

allow: []
