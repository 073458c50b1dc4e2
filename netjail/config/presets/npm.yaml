# Downloads from npm's registries: those in your own settings, or npm's default.
# Write npm:min_age=3d to leave out younger releases. The rules are made anew at each launch.
# Write npm:files=files.example.com if your mirror sends its downloads to that host.
env:
  # An audit posts to the registry, so every install would meet a refusal.
  set: {npm_config_audit: "false"}
