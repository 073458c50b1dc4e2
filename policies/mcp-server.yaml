# An MCP server on stdio that wraps one API. In the client's settings:
#
#   "command": "netjail",
#   "args": ["run", "--policy", "/path/to/mcp-server.yaml", "--", "node", "server.js"]
#
# Standard input and output pass byte for byte; netjail's own messages go to standard error.
version: 1

allow:
  # The service that the server's token is for. No other host can be sent that token.
  - https://api.tracker.example.com

  # A redirect is checked like any other request, so list the hosts that the API redirects to.
  - https://attachments.tracker.example.com
