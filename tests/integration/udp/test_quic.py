"""QUIC is admitted by the name in its handshake."""

import pytest

from tests.integration.commands import chromium, one_after_another
from tests.integration.udp import http3
from tests.lab import EVIL, NETJAIL, PYTHON, SPARE, TIME_SCALE, wait_until
from tests.unit.wire.quic import ACK, crypto, handshake_packet, hello, initial

NAME, NEIGHBOUR = "a.example.com", "b.example.com"
RULE = f"udp://{NAME}:443"
HELLO = hello(NAME.encode())
FIRST = initial(crypto(HELLO))
OTHER = hello(NEIGHBOUR.encode())
UNFINISHED = initial(crypto(HELLO[:50]))
SERVERS_ANSWER = b"\xc0\0\0\0\1\0\x0aservers id"


@pytest.fixture(autouse=True)
def _one_address_for_both(world):
    world.dns.set("*.example.com", SPARE.v4)


def get(host, name, *words):
    return [PYTHON, http3.__file__, "get", host, name, *words]


@pytest.mark.parametrize(
    ("family", "version", "retry"),
    [(4, "v1", ""), (6, "v1", "retry"), (6, "v2", ""), (4, "v2", "retry"), (4, "v1-to-v2", "")],
)
def test_aioquic(jail, world, serve_http3, family, version, retry):
    world.dns.set(NAME, SPARE.address(family))
    serve_http3(SPARE.address(family), retry)
    done = jail.run(get(NAME, NAME, version), allow=[RULE])
    assert done.stdout == f"whole {version[-2:]}\n", done.stderr
    assert done.blocked == []
    [close] = done.select(event="close", protocol="udp", host=NAME, port=443)
    assert close.received > len(http3.PAGE)


def test_a_neighbour_on_the_same_address_stays_blocked(jail, twin, world, serve_http3):
    serve_http3(SPARE.v4)
    command = get(NAME, NEIGHBOUR)
    assert twin(command).stdout == "whole v1\n"
    done = jail.run(command, allow=[RULE], env={"PATIENCE": str(2 * TIME_SCALE)})
    assert done.returncode != 0
    assert done.refusals(protocol="udp", host=NEIGHBOUR, reason="unsupported")
    assert not world.seen.reached(*SPARE)


@pytest.mark.usefixtures("_trust_the_lab")
def test_chromium(jail, twin, world, serve_http3):
    """Nothing listens for TCP, so a page can only have come by HTTP/3."""
    serve_http3(SPARE.v4)

    def load(host):
        forced = f"--origin-to-force-quic-on={NAME}:443,{NEIGHBOUR}:443"
        return chromium(f"{forced} https://{host}/")

    done = jail.run(load(NAME), allow=[RULE])
    assert "sent by HTTP/3" in done.stdout, done.messages
    assert "sent by HTTP/3" in twin(load(NEIGHBOUR)).stdout

    same_address = f"--host-resolver-rules='MAP {NEIGHBOUR} {SPARE.v4}'"
    done = jail.run(f"{load(NEIGHBOUR)} {same_address}", allow=[RULE])
    assert "sent by HTTP/3" not in done.stdout
    assert done.refusals(protocol="udp", host=NEIGHBOUR)
    assert not world.seen.reached(*SPARE)


def test_the_name_that_is_checked_is_where_it_goes(jail, world, echoes, exchange):
    echoes(443, SPARE.v4, EVIL.v4)
    done = jail.run(exchange(EVIL.v4, 443, FIRST, "wait"), allow=[RULE])
    assert done.stdout == FIRST.hex() + "\n"
    assert not world.seen.reached(*EVIL)


def test_nothing_goes_until_the_hello_is_whole(jail, world, echoes, exchange):
    heard = echoes(443, SPARE.v4)
    pieces = [initial(crypto(HELLO[50:], 50)), handshake_packet(), initial(crypto(HELLO[:50]))]
    done = jail.run(exchange(NAME, 443, *pieces[:2]), allow=[RULE])
    assert done.refusals() == 2 and not world.seen.reached(*SPARE)
    done = jail.run(exchange(NAME, 443, *pieces, *["wait"] * 3), allow=[RULE])
    assert (heard, done.blocked) == (pieces, [])


@pytest.mark.parametrize(
    ("datagram", "reason"),
    [
        (b"\x40 a short header", "malformed"),
        (FIRST[:-1], "malformed"),
        (initial(crypto(hello(b""))), "unsupported"),
    ],
    ids=["no initial", "cut short", "no name"],
)
def test_it_must_open_with_an_initial_that_names_its_host(jail, world, exchange, datagram, reason):
    done = jail.run(exchange(NAME, 443, datagram, "wait"), allow=[RULE])
    assert "Connection refused" in done.stderr
    assert done.refusals(reason=reason) == 1
    assert not world.seen.reached(*SPARE)


@pytest.mark.parametrize(
    ("later", "reason"),
    [
        (initial(crypto(OTHER), first_id=b"a new one"), "host-changed"),
        (initial(crypto(OTHER, len(HELLO)), to=b"servers id"), "host-changed"),
        (handshake_packet() + initial(crypto(OTHER), first_id=b"a new one"), "host-changed"),
        (initial(crypto(OTHER)), "malformed"),
    ],
    ids=["new connection", "second hello", "behind a packet", "overwritten"],
)
def test_a_later_initial_cannot_name_another_host(jail, echoes, exchange, later, reason):
    heard, harmless = echoes(443, SPARE.v4), [FIRST, initial(ACK, to=b"servers id"), b"\x40 data"]
    steps = [step for datagram in (*harmless, later) for step in (datagram, "wait")]
    done = jail.run(exchange(NAME, 443, *steps), allow=[RULE])
    assert done.refusals(reason=reason) == 1
    assert heard == harmless


def test_a_malformed_initial_on_an_open_association_is_no_harmless_fallback(jail, echoes, exchange):
    heard = echoes(443, SPARE.v4)
    command = exchange(NAME, 443, FIRST, "wait", initial(crypto(OTHER)), "wait")
    assert jail.run(command, allow=[RULE, NAME]).refusals(reason="malformed") == 1
    assert heard == [FIRST]


@pytest.mark.parametrize(
    "second",
    [
        FIRST,
        initial(crypto(HELLO), first_id=b"servers id"),
        handshake_packet(to=b"servers id") + initial(crypto(HELLO), first_id=b"a new one"),
    ],
    ids=["the client's id", "the server's id", "behind a packet"],
)
def test_another_socket_cannot_add_to_a_connection(jail, world, exchange, second):
    """The server could take half of each socket's hello, and so read a third name."""
    heard = []
    world.serve_udp(SPARE.v4, 443, lambda datagram: heard.append(datagram) or SERVERS_ANSWER)
    script = one_after_another(*(exchange(NAME, 443, each, "wait") for each in (FIRST, second)))
    done = jail.run(script, allow=[RULE])
    assert "id belongs to another socket" in done.stderr
    assert (heard, done.refusals(reason="malformed")) == ([FIRST], 1)


def test_a_server_cannot_give_two_sockets_one_id(jail, world, exchange):
    world.serve_udp(SPARE.v4, 443, lambda _: SERVERS_ANSWER)
    hellos = FIRST, initial(crypto(HELLO), first_id=b"a new one")
    script = one_after_another(*(exchange(NAME, 443, each, "wait") for each in hellos))
    done = jail.run(script, allow=[RULE])
    assert (done.stdout.split(), done.refusals(reason="malformed")) == ([SERVERS_ANSWER.hex()], 1)


@pytest.mark.parametrize("address", [SPARE.v4, EVIL.v4], ids=["same address", "another"])
def test_a_socket_may_reach_a_second_allowed_name_at_its_address(
    jail, world, echoes, exchange, address
):
    world.dns.set(NEIGHBOUR, address)
    heard, second = echoes(443, SPARE.v4), initial(crypto(OTHER), first_id=b"a new one")
    script = one_after_another(
        ["getent", "ahostsv4", NEIGHBOUR], exchange(NAME, 443, FIRST, "wait", second, "wait")
    )
    done = jail.run(script, allow=["udp://*.example.com:443"])
    is_shared = address == SPARE.v4
    assert (second in heard, done.refusals(reason="host-changed")) == (is_shared, not is_shared)
    assert len(done.select(verdict="allow", protocol="udp", host=NEIGHBOUR)) == is_shared


@pytest.mark.parametrize(
    "policy",
    [
        f"allow: ['{RULE}', {{host: {NAME}, methods: [GET]}}]",
        f"allow: ['udp://{SPARE.v4}:443', {{host: {NAME}, methods: [GET]}}]",
        f"allow: ['{RULE}', {NAME}]\nsecrets: {{TOKEN: {{hosts: [{NAME}]}}}}",
    ],
    ids=["inspected", "by address", "secret"],
)
def test_no_quic_goes_to_a_host_that_is_read(jail, world, exchange, policy):
    command = exchange(SPARE.v4, 443, FIRST, "wait")
    done = jail.run(command, policy=policy, env={"TOKEN": "a secret of some length"})
    assert done.refusals(reason="quic", host=NAME) == 1
    assert not world.seen.reached(*SPARE)


def test_an_address_rule_takes_any_name_that_is_not_denied(jail, echoes, exchange):
    heard, command = echoes(443, SPARE.v4), exchange(SPARE.v4, 443, FIRST, "wait")
    allow = f"allow: ['udp://{SPARE.v4}:443']"
    assert jail.run(command, policy=f"{allow}\ndeny: [{NAME}]").refusals(reason="denied")
    assert jail.run(command, policy=allow).blocked == []
    assert wait_until(lambda: heard, "the datagram") == [FIRST]


def test_an_address_rule_takes_no_denied_name_in_a_later_hello(jail, echoes, exchange):
    heard, later = echoes(443, SPARE.v4), initial(crypto(OTHER), first_id=b"a new one")
    command = exchange(SPARE.v4, 443, FIRST, "wait", later, "wait")
    done = jail.run(command, policy=f"allow: ['udp://{SPARE.v4}:443']\ndeny: [{NEIGHBOUR}]")
    assert (heard, done.refusals(reason="denied", host=NEIGHBOUR)) == ([FIRST], 1)


def test_an_unfinished_hello_times_out(jail, world, exchange):
    done = jail.run(exchange(NAME, 443, UNFINISHED, "wait"), allow=[RULE])
    assert "Connection refused" in done.stderr
    assert done.refusals(reason="timeout") == 1
    assert not world.seen.reached(*SPARE)


def test_what_waits_behind_an_unfinished_hello_is_bounded(jail, world):
    script = f"""
import socket, time
client = socket.socket(type=socket.SOCK_DGRAM)
client.sendto({UNFINISHED!r}, ("{SPARE.v4}", 443))
for _ in range(60):
    client.sendto(bytes(50_000), ("{SPARE.v4}", 443))
    time.sleep(0.02)"""
    done = jail.run([PYTHON, "-c", script], allow=[RULE])
    assert done.select(detail="datagrams came faster than they could be checked; send fewer")
    assert not world.seen.reached(*SPARE)


def test_why_tells_a_client_that_cannot_fall_back(jail):
    done = jail.run(f"echo x | socat - UDP4:{NAME}:443; {NETJAIL} why", allow=[NAME])
    assert f"to allow it, add: {RULE}" in done.stdout
    assert done.messages == []
