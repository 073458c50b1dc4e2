# Gemini CLI: the Gemini API, Code Assist, logging in with Google and refreshing a login.
# Left out: Vertex AI and extensions.
# Source: packages/core/src/code_assist/oauth2.ts in google-gemini/gemini-cli, and the addresses
# in the @google/gemini-cli package, version 0.72.0.
# The provider will fetch URLs and run its own tools for the jail. To close that, use
# builtin:gemini, which has `service: gemini`. See docs/services.md.
allow:
  # These accept uploads, to the account of whichever key or token is sent.
  - https://generativelanguage.googleapis.com
  - https://cloudcode-pa.googleapis.com

  # Logins and their tokens.
  - https://oauth2.googleapis.com

ignore:
  - play.googleapis.com  # telemetry
  # Asked only for the account's e-mail address, and it accepts uploads for many other services.
  - www.googleapis.com
