"""Usage: websocket_echo.py serve ADDRESS PORT [CERTIFICATE KEY], or websocket_echo.py call URL."""

import asyncio
import random
import ssl
import sys

# Not the threaded client, which can hang if it reads a TLS 1.3 ticket while it writes its request.
from websockets.asyncio import client
from websockets.sync import server


def shout(connection):
    for message in connection:
        connection.send(message.upper())


def serve(address, port, *identity):
    context = None
    if identity:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*identity)
    server.serve(shout, address, int(port), ssl=context).serve_forever()


async def call(url):
    async with client.connect(url) as connection:
        await connection.send(["in ", "fragments"])
        print(await connection.recv())
        data = random.Random(0).randbytes(500_000)
        await connection.send(data)
        print(await connection.recv() == data.upper())
        pong = await connection.ping()
        await pong
    print(connection.protocol.close_code)


if __name__ == "__main__":
    role, *arguments = sys.argv[1:]
    if role == "serve":
        serve(*arguments)
    else:
        asyncio.run(call(*arguments))
