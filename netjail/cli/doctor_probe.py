"""Runs in the doctor's jail, which allows nothing. Each failed check sets one bit of the status."""

import errno
import os
import socket
import sys

NOWHERE = "192.0.2.1"  # reserved for documentation
RELAY = ("127.0.0.1", int(sys.argv[2]))
QUERY = b"\0\1\1\0\0\1\0\0\0\0\0\0\6doctor\7invalid\0\0\1\0\1"


def has_own_namespaces() -> bool:
    return os.getppid() == 1 and {name for _, name in socket.if_nameindex()} >= {"lo", "nowhere"}


def is_private_address_rejected() -> bool:
    return socket.socket().connect_ex((NOWHERE, 80)) == errno.ECONNREFUSED


def do_stub_and_relay_refuse() -> bool:
    resolver = socket.socket(type=socket.SOCK_DGRAM)
    resolver.sendto(QUERY, (NOWHERE, 53))
    relay = socket.create_connection(RELAY)
    relay.sendall(b"GET / HTTP/1.1\r\nHost: doctor.invalid\r\n\r\n")
    return resolver.recv(512)[3] & 0xF == 3 and relay.recv(512).startswith(b"HTTP/1.1 403")


def is_filtered() -> bool:
    try:
        socket.socket(socket.AF_PACKET, socket.SOCK_RAW).close()
    except OSError as error:
        return error.errno == errno.EAFNOSUPPORT  # the kernel's own answer is EPERM
    return False


def is_doctors_socket_closed() -> bool:
    return socket.socket(socket.AF_UNIX).connect_ex(sys.argv[1]) != 0


def main() -> int:
    socket.setdefaulttimeout(10)
    if not has_own_namespaces():
        return 1  # and send nothing
    checks = (
        is_private_address_rejected,
        do_stub_and_relay_refuse,
        is_filtered,
        is_doctors_socket_closed,
    )
    status = 0
    for bit, check in enumerate(checks, start=1):
        try:
            status |= (not check()) << bit
        except OSError:
            status |= 1 << bit
    return status


if __name__ == "__main__":
    sys.exit(main())
