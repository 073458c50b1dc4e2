# Claude Code: the Claude API, logging in and refreshing a login.
# Left out: claude.ai's connectors, plugins, artifacts, release notes, Bedrock, Vertex AI and Foundry.
# Source: https://code.claude.com/docs/en/network-config
# The provider will fetch URLs and run its own tools for the jail. To close that, use
# builtin:claude, which has `service: anthropic`. See docs/services.md.
allow:
  # Accepts uploads, to the account of whichever key is sent. Some telemetry goes here too.
  - https://api.anthropic.com

  # Logins and their tokens. Treat these as accepting uploads too, to whoever is logged in.
  - https://platform.claude.com
  - https://claude.ai

ignore:
  - http-intake.logs.us5.datadoghq.com  # telemetry
  - browser-intake-us5-datadoghq.com  # error reports
  - downloads.claude.ai  # updates
