# The Claude API.
allow:
  - https://api.anthropic.com
