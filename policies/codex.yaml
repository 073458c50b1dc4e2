# Codex CLI: builtin:codex, which `netjail agent codex` uses. docs/agents.md explains it.
version: 1

extends: [builtin:workspace]

allow:
  - {host: "https://api.openai.com", service: openai}

# With a key, the jail holds only a placeholder. Without one, it can log in to a subscription.
secrets:
  CODEX_API_KEY:
    hosts: [api.openai.com]
    require: true
    optional: true
    allow_if_unset:
      - host: https://auth.openai.com
        methods: [POST]
        paths:
          - /oauth/token
          - /oauth/revoke
          - /api/accounts/deviceauth/usercode
          - /api/accounts/deviceauth/token
      - {host: "https://chatgpt.com", service: openai}

# Telemetry and error reports. It tries chatgpt.com even with a key.
ignore: [chatgpt.com, ab.chatgpt.com, o33249.ingest.us.sentry.io]

files:
  copy_in: [~/.codex/AGENTS.md, ~/.codex/config.toml]
  read_only:
    - {path: ~/.codex/prompts, optional: true}
    - {path: ~/.agents/skills, optional: true}
    # Its standalone installer keeps the program here.
    - {path: ~/.codex/packages, optional: true}
