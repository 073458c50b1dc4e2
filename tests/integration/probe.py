"""A client for what curl will not send. Tests run it as a program, jailed or not."""

import re
import socket
import sys
from contextlib import suppress


def talk(host, port, *messages):
    """Send each message after the HTTP response to the last one; print all that comes back."""
    *earlier, last = map(bytes.fromhex, messages)
    output = sys.stdout.buffer
    with socket.create_connection((host, int(port)), timeout=30) as connection:
        replies = connection.makefile("rb")
        with suppress(ConnectionError):
            for message in earlier:
                connection.sendall(message)
                output.write(_read_response(replies))
            if last:
                connection.sendall(last)
                connection.shutdown(socket.SHUT_WR)
            while data := replies.read1():
                output.write(data)


def _read_response(replies):
    head = b""
    while not head.endswith(b"\r\n\r\n") and (line := replies.readline()):
        head += line
    length = re.search(rb"Content-Length: (\d+)", head)
    return head + replies.read(int(length[1]) if length else 0)


def ask(server, transport, kind, *names):
    """Print each answer's code and values; fail unless the last has values."""
    import dns.message  # slow, so only here
    import dns.query

    for name in names:
        query = dns.message.make_query(name, kind)
        response = getattr(dns.query, transport)(query, server, timeout=30)
        values = [record.to_text() for records in response.answer for record in records]
        print(response.rcode().name, *values)
    sys.exit(not values)


if __name__ == "__main__":
    {"talk": talk, "ask": ask}[sys.argv[1]](*sys.argv[2:])
