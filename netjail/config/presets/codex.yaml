# Codex CLI: the OpenAI API, the ChatGPT back end, logging in and refreshing a login.
# Left out: GitHub, where it looks for plugins, tips and updates.
# Source: the addresses in the @openai/codex package, version 0.177.3.
# The provider will fetch URLs and run its own tools for the jail. To close that, use
# builtin:codex, which has `service: openai`. See docs/services.md.
allow:
  # These accept uploads, to the account of whichever key or token is sent.
  - https://api.openai.com
  - https://chatgpt.com

  # Logins and their tokens.
  - https://auth.openai.com

ignore:
  - ab.chatgpt.com  # telemetry
  - o33249.ingest.us.sentry.io  # feedback and error reports
