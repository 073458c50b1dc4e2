# The Claude API.
# Source: src/anthropic/_client.py in anthropics/anthropic-sdk-python.
# The provider will fetch URLs and run its own tools for the jail. To close that, use
# a rule with `service: anthropic`. See docs/services.md.
allow:
  # Accepts uploads, to the account of whichever key is sent.
  - https://api.anthropic.com
