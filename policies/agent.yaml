# A coding agent: its model, its source code and one package mirror.
#
#   netjail run --policy policies/agent.yaml --log agent.jsonl -- python agent.py
#
# Put your own hosts in place of the example.com names, and your repository in place of acme/site.
# Whatever is not listed is blocked.
version: 1

# `netjail presets` lists these, and `netjail presets github-read` shows what one opens.
presets: [github-read]

allow:
  # The model answers, and its provider fetches and runs nothing that `hosted_tools` does not list.
  - {host: "https://api.anthropic.com", service: anthropic}

  # It may push its own branches to one repository, and open pull requests there. Whoever can read
  # that repository can read what it writes.
  - {host: "https://github.com", service: git, repos: [acme/site], push: ["agent/*"]}
  - {host: "https://api.github.com", service: github, repos: [acme/site], write: [pull_requests]}

  # With a scheme, only that scheme: the mirror's token can never travel over plain HTTP.
  # Downloads only, and nothing younger than three days. Two services on one host need their own
  # paths. The presets pip and npm make such rules from your own settings.
  - {host: "https://mirror.example.com", paths: ["/npm/**"], service: npm, min_age: 3d}
  - {host: "https://mirror.example.com", paths: ["/pypi/**"], service: pypi, min_age: 3d}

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
