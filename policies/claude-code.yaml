# Claude Code, working on the project in the current folder. docs/agents.md explains it.
#
#   CLAUDE_CONFIG_DIR=~/.claude-jail netjail run --policy claude-code.yaml -- claude
#
# Add the hosts that your project needs under `allow`. Whatever is not listed is blocked.
version: 1

presets: [claude-code]

# It looks here for release notes and plugins. Remove these to hear of every attempt.
ignore: [github.com, raw.githubusercontent.com]

allow:
  # BEGIN API KEY. To log in with a subscription instead, remove all from here to END API KEY.
  # Its first start insists on this. The rule closes the rest of that login host.
  - {host: platform.claude.com, methods: [GET], paths: [/v1/oauth/hello]}

# It would take data to anyone's account.
deny: [claude.ai]

# The jail holds only a placeholder.
secrets:
  ANTHROPIC_API_KEY: {hosts: [api.anthropic.com], require: true}
# END API KEY

files:
  write:
    - .
    # The agent must write to the settings that also name its hooks and MCP servers. So it gets
    # a state folder that is used only in the jail. Never start it on this folder outside.
    - ~/.claude-jail/

  # What would run later, outside the jail.
  read_only:
    # Git's hooks, and the files that can name other hooks or commands.
    - .git/hooks/
    - .git/config
    - .git/config.worktree
    - .git/commondir
    - .git/modules
    - .git/worktrees
    - .githooks
    - .husky
    - .pre-commit-config.yaml
    - lefthook.yml

    # Agents' hooks and MCP servers. The first is made if missing, so that nothing is saved there.
    - .claude/
    - .codex
    - .gemini
    - .agents
    - .cursor
    - .mcp.json

    # What an editor or a shell runs on entering the folder.
    - .vscode
    - .idea
    - .zed
    - .devcontainer
    - .envrc
    - mise.toml
    - .mise.toml

    # An older installer keeps the program here, inside a hidden folder.
    - ~/.claude/local

  hide:
    - .env
    - .env.local

    # The logins, settings and history of agents outside this jail.
    - ~/.claude
    - ~/.claude.json
    - ~/.codex
    - ~/.gemini
    - ~/.codex-jail
    - ~/.gemini-jail
    - ~/.config/github-copilot

    # Keys, and logins to code hosts.
    - ~/.ssh
    - ~/.gnupg
    - ~/.netrc
    - ~/.git-credentials
    - ~/.config/git/credentials
    - ~/.config/gh
    - ~/.config/glab-cli

    # Clouds, clusters and databases.
    - ~/.aws
    - ~/.azure
    - ~/.config/gcloud
    - ~/.kube
    - ~/.docker
    - ~/.terraform.d/credentials.tfrc.json
    - ~/.vault-token
    - ~/.pgpass
    - ~/.my.cnf

    # Tokens that publish packages and models.
    - ~/.npmrc
    - ~/.pypirc
    - ~/.cargo/credentials.toml
    - ~/.gem/credentials
    - ~/.cache/huggingface/token
    - ~/.cache/huggingface/stored_tokens

    # Password stores, browsers' cookies, and whatever was typed at a shell.
    - ~/.password-store
    - ~/.local/share/keyrings
    - ~/.mozilla
    - ~/.config/google-chrome
    - ~/.config/chromium
    - ~/.bash_history
    - ~/.zsh_history
