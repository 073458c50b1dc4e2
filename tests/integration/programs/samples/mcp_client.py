"""Usage: mcp_client.py SERVER_COMMAND... <URLS. Prints what the tool gives for each, as JSON."""

import asyncio
import json
import os
import sys

from mcp import ClientSession, StdioServerParameters, stdio_client


async def main(command, *arguments):
    server = StdioServerParameters(command=command, args=list(arguments), env=dict(os.environ))
    async with stdio_client(server) as streams, ClientSession(*streams) as client:
        await client.initialize()
        results = [await client.call_tool("fetch", {"url": url}) for url in json.load(sys.stdin)]
    print(json.dumps([result.content[0].text for result in results]))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
