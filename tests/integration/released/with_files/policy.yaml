# Policy version 1, with the keys that commit 8c7a021 added. Never edit it.
version: 1
extends: [base.yaml]
allow:
  - {host: api.example.com, methods: [GET, POST], max_upload: 1MB}
  - udp://v4.example.com:123
fake_ip_ranges: [198.18.0.0/15]
files:
  write: [., out/]
  read_only: [settings.ini]
  hide: [private]
secrets:
  API_KEY: {hosts: [api.example.com], require: true, also_in: [tool.rc]}
  TOKEN: {hosts: [api.example.com], from_file: token, placeholder: a-stand-in-token}
limits: {upload: 1GB, ask_seconds: 10}
