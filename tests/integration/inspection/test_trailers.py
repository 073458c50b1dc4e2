"""Some servers merge a request's trailers into its head, where they would have been checked."""

import pytest

from tests.integration.inspection.test_refusals import h2, stream
from tests.lab import PYTHON, SPARE

NAME = "spare.example.com"
ENVIRONMENT = {"KEY": "a-secret-of-some-length"}
TRAILERS = [
    ("checksum", False),
    ("x-http-method-override", True),
    ("x_original_url", True),
    ("authorization", True),
    ("cookie", True),
]
SEND = f"""
import socket, ssl, sys
raw = socket.create_connection(("{NAME}", 443), 60)
tls = ssl.create_default_context().wrap_socket(raw, server_hostname="{NAME}")
head = "POST / HTTP/1.1\\r\\nHost: {NAME}\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n"
tls.sendall(f"{{head}}1\\r\\nx\\r\\n0\\r\\n{{sys.argv[1]}}: DELETE\\r\\n\\r\\n".encode())
tls.recv(99)
"""


def policy(name):
    rule = f"allow: [{{host: {name}, methods: [GET, POST]}}]"
    return f"{rule}\nsecrets: {{KEY: {{hosts: [{name}], require: true}}}}"


@pytest.mark.parametrize(("field", "is_refused"), TRAILERS)
def test_http1(lab, jail, world, field, is_refused):
    heard = []

    def serve(connection):
        for line in connection.makefile("rb"):
            if line.endswith(b"DELETE\r\n"):
                heard.append(line)
                connection.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")

    world.dns.set(NAME, SPARE.v4)
    world.serve(SPARE.v4, 443, serve, lab.ca.server_context(NAME))
    done = jail.run([PYTHON, "-c", SEND, field.title()], policy=policy(NAME), env=ENVIRONMENT)
    assert (done.refusals(reason="malformed"), len(heard)) == (is_refused, not is_refused)


@pytest.mark.parametrize(("field", "is_refused"), TRAILERS)
def test_http2(jail, nginx, field, is_refused):
    step = {"headers": stream(method="POST"), "body": "x", "trailers": [(field, "DELETE")]}
    done = jail.run(h2(step), policy=policy(nginx.name), env=ENVIRONMENT)
    assert done.refusals(reason="malformed") == is_refused
