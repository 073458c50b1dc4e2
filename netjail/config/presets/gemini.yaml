# The Gemini API, without Vertex AI.
# Source: https://ai.google.dev/api/all-methods
allow:
  # Accepts uploads, to the account of whichever key is sent.
  - https://generativelanguage.googleapis.com
