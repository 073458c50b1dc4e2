# Claude Code: builtin:claude, which `netjail agent claude` uses. docs/agents.md explains it.
version: 1

extends: [builtin:workspace]

allow:
  - {host: "https://api.anthropic.com", service: anthropic}
  # Its first start insists on this.
  - {host: platform.claude.com, methods: [GET], paths: [/v1/oauth/hello]}

# With a key, the jail holds only a placeholder. Without one, it can log in to a subscription.
secrets:
  ANTHROPIC_API_KEY:
    hosts: [api.anthropic.com]
    require: true
    optional: true
    allow_if_unset:  # your own browser opens claude.ai, so the jail needs only this
      - {host: "https://platform.claude.com", methods: [POST], paths: [/v1/oauth/token]}

# Telemetry, error reports, updates and release notes.
ignore:
  - http-intake.logs.us5.datadoghq.com
  - browser-intake-us5-datadoghq.com
  - downloads.claude.ai

env:
  keep: [ANTHROPIC_MODEL]
  set:
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
    CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"

files:
  copy_in: [~/.claude/CLAUDE.md, ~/.claude/settings.json, ~/.claude/keybindings.json]
  read_only:
    - {path: ~/.claude/agents, optional: true}
    - {path: ~/.claude/commands, optional: true}
    - {path: ~/.claude/rules, optional: true}
    - {path: ~/.claude/skills, optional: true}
    # Its installers keep the program here.
    - {path: ~/.local/share/claude, optional: true}
    - {path: ~/.claude/local, optional: true}
