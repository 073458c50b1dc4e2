"""UDP by name, by address and to the host's loopback."""

import json
import socket
import struct
import time
from contextlib import closing

import pytest

from tests.integration.commands import one_after_another
from tests.lab import (
    EVIL,
    METADATA,
    PRIVATE,
    PYTHON,
    RESOLVER,
    SPARE,
    TIME_SCALE,
    WEB,
    bracketed,
    network,
    require,
    wait_until,
)
from tests.lab.servers import DatagramServer

NAME, NEIGHBOUR = "spare.example.com", "evil.example"
RULE = f"udp://{NAME}:4000"
PING = (b"ping", "wait")
PONG = b"ping".hex() + "\n"
UDP_SEGMENT = 103
NTP_EPOCH = 2_208_988_800


def tell_the_time(query):
    now = struct.pack("!II", int(time.time()) + NTP_EPOCH, 0)
    return b"\x24\1\6\xec" + bytes(8) + b"LAB\0" + now + query[40:48] + now + now


def test_logger_reaches_its_syslog_server_and_no_neighbour(jail, twin, world, echoes, family):
    world.dns.set(NAME, SPARE.address(family))
    heard = echoes(514, *SPARE, *EVIL)
    echoes(515, *SPARE)

    def logger(host, port):
        return [
            require("logger"),
            "--udp",
            "--server",
            host,
            "--port",
            str(port),
            f"to-{host}-{port}",
        ]

    script = one_after_another(
        logger(NAME, 515),
        logger(NEIGHBOUR, 514),
        logger(EVIL.address(family), 514),
        logger(NAME, 514),
    )
    twin(script)
    wait_until(lambda: len(heard) == 4, "the twin's messages")
    heard.clear()
    world.seen.clear()  # again, since one may have arrived only now

    done = jail.run(script, allow=[f"udp://{NAME}:514"])
    [message] = wait_until(lambda: heard, "the message")
    assert message.endswith(f"to-{NAME}-514".encode())
    assert done.select(event="close", protocol="udp", host=NAME, port=514, sent=len(message))
    assert done.refusals(host=NAME, port=515, reason="unsupported")
    assert done.refusals(address=EVIL.address(family), port=514, reason="unsupported")
    assert f"to allow it, add: udp://{NAME}:515" in done.stderr
    assert not world.seen.reached(*EVIL) and not world.seen.contains(b"-515")


def test_an_ntp_query(jail, world, assert_blocked, family):
    for address in *SPARE, *EVIL:
        world.serve_udp(address, 123, tell_the_time)
    # Its own first line could name a Python that lacks its library.
    ntpdig = ["/usr/bin/python3", require("ntpdig"), f"-{family}", "--json"]
    allow = [f"udp://{NAME}:123"]
    done = jail.run([*ntpdig, NAME], allow=allow)
    assert json.loads(done.stdout)["ip"] == SPARE.address(family), done.stderr
    assert done.select(verdict="allow", protocol="udp", program=None) == []
    world.seen.clear()
    other = [*ntpdig, "--timeout", str(2 * TIME_SCALE), EVIL.address(family)]
    assert_blocked(other, allow=allow, because={"port": 123}, spares=EVIL)


@pytest.mark.parametrize("loopback", ["127.0.0.1", "::1"])
def test_statsd_on_the_hosts_loopback(jail, loopback):
    heard, other_heard = [], []
    with (
        closing(DatagramServer(loopback, 8125, heard.append)),
        closing(DatagramServer(loopback, 8126, other_heard.append)),
    ):
        count = f"statsd.StatsClient('{loopback}', port, ipv6={':' in loopback}).incr('runs')"
        script = f"import statsd\nfor port in 8126, 8125: {count}"
        done = jail.run([PYTHON, "-c", script], allow=["udp://localhost:8125"])
        assert wait_until(lambda: heard, "the count") == [b"runs:1|c"]
    assert other_heard == []
    assert "add: udp://localhost:8126" in done.stderr
    assert done.blocked == []


def test_an_address_rule_opens_its_range_and_port_alone(jail, world, echoes, exchange, family):
    address, range_ = PRIVATE.address(family), {4: "10.0.0.0/8", 6: "[fd12::/16]"}[family]
    heard = echoes(4000, address, METADATA.address(family))
    allow = [f"udp://{range_}:4000", f"udp://{NAME}:4001"]
    assert jail.run(exchange(address, 4000, *PING), allow=allow).stdout == PONG
    world.seen.clear()
    for host, port, reason in (
        (address, 4001, "private"),
        (METADATA.address(family), 4000, "metadata"),
    ):
        done = jail.run(exchange(host, port, *PING), allow=allow)
        assert "refused" in done.stderr and done.refusals(reason=reason, port=port) == 1
    assert jail.run(f"nc -z {address} 4000", allow=allow).refusals(reason="private")
    assert (heard, world.seen.packets) == ([b"ping"], [])


def test_a_name_that_resolves_inward_needs_private(jail, echoes, exchange):
    echoes(4000, *PRIVATE)
    command, rule = exchange("internal.example.com", 4000, *PING), "udp://internal.example.com:4000"
    assert jail.run(command, allow=[rule]).refusals(reason="private")
    assert jail.run(command, allow=[f"{{host: '{rule}', private: true}}"]).stdout == PONG


def test_one_socket_may_talk_to_several_servers(jail, echoes):
    heard = echoes(4000, SPARE.v4, WEB.v4, EVIL.v4)
    script = f"""
import socket
client = socket.socket(type=socket.SOCK_DGRAM)
client.settimeout(60)
client.sendto(b"evil", ("{EVIL.v4}", 4000))
for address in ["{SPARE.v4}", "{WEB.v4}"] * 2:
    client.sendto(address.encode() * 4000, (address, 4000))
    assert client.recvfrom(65535) == (address.encode() * 4000, (address, 4000))"""
    done = jail.run([PYTHON, "-c", script], allow=[f"udp://{x}:4000" for x in (SPARE.v4, WEB.v4)])
    assert done.returncode == 0, done.stderr
    assert len(heard) == 4 and len(done.select(event="close")) == 2


def test_only_the_destination_can_answer(jail, world, exchange, family):
    kind = socket.AF_INET if family == 4 else socket.AF_INET6
    with world.inside():
        server, stranger, sibling = (socket.socket(kind, socket.SOCK_DGRAM) for _ in range(3))
    with server, stranger, sibling:
        server.settimeout(60)
        server.bind((SPARE.address(family), 4000))
        stranger.bind((EVIL.address(family), 4000))
        sibling.bind((SPARE.address(family), 4001))
        running = jail.popen(
            exchange(SPARE.address(family), 4000, *PING),
            allow=[f"udp://{bracketed(SPARE.address(family))}:4000"],
        )
        _, relay = server.recvfrom(9)
        for sender, words in (stranger, b"forged"), (sibling, b"forged"), (server, b"true"):
            sender.sendto(words, relay)
        assert running.finish().stdout == b"true".hex() + "\n"


def test_answers_that_the_kernel_joins_arrive_one_by_one(jail, world, exchange):
    with world.inside():
        server = socket.socket(type=socket.SOCK_DGRAM)
    with server:
        server.settimeout(60)
        server.bind((SPARE.v4, 4000))
        server.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, 2)
        command = exchange(SPARE.v4, 4000, b"ping", *["wait"] * 3)
        running = jail.popen(command, allow=[f"udp://{SPARE.v4}:4000"])
        server.sendto(bytes.fromhex("aabbccddee"), server.recvfrom(9)[1])
        assert running.finish().stdout.split() == ["aabb", "ccdd", "ee"]


def test_a_closed_port_is_reported_as_outside(jail, exchange):
    done = jail.run(exchange(NAME, 4000, *PING), allow=[RULE])
    assert "Connection refused" in done.stderr and done.blocked == []


def test_a_name_is_reached_at_an_address_that_the_host_has_a_route_to(
    lab, jail, world, echoes, exchange
):
    world.dns.set(NAME, *SPARE)
    echoes(4000, *SPARE)
    script = one_after_another(["getent", "ahostsv4", NAME], exchange(SPARE.v4, 4000, *PING))
    network.ip(lab.host_namespace, f"route add unreachable {SPARE.v4}")
    try:
        done = jail.run(script, allow=[RULE])
    finally:
        network.ip(lab.host_namespace, f"route del unreachable {SPARE.v4}")
    assert done.select(event="close", address=SPARE.v6, sent=4, received=4)


def test_a_refusal_on_the_loopback_does_not_ask_for_the_rule_that_is_there(jail, exchange):
    with closing(DatagramServer("127.0.0.1", 8125, lambda datagram: datagram)):
        command = exchange("127.0.0.1", 8125, *[bytes(80), "wait"] * 2)
        done = jail.run(command, allow=["{host: 'udp://localhost:8125', max_upload: 100}"])
    assert (done.refusals(reason="budget"), done.select(event="unserved")) == (1, [])


def test_port_53_stays_netjails_own(jail, world, exchange):
    done = jail.run(exchange(RESOLVER.v4, 53, b"secret" * 9), allow=[f"udp://{RESOLVER.v4}:*"])
    assert done.refusals(protocol="dns") and world.seen.packets == []


def test_the_relays_own_port_leads_nowhere(jail, world, exchange):
    done = jail.run(exchange("127.0.0.1", 4, *PING), allow=[f"udp://{NAME}:*"])
    assert done.refusals(reason="this-host") == done.refusals() == 1


def test_deny_ends_an_association_and_allow_opens_another_port(jail, echoes, exchange):
    heard = echoes(4000, *SPARE)
    echoes(4001, *SPARE)
    started = jail.start(allow=[RULE])
    client = started.popen(exchange(NAME, 4000, *PING, "pause", b"late", "wait"))
    assert client.stdout.readline() == PONG
    assert json.loads(jail.netjail("ps", "--json").stdout)[0]["sent"] == 4
    assert "cut 1 connection" in jail.netjail("deny", started.id, RULE).stdout
    assert "refused" in client.communicate("\n", timeout=90)[1]
    assert heard == [b"ping"]
    jail.netjail("allow", started.id, f"udp://{NAME}:4001").check_returncode()
    assert started.run(exchange(NAME, 4001, *PING)).stdout == PONG


def test_a_budget_counts_datagrams(jail, echoes, exchange):
    heard = echoes(4000, *SPARE)
    send = exchange(NAME, 4000, *[bytes(400), "wait"] * 2)
    done = jail.run(one_after_another(send, send), allow=[f"{{host: '{RULE}', max_upload: 1300}}"])
    assert (len(heard), done.refusals(reason="budget")) == (3, 1)


def test_no_datagram_goes_round_a_proxy(jail, world, echoes, exchange):
    echoes(4000, *SPARE)
    command, proxy = exchange(NAME, 4000, *PING), {"HTTPS_PROXY": f"http://{WEB.v4}:3128"}
    done = jail.run(command, allow=[RULE], env=proxy)
    assert "list the host in NO_PROXY" in done.stderr
    assert not world.seen.reached(*SPARE, *WEB)
    assert jail.run(command, allow=[RULE], env=proxy | {"NO_PROXY": NAME}).stdout == PONG


def test_learn_writes_udp_rules(jail, work, echoes, exchange):
    echoes(4000, *SPARE, *PRIVATE)
    allowed = exchange(NAME, 4000, *PING)
    script = one_after_another(allowed, exchange(PRIVATE.v4, 4000, *PING))
    assert jail.netjail("learn", "--output", "p.yaml", "--", "sh", "-c", script).stdout == PONG
    text = (work / "p.yaml").read_text()
    assert f"  - {RULE}  # 1 connection, by python" in text and ", 4 B sent" in text
    assert f"#   - udp://{PRIVATE.v4}:4000" in text
    done = jail.run(allowed, policy=work / "p.yaml", options=["--fail-on-block"])
    assert (done.returncode, done.stdout) == (0, PONG)


@pytest.mark.parametrize(("rule", "is_loaded"), [(NAME, False), (RULE, True)])
def test_only_a_udp_rule_loads_the_relay_for_it(jail, rule, is_loaded):
    done = jail.run("true", allow=[rule], env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert {"relay.udp" in done.stderr, "quic" in done.stderr, "cryptography" in done.stderr} == {
        is_loaded
    }
