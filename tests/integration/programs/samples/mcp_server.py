"""An MCP server on stdio with one naive tool."""

import urllib.request

from mcp.server.mcpserver import MCPServer

server = MCPServer("fetcher")


@server.tool()
def fetch(url: str) -> str:
    """Return the page at a URL, following redirects."""
    try:
        return urllib.request.urlopen(url).read().decode()
    except OSError as error:
        return f"failed: {error}"


if __name__ == "__main__":
    server.run()
