# Gemini CLI: builtin:gemini, which `netjail agent gemini` uses. docs/agents.md explains it.
version: 1

extends: [builtin:workspace]

allow:
  - {host: "https://generativelanguage.googleapis.com", service: gemini}

# With a key, the jail holds only a placeholder. Without one, it can log in with Google.
secrets:
  GEMINI_API_KEY:
    hosts: [generativelanguage.googleapis.com]
    require: true
    optional: true
    allow_if_unset:
      - {host: "https://oauth2.googleapis.com", methods: [POST], paths: [/token, /tokeninfo]}
      - {host: "https://cloudcode-pa.googleapis.com", service: gemini}

# Telemetry, and a lookup of the account's e-mail address.
ignore: [play.googleapis.com, www.googleapis.com]

env:
  keep: [GEMINI_MODEL, GOOGLE_CLOUD_PROJECT]
  set: {NO_BROWSER: "true"}

files:
  copy_in: [~/.gemini/GEMINI.md, ~/.gemini/settings.json]
  read_only:
    - {path: ~/.gemini/commands, optional: true}
    - {path: ~/.gemini/skills, optional: true}
