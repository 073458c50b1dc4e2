# The OpenAI API.
# Source: src/openai/_client.py in openai/openai-python.
# The provider will fetch URLs and run its own tools for the jail. To close that, use
# a rule with `service: openai`. See docs/services.md.
allow:
  # Accepts uploads, to the account of whichever key is sent.
  - https://api.openai.com
