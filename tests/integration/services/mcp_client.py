"""Usage: mcp_client.py URL MODE. Prints the tools, and what three calls give, as JSON."""

import asyncio
import json
import sys

from mcp import Client, MCPError
from mcp.client.sse import sse_client


async def main(url, mode):
    server, mode = (sse_client(url), "legacy") if mode == "old" else (url, mode)
    async with Client(server, mode=mode) as client:
        seen = {"tools": [tool.name for tool in (await client.list_tools()).tools]}
        for name in "search", "delete_note", "get_note":
            try:
                async with asyncio.timeout(3 if name == "delete_note" else 60):
                    seen[name] = (await client.call_tool(name)).content[0].text
            except (MCPError, TimeoutError) as error:
                seen[name] = str(error)
    print(json.dumps(seen))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
