# Policy version 1, with every key that netjail 0.1.0 knew. Never edit it.
version: 1
mode: enforce
extends: [base.yaml]
presets: [github]
allow:
  - api.example.com
  - "*.example.net"
  - https://ci.example.com:8443
  - git.example.com:22
  - 10.1.0.0/16:5432
  - localhost:11434
  - {host: internal.example.com, ports: [443, 8000-8010], private: true}
  - {host: www.example.com, methods: [GET, HEAD], paths: ["/open/**"]}
  - {host: nginx.example.com, inspect: true}
deny:
  - uploads.example.net
  - https://nginx.example.com/upload/**
ignore: [telemetry.example.com]
publish: ["0:3000"]
unix_sockets: []
nested_sandboxes: false
proxy: none
secrets:
  KEY: {hosts: [www.example.com], require: true}
limits: {connections: 100, names: 100}
