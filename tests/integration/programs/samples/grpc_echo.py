"""Usage: grpc_echo.py serve|call HOST:PORT [CERTIFICATE KEY], the last two for mutual TLS."""

import os
import queue
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc


def serve(target, authority, certificate=None, key=None):
    method = grpc.stream_stream_rpc_method_handler(lambda messages, _: map(bytes.upper, messages))
    service = grpc.method_handlers_generic_handler("Echo", {"Shout": method})
    server = grpc.server(ThreadPoolExecutor(), [service])
    if certificate:
        verifies = "ANY_CLIENT" not in os.environ
        server.add_secure_port(
            target, grpc.ssl_server_credentials([(key, certificate)], authority, verifies)
        )
    else:
        server.add_insecure_port(target)
    server.start()
    server.wait_for_termination()


def call(target, authority, certificate=None, key=None):
    if certificate:
        credentials = grpc.ssl_channel_credentials(authority, key, certificate)
        channel = grpc.secure_channel(target, credentials)
    else:
        channel = grpc.insecure_channel(target)
    outgoing = queue.Queue()
    replies = channel.stream_stream("/Echo/Shout")(iter(outgoing.get, None))
    for word in b"one", b"two", b"three":  # each waits for the last reply, so nothing may buffer
        outgoing.put(word)
        print(next(replies).decode())
    outgoing.put(None)
    print(replies.code().name)


if __name__ == "__main__":
    role, target, *identity = sys.argv[1:]
    files = (Path(name).read_bytes() for name in [os.environ["SSL_CERT_FILE"], *identity])
    {"serve": serve, "call": call}[role](target, *files)
