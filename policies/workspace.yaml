# What every built-in agent policy shares: builtin:workspace. docs/agents.md explains it.
#
#   netjail run --policy builtin:workspace --allow api.example.com -- my-agent
version: 1

inspect: true

env:
  keep: [EDITOR, VISUAL, NVM_DIR, PYENV_ROOT, PYENV_VERSION, RUSTUP_HOME, VIRTUAL_ENV, JAVA_HOME]
  # pnpm would pick another store, and then refuse the packages that were installed outside.
  set: {pnpm_config_store_dir: ~/.local/share/pnpm/store}

files:
  home: kept
  draft: [.]
  hide: ["**/.env*"]
  copy_in: [~/.ssh/known_hosts]

  # Toolchains that live in the home folder. Their caches and logins stay out of sight.
  read_only:
    - {path: ~/.local/bin, optional: true}
    - {path: ~/.nvm, optional: true}
    - {path: ~/.npm-global, optional: true}
    - {path: ~/.volta, optional: true}
    - {path: ~/.bun/bin, optional: true}
    - {path: ~/.bun/install/global, optional: true}
    - {path: ~/.pyenv, optional: true}
    - {path: ~/.local/share/uv/python, optional: true}
    - {path: ~/.local/share/uv/tools, optional: true}
    - {path: ~/.local/share/pipx/venvs, optional: true}
    - {path: ~/.local/share/pipx/shared, optional: true}
    - {path: ~/.local/pipx/venvs, optional: true}
    - {path: ~/.local/pipx/shared, optional: true}
    - {path: ~/.local/share/mise/installs, optional: true}
    - {path: ~/.rustup, optional: true}
    - {path: ~/.cargo/bin, optional: true}
    - {path: ~/go/bin, optional: true}
