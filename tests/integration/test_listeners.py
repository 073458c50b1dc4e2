"""The ports that a namespace listens on, for the hints about closed ports."""

import socket

import pytest

from netjail.linux import listeners
from netjail.wire import netlink
from tests.lab import HOST


@pytest.mark.parametrize("has_diagnostics", [True, False])
def test_the_table_of_all_connections_is_read_only_as_a_last_resort(
    lab, monkeypatch, has_diagnostics
):
    """The kernel walks every bucket of the machine's table for it, which stalls the relay."""
    opened = []
    monkeypatch.setattr(listeners, "open", lambda path: opened.append(path) or open(path), False)  # noqa: SIM115
    if not has_diagnostics:  # for a protocol that has none, the kernel answers as without a module
        ask = netlink.listeners_question
        monkeypatch.setattr(
            netlink, "listeners_question", lambda x: ask(x)[:17] + b"\xfd" + ask(x)[18:]
        )
    servers = [
        socket.create_server(
            (address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET
        )
        for address in ("127.0.0.1", "0.0.0.0", "::1", "::", HOST.v4, HOST.v6)
    ]
    ports = [server.getsockname()[1] for server in servers]
    found = listeners.listening_ports("tcp")
    for server in servers:
        server.close()
    assert found & set(ports) == set(ports[:4])
    assert bool(opened) != has_diagnostics
