"""The host's way to a server changes, or is narrower than the jail's link."""

import socket
import time

import pytest

from tests.integration.test_crafted_packets import jails_network
from tests.integration.udp.test_quic import FIRST
from tests.lab import PRIVATE, PYTHON, SPARE, bracketed, kernel, network, wait_until
from tests.lab.addresses import GATEWAY, HOST

NAME = "spare.example.com"
NEW_ADDRESS = {4: "93.184.216.3/24", 6: "2606:2800:220:2::3/64"}
MTU = 1300
HEADER_BYTES = {4: 28, 6: 48}
# HOST PORT MODE. Each line of input is a datagram's size or its hex, or "wait" or "poll".
CLIENT = """
import errno, select, socket, sys
host, port, mode = sys.argv[1:]
family, kind, _, _, server = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
client = socket.socket(family, kind)
client.settimeout(60)
if mode != "default":
    option = (socket.IPPROTO_IP, 10) if family == socket.AF_INET else (socket.IPPROTO_IPV6, 23)
    client.setsockopt(*option, {"dont-fragment": 2, "probe": 3}[mode])  # MTU_DISCOVER
for line in map(str.strip, sys.stdin):
    try:
        if line == "poll" and not select.select([client], [], [], 0.1)[0]:
            print("nothing", flush=True)
        elif line in ("wait", "poll"):
            print(len(client.recv(65535)), flush=True)
        else:
            client.sendto(bytes(int(line)) if line.isdigit() else bytes.fromhex(line), server)
            print("sent", flush=True)
    except OSError as error:
        print(errno.errorcode.get(error.errno), flush=True)
"""
EAGER_NETJAIL = """
from netjail.relay.udp import server
server._SWEEP_SECONDS = server._QUIET_SECONDS = 0.05
import netjail.__main__
"""


def client(host, mode="default", port=4000):
    return [PYTHON, "-c", CLIENT, host, str(port), mode]


def tell(process, line):
    print(line, file=process.stdin, flush=True)
    return process.stdout.readline().strip()


def lines(*steps):
    return "".join(f"{step}\n" for step in steps)


@pytest.fixture
def change(lab):
    """`change(verb, rest)` adds or deletes an address or a route of the host's, for one test."""
    undo = []

    def change(verb, kind, rest):
        network.ip(lab.host_namespace, f"{kind} {verb} {rest}")
        undo.append(f"{kind} {'del' if verb == 'add' else 'add'} {rest}")

    yield change
    routes = (f"route replace default via {address}" for address in GATEWAY)
    network.ip(lab.host_namespace, *reversed(undo), *routes)


@pytest.fixture
def narrow(change, family):
    """Narrows the host's way to an address. Returns the most that a datagram can then hold."""

    def narrow(address):
        change("add", "route", f"{address} via {GATEWAY.address(family)} mtu {MTU}")
        return MTU - HEADER_BYTES[family]

    return narrow


def test_a_client_goes_on_when_the_hosts_address_changes(lab, jail, echoes, change, family):
    server = SPARE.address(family)
    echoes(4000, server)
    running = jail.popen(client(server), allow=[f"udp://{bracketed(server)}:4000"])
    assert [tell(running.process, step) for step in (1, "wait")] == ["sent", "1"]
    link = f"dev {network.HOST_LINK}" + " nodad" * (family == 6)
    change("del", "address", f"{HOST.address(family)}/{24 if family == 4 else 64} {link}")
    change("add", "address", f"{NEW_ADDRESS[family]} {link}")
    network.ip(lab.host_namespace, f"route replace default via {GATEWAY.address(family)}")
    wait_until(lambda: tell(running.process, 2) and tell(running.process, "poll") == "2", "an echo")
    assert running.finish().blocked == []


def test_a_client_follows_a_route_that_takes_another_address(jail, world, change, family):
    """As when a VPN comes up. The old address stays, so no send fails."""
    server, new = SPARE.address(family), NEW_ADDRESS[family].partition("/")[0]
    with world.inside():
        kind = socket.AF_INET if family == 4 else socket.AF_INET6
        listener = socket.socket(kind, socket.SOCK_DGRAM)
    with listener:
        listener.settimeout(60)
        listener.bind((server, 4000))
        running = jail.popen(client(server), allow=[f"udp://{bracketed(server)}:4000"])

        def source():
            tell(running.process, 1)
            return listener.recvfrom(9)[1][0]

        assert source() == HOST.address(family)
        link = f"dev {network.HOST_LINK}" + " nodad" * (family == 6)
        change("add", "address", f"{NEW_ADDRESS[family]} {link}")
        change("add", "route", f"{server} via {GATEWAY.address(family)} src {new}")
        wait_until(lambda: source() == new, "the new address")


@pytest.mark.parametrize("mode", ["dont-fragment", "default"])
@pytest.mark.parametrize("rule", ["name", "address", "range"])
def test_a_datagram_past_the_paths_mtu(direct, jail, world, echoes, narrow, family, rule, mode):
    server = SPARE.address(family)
    world.dns.set(NAME, server)
    echoes(4000, server)
    range_ = {4: "93.184.215.32/28", 6: f"{server}/124"}[family]
    most = narrow(range_)
    allow = {"name": NAME, "address": bracketed(server), "range": bracketed(range_)}[rule]
    command = client(NAME if rule == "name" else server, mode)
    if mode == "default":
        steps, output = lines(most + 1, "wait"), lines("sent", most + 1)
    else:
        steps, output = lines(most + 1, most, "wait"), lines("EMSGSIZE", "sent", most)
    assert direct.run(command, input=steps).stdout == output
    assert jail.run(command, input=steps, allow=[f"udp://{allow}:4000"]).stdout == output


def test_a_stand_in_has_the_mtu_of_its_host(jail, world, echoes, narrow, family):
    world.dns.set(NAME, PRIVATE.address(family))
    echoes(4000, PRIVATE.address(family))
    most = narrow(PRIVATE.address(family))
    rule = f"{{host: 'udp://{NAME}:4000', private: true}}"
    done = jail.run(
        client(NAME, "dont-fragment"), input=lines(most + 1, most, "wait"), allow=[rule]
    )
    assert done.stdout == lines("EMSGSIZE", "sent", most)


def test_a_path_that_narrows_and_widens_during_a_run(jail, echoes, narrow, change, family):
    server = SPARE.address(family)
    echoes(4000, server)
    command = client(server, "dont-fragment")
    process = jail.popen(command, allow=[f"udp://{bracketed(server)}:4000"]).process
    assert tell(process, 1400) == "sent"
    narrow(server)
    wait_until(lambda: tell(process, 1400) == "EMSGSIZE", "the narrower path")
    change("del", "route", f"{server} via {GATEWAY.address(family)} mtu {MTU}")
    wait_until(lambda: tell(process, 1) and tell(process, 1400) == "sent", "the wider path")


@pytest.mark.parametrize(("port", "is_fragmented"), [(443, False), (4000, True)])
def test_a_probe_that_ignores_the_mtu(jail, world, echoes, narrow, family, port, is_fragmented):
    """QUIC finds its size so. On another port this is a known exception."""
    server = SPARE.address(family)
    heard, most = echoes(port, server), narrow(server)
    steps = lines(FIRST.hex(), "wait", most + 1, most, "wait")
    jail.run(
        client(server, "probe", port), input=steps, allow=[f"udp://{bracketed(server)}:{port}"]
    )
    wait_until(lambda: bytes(most) in heard, "the last datagram")
    assert (bytes(most + 1) in heard) == is_fragmented


def test_an_answer_arrives_after_the_kernel_would_have_forgotten_its_client(direct, world, work):
    with world.inside():
        listener = socket.socket(type=socket.SOCK_DGRAM)
    with listener:
        listener.settimeout(60)
        listener.bind((SPARE.v4, 4000))
        netjail = [PYTHON, "-c", EAGER_NETJAIL, "run", "--allow", f"udp://{SPARE.v4}:4000"]
        process = direct.popen([*netjail, "--", *client(SPARE.v4)])
        assert tell(process, 1) == "sent"
        with jails_network(work) as namespace, kernel.in_network(namespace.fileno()):
            for setting in "udp_timeout", "udp_timeout_stream":  # this jail's own
                with open(f"/proc/sys/net/netfilter/nf_conntrack_{setting}", "w") as file:
                    file.write("3")
        assert tell(process, 1) == "sent"
        _, relay = listener.recvfrom(9)
        time.sleep(4)  # nothing shows when the kernel has forgotten
        listener.sendto(b"late", relay)
        assert tell(process, "wait") == "4"
