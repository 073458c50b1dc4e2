"""Usage: websocket_echo.py serve ADDRESS PORT [CERTIFICATE KEY], or websocket_echo.py call URL."""

import random
import ssl
import sys

from websockets.sync import client, server


def shout(connection):
    for message in connection:
        connection.send(message.upper())


def serve(address, port, *identity):
    context = None
    if identity:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*identity)
    server.serve(shout, address, int(port), ssl=context).serve_forever()


def call(url):
    with client.connect(url) as connection:
        connection.send(["in ", "fragments"])
        print(connection.recv())
        data = random.Random(0).randbytes(500_000)
        connection.send(data)
        print(connection.recv() == data.upper())
        connection.ping().wait()
    print(connection.protocol.close_code)


if __name__ == "__main__":
    {"serve": serve, "call": call}[sys.argv[1]](*sys.argv[2:])
