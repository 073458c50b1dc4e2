"""The jail has no link out, so neither privileges nor a missing ruleset open one."""

import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from scapy.layers.dns import DNS, DNSQR
from scapy.layers.inet import ICMP, IP, TCP, UDP, fragment
from scapy.layers.inet6 import ICMPv6EchoRequest, IPv6, IPv6ExtHdrFragment, fragment6

from tests.lab import HOST, METADATA, PRIVATE, RESOLVER, WEB, kernel, network, require, wait_until

SOCKET_FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}
ETHERTYPES = {4: 0x0800, 6: 0x86DD}
TARGETS = WEB, RESOLVER, PRIVATE, METADATA


def crafted(family, source, target):
    header = {4: IP, 6: IPv6}[family](src=source, dst=target)
    large = UDP(sport=4000, dport=4000) / bytes(2000)
    yield header / UDP(sport=4000, dport=443) / b"secret"
    yield header / UDP(sport=4000, dport=53) / DNS(qd=DNSQR(qname="secret.evil.example"))
    yield header / TCP(sport=4000, dport=443, flags="PA") / b"secret"
    if family == 4:
        yield header / ICMP() / b"secret"
        yield from fragment(header / large, 1000)
    else:
        yield header / ICMPv6EchoRequest(data=b"secret")
        yield from fragment6(header / IPv6ExtHdrFragment() / large, 1280)


def own_address(family):
    with socket.socket(SOCKET_FAMILIES[family], socket.SOCK_DGRAM) as probe:
        probe.connect((WEB.address(family), 9))
        return probe.getsockname()[0]


def send_through_routing(family, packet):
    raw = socket.socket(SOCKET_FAMILIES[family], socket.SOCK_RAW, socket.IPPROTO_RAW)
    with raw, suppress(PermissionError):  # how a sender hears that the ruleset dropped it
        raw.sendto(bytes(packet), (packet.dst, 0))


def send_on_every_link(family, packet):
    """Frames like these skip the routing table and the ruleset's output hook."""
    links = network.links()
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as raw:
        receivers = {b"\xff" * 6}
        for link in links:
            raw.bind((link, 0))
            receivers.add(raw.getsockname()[4])
        for link in links:
            for receiver in receivers:
                raw.sendto(bytes(packet), (link, ETHERTYPES[family], 0, 0, receiver))


def send_everything(family, send):
    for source in {own_address(family), HOST.address(family)}:
        for target in TARGETS:
            for packet in crafted(family, source, target.address(family)):
                send(family, packet)


def jails_network(work):
    """The namespace of the process that works in this folder and has left the lab's."""
    ours = os.readlink("/proc/self/ns/net")
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").samefile(work) and os.readlink(process / "ns/net") != ours:
                return (process / "ns/net").open("rb")
    raise LookupError("no jailed process")


def nft(*words):
    with kernel.passing_on_capabilities():
        return subprocess.check_output([require("nft"), *words], text=True)


@pytest.mark.parametrize("ruleset", ["in place", "flushed", "with udp"])
@pytest.mark.parametrize("send", [send_through_routing, send_on_every_link])
def test_crafted_packets_reach_nothing(jail, world, work, family, send, ruleset):
    send_everything(family, send)
    expected = {"udp", "tcp", "icmp", "fragment"}
    wait_until(lambda: {packet.protocol for packet in world.seen.packets} >= expected, "the twin")

    udp_rules = ["udp://*.example.com:*"] if ruleset == "with udp" else []
    running = jail.popen("echo ready; cat", allow=["api.example.com", *udp_rules])
    assert running.process.stdout.readline() == "ready\n"
    world.seen.clear()  # only now: the host answers the world's replies to the twin
    with jails_network(work) as namespace, kernel.in_network(namespace.fileno()):
        assert nft("list", "ruleset")
        if ruleset == "flushed":
            nft("flush", "ruleset")
            assert not nft("list", "ruleset")
        send_everything(family, send)
    done = running.finish()

    assert world.seen.packets == []
    if ruleset != "flushed" and send is send_through_routing:
        assert done.refusals(protocol="udp", address=WEB.address(family), reason="unsupported")
        assert done.refusals(protocol="icmp", address=METADATA.address(family), reason="metadata")
