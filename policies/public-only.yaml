# The public web and nothing behind it: for a crawler, a link previewer or a browsing agent.
#
#   netjail run --policy policies/public-only.yaml -- python crawl.py
#
# Cloud metadata, private networks and this host stay closed, even to a public name that resolves
# or redirects to them. This stops request forgery. It does not stop data from leaving.
# Behind an upstream proxy that alone can resolve names, see trust_proxy in docs/policy.md.
version: 1

allow:
  # Every public name, with TLS on 443 and HTTP on 80. YAML needs the quotes.
  - "*"

deny:
  # A wildcard leaves out the name itself, so closing a whole domain takes both.
  - paste.example.com
  - "*.paste.example.com"
