# A coding agent: its model, its source code and one package mirror.
#
#   netjail run --policy policies/agent.yaml --log agent.jsonl -- python agent.py
#
# Put your own hosts in place of the example.com names. Whatever is not listed is blocked.
version: 1

# `netjail presets` lists these, and `netjail presets github` shows which hosts accept uploads.
presets: [anthropic, github]

allow:
  # With a scheme, only that scheme: the mirror's token can never travel over plain HTTP.
  - https://mirror.example.com

  # A bare name allows TLS on 443 and HTTP on 80, for that name only.
  - docs.example.com

  # Subdomains at any depth, but not docs.example.com itself. YAML needs the quotes.
  - "*.docs.example.com"

  # The development database, on this machine's loopback.
  - localhost:5432

# Deny beats allow. An allowed host receives whatever is sent to it, so shut out any that a
# wildcard lets in and where a stranger could read what the agent posts.
deny:
  - forum.docs.example.com
