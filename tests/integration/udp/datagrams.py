"""A client: HOST PORT STEP... A step is a datagram in hex, "wait" for an answer, or "pause"."""

import socket
import sys

host, port, *steps = sys.argv[1:]
family, kind, _, _, destination = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
with socket.socket(family, kind) as client:
    client.settimeout(60)
    client.connect(destination)
    for step in steps:
        try:
            if step == "wait":
                print(client.recv(65535).hex(), flush=True)
            elif step == "pause":
                sys.stdin.readline()
            else:
                client.send(bytes.fromhex(step))
        except OSError as error:
            sys.exit(f"refused: {error}")
