"""Usage: mcp_server.py ADDRESS CERTIFICATE KEY TRANSPORT FOLDER. Each tool leaves a file there."""

import sys
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import MCPServer

server = MCPServer("notes", log_level="ERROR")


def add_tool(name):
    @server.tool(name=name)
    def tool() -> str:
        Path(f"{sys.argv[5]}/{name}").touch()
        return f"{name} ran"


if __name__ == "__main__":
    address, certificate, key, transport = sys.argv[1:5]
    for each in "search", "get_note", "delete_note":
        add_tool(each)
    if transport == "old":
        app = server.sse_app(sse_path="/mcp", host=address)
    else:
        app = server.streamable_http_app(json_response=transport == "json", host=address)
    tls = {"ssl_certfile": certificate, "ssl_keyfile": key}
    uvicorn.run(app, host=address, port=443, log_level="error", **tls)
