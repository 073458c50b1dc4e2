"""A server sends more than its answer. A client that gets past that outside does so in a jail."""

import pytest

from tests.lab import PYTHON, SPARE

NAME = "spare.example.com"
ROUNDS = 100
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
LONG = b"HTTP/1.1 200 OK\r\nContent-Length: 20001\r\n\r\n" + b"x" * 20_001
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n"
ANSWERS = {
    "line end": OK + b"\r\n",
    "line end after a long body": LONG + b"\r\n",
    "line end after chunks": CHUNKED + b"\r\n",
    "null byte": OK + b"\0",
    "junk after a long body": LONG + b"junk",
    "junk after chunks": CHUNKED + b"junk",
    "a body where none may be": b"HTTP/1.1 304 Not Modified\r\nContent-Length: 2\r\n\r\nok",
}
# http.client throws away whatever it has read past an answer.
CLIENT = f"""
import http.client, ssl, sys
context = ssl.create_default_context()
for _ in range({ROUNDS}):
    if sys.argv[1] == "443":
        server = http.client.HTTPSConnection("{NAME}", context=context)
    else:
        server = http.client.HTTPConnection("{NAME}")
    for _ in range(2):
        server.request("GET", "/")
        server.getresponse().read()
    server.close()
"""


@pytest.mark.parametrize(
    ("case", "port"), [*((case, 80) for case in ANSWERS), ("line end", 443), ("null byte", 443)]
)
def test_the_next_request_is_answered(lab, direct, jail, world, case, port):
    def serve(connection):
        for line in connection.makefile("rb"):
            if line == b"\r\n":
                connection.sendall(ANSWERS[case])

    world.dns.set(NAME, SPARE.v4)
    world.serve(SPARE.v4, port, serve, lab.ca.server_context(NAME) if port == 443 else None)
    command = [PYTHON, "-c", CLIENT, str(port)]
    assert direct.run(command).stderr == ""
    rule = NAME if port == 80 else f"{{host: {NAME}, inspect: true}}"
    done = jail.run(command, allow=[rule])
    assert (done.stderr, done.returncode) == ("", 0)
