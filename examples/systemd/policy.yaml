# Save as /etc/agent/policy.yaml.
allow:
  - api.example.com
secrets:
  API_TOKEN:
    hosts: [api.example.com]
    from_file: $CREDENTIALS_DIRECTORY/api-token
