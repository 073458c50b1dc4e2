# Gemini CLI, working on the project in the current folder. docs/agents.md explains it.
#
#   GEMINI_CLI_HOME=~/.gemini-jail netjail run --policy gemini-cli.yaml -- gemini
#
# Add the hosts that your project needs under `allow`. Whatever is not listed is blocked.
version: 1

presets: [gemini-cli]

# BEGIN API KEY. To log in with a subscription instead, remove all from here to END API KEY.
# Logins and Code Assist would take data to anyone's account.
deny: [oauth2.googleapis.com, cloudcode-pa.googleapis.com]

# The jail holds only a placeholder.
secrets:
  GEMINI_API_KEY: {hosts: [generativelanguage.googleapis.com], require: true}
# END API KEY

files:
  write:
    - .
    # The agent must write to the settings that also name its hooks and MCP servers. So it gets
    # a state folder that is used only in the jail. Never start it on this folder outside.
    - ~/.gemini-jail/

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
    - .gemini/
    - .claude
    - .codex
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

  hide:
    - .env
    - .env.local

    # The logins, settings and history of agents outside this jail.
    - ~/.claude
    - ~/.claude.json
    - ~/.codex
    - ~/.gemini
    - ~/.claude-jail
    - ~/.codex-jail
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
