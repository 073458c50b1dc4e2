# The Claude API.
# Source: src/anthropic/_client.py in anthropics/anthropic-sdk-python.
allow:
  # Accepts uploads, to the account of whichever key is sent.
  - https://api.anthropic.com
