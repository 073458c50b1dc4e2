# The Gemini API, without Vertex AI.
# Source: https://ai.google.dev/api/all-methods
# The provider will fetch URLs and run its own tools for the jail. To close that, use
# a rule with `service: gemini`. See docs/services.md.
allow:
  # Accepts uploads, to the account of whichever key is sent.
  - https://generativelanguage.googleapis.com
