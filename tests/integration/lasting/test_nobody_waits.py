"""One who is slow or stopped holds up nobody else: a caller, another jail, or the keeper."""

import os
import select
import signal
import socket
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from netjail.client.jails import STARTING_PREFIX
from netjail.client.protocol import (
    CONTROL_PREFIX,
    Answer,
    ChangeRules,
    Describe,
    News,
    Refusal,
    key_of,
)
from netjail.client.rules import as_message
from netjail.jail.command_messages import CommandReady, ExecSpec, Executed, Exited, Signal, Spawn
from netjail.linux.channel import Channel, packed
from netjail.policy.rules import parse_rule
from tests.integration.commands import curl
from tests.lab import GREETING, NETJAIL, PYTHON, read_log, wait_until
from tests.lab.processes import finish

API = "api.example.com"
FETCH = curl("--max-time", "20", f"http://{API}/")
EXIT_7 = ExecSpec("/bin/sh", ["sh", "-c", "exit 7"], {}, "/", 0, [], [], [], None)


@contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text(), "the stop")
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def child_of(pid):
    [child] = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return int(child)


def calling(uid, started):
    caller = socket.socket(socket.AF_UNIX)
    caller.settimeout(30)
    caller.connect(f"\0{CONTROL_PREFIX}{uid}/{started.id}")
    return caller


def framed(payload):
    return len(payload).to_bytes(4, sys.byteorder) + payload


def allowing(*rules):
    return packed(ChangeRules("allow", [as_message(parse_rule(x)) for x in rules], False))


def reply(caller):
    """An answer's fields, or a refusal's text."""
    return Channel(caller).receive(Answer, Refusal).message[0]


def unix_sockets_named(name):
    """The listener, and one for each caller that it has, or has yet to accept."""
    return Path("/proc/net/unix").read_text().count(f"@{name}")


@pytest.mark.parametrize("size", [1, 40], ids=["one byte", "half"])
def test_part_of_a_request_for_a_command_waits_alone(jail, direct, size):
    started, request = jail.start(allow=[API]), packed(EXIT_7)
    with calling(direct.uid, started) as slow:
        slow.sendall(request[:size])
        assert started.run(FETCH).stdout == GREETING
        slow.sendall(request[size:])
        said = [Channel(slow).receive(CommandReady, Executed, Exited).message for _ in range(3)]
    assert said[-1] == Exited(7)
    assert "internal error" not in started.stop().stderr


def test_so_does_part_of_any_other_request(jail, direct):
    started, request = jail.start(allow=[API]), packed(News(since=0))
    with calling(direct.uid, started) as slow:
        slow.sendall(request[:9])
        assert started.run(FETCH).stdout == GREETING
        slow.sendall(request[9:] + framed(b"[" * 100_000))
        assert reply(slow) == {"said": []}
        assert "does not know this request" in reply(slow)
    assert "internal error" not in started.stop().stderr


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-32-be", "utf-8-sig"])
def test_a_request_in_another_encoding_fails_alone(jail, direct, encoding):
    """`json` would import its codec, and by now nothing can be imported."""
    started = jail.start()
    with calling(direct.uid, started) as caller:
        caller.sendall(framed("[]".encode(encoding)))
        assert "does not know this request" in reply(caller)
    assert started.run("exit 7").returncode == 7
    assert "internal error" not in started.stop().stderr


@pytest.mark.parametrize(
    "sent",
    [
        b"\xff" * 4,
        packed(Signal(9)),
        packed(ChangeRules("forbid", [], False)),
        framed(b'["Stop", [1]]'),
        packed(Spawn(EXIT_7, is_first=True)),
    ],
    ids=["too long", "no request", "no action", "one field more", "as the first command"],
)
def test_so_does_one_that_the_jail_does_not_know(jail, direct, sent):
    started = jail.start()
    with calling(direct.uid, started) as caller:
        caller.sendall(sent)
        assert "does not know this request" in reply(caller)
    assert started.run("exit 7").returncode == 7
    assert started.stop().select(event="change", action="forbid") == []


@pytest.mark.parametrize(
    "order",
    [b"\xff" * 4, framed(b"{"), packed(Describe()), packed(Signal("9")), packed(Signal(2**70))],
    ids=["too long", "no JSON", "no order", "no number", "no signal"],
)
def test_a_bad_order_ends_its_own_command_and_not_init(jail, direct, order):
    started = jail.start()
    with calling(direct.uid, started) as caller:
        caller.sendall(packed(EXIT_7._replace(program="/bin/sleep", arguments=["sleep", "600"])))
        for expected in CommandReady, Executed:
            Channel(caller).receive(expected)
        caller.sendall(order)
        with pytest.raises(EOFError):
            Channel(caller).receive(Exited)
    wait_until(lambda: started.run("pgrep -x sleep").returncode == 1, "the command's end")


def test_init_goes_on_while_a_request_is_half_handed_over(jail, direct):
    started = jail.start()
    first = started.popen("echo; read line; exit 3")
    assert first.stdout.readline()
    supervisor = started.supervisor
    init = child_of(child_of(supervisor))
    large = {f"V{number}": "x" * 100_000 for number in range(10)}  # more than a socket holds
    with stopped(init):
        second = started.popen("exit 4", env=large)
        wait_until(lambda: sum(x.event == "command" for x in read_log(started.log)) == 2, "it")
        assert started.supervisor  # it has answered, so it has sent all that fits
        os.kill(supervisor, signal.SIGSTOP)
    try:
        assert finish(first, "\n", timeout=20).returncode == 3
    finally:
        os.kill(supervisor, signal.SIGCONT)
    assert finish(second).returncode == 4


def test_connections_go_on_while_the_keeper_is_busy(jail, direct):
    started = jail.start(allow=[API], options=["--publish", "0:8000"])
    [port] = [event.host_port for event in read_log(started.log) if event.event == "publish"]
    serve = "import socket as s; x = s.create_server(('', 8000)); print(); x.accept()[0].send(b'!')"
    assert started.popen([PYTHON, "-uc", serve]).stdout.readline()
    with calling(direct.uid, started) as changer, socket.socket() as visitor:
        changer.sendall(packed(Describe()))
        assert reply(changer)
        with stopped(child_of(started.supervisor)):
            changer.sendall(allowing("10.0.0.5:80", "localhost:9"))
            visitor.connect(("127.0.0.1", port))
            assert started.run(FETCH).stdout == GREETING
            assert select.select([changer, visitor], [], [], 0)[0] == []
        visitor.settimeout(30)
        assert (reply(changer), visitor.recv(1)) == ({"cut": 0}, b"!")
    assert started.run(curl("http://10.0.0.5/")).stdout == GREETING


def test_a_rule_of_the_wrong_type_gets_an_answer(jail, direct):
    rule = as_message(parse_rule(API)) | {"destination": 5}
    with calling(direct.uid, jail.start()) as caller:
        caller.sendall(packed(ChangeRules("allow", [rule], False)))
        caller.shutdown(socket.SHUT_WR)
        assert "does not know this request" in reply(caller)


def test_changes_that_come_at_once_all_hold(jail, direct):
    started = jail.start()
    hosts = ["10.0.0.5", "93.184.215.10", "93.184.215.20"]
    callers = [calling(direct.uid, started) for _ in hosts]
    with stopped(started.supervisor):
        for caller, host in zip(callers, hosts, strict=True):
            caller.sendall(allowing(f"{host}:80"))
            caller.shutdown(socket.SHUT_WR)
    for caller in callers:
        with caller:
            assert reply(caller) == {"cut": 0}
    assert started.run(curl(*(f"http://{host}/" for host in hosts))).stdout == GREETING * 3


def test_a_stopped_jail_is_not_called_on_the_way_to_another(jail, direct):
    asleep, awake = (jail.start(options=["--name", name]) for name in ("asleep", "awake"))
    with stopped(asleep.supervisor):
        for words in (
            ["exec", "awake", "true"],
            ["exec", awake.id[:7], "true"],
            ["allow", "awake", API],
            ["stop", "awake"],
        ):
            assert jail.netjail(*words).returncode == 0
        assert jail.start(options=["--name", "awake"]).id
        assert unix_sockets_named(f"{CONTROL_PREFIX}{direct.uid}/{asleep.id}") == 1


def test_a_stopped_jail_keeps_its_name(jail):
    first = jail.start(options=["--name", "job"])
    with stopped(first.supervisor):
        second = jail.start(options=["--name", "job"])
        assert f'your jail {first.id} is named "job" already' in second.start.stderr
        assert "if it is stopped, resume it" in jail.netjail("exec", "job", "true").stderr


def test_starts_of_one_name_at_once_give_one_jail(jail, direct, work):
    """Each waits at its policy, a pipe, until all three have come that far."""
    pipes = [work / f"policy-{number}" for number in range(3)]
    assert direct.run(["mkfifo", *pipes]).returncode == 0
    starts = [direct.popen([NETJAIL, "start", "--name", "x", "--policy", each]) for each in pipes]
    for writer in [each.open("w") for each in pipes]:
        with writer:
            writer.write("allow: []\n")
    ends = list(map(finish, starts))
    ids = [done.stdout.strip() for done in ends if done.returncode == 0]
    for each in ids:
        jail.netjail("stop", each)
    assert len(ids) == 1
    assert sum(f'your jail {ids[0]} is named "x" already' in done.stderr for done in ends) == 2


def test_another_user_cannot_keep_a_name_from_being_started(root, jail, direct):
    with socket.create_server(
        f"\0{STARTING_PREFIX}{direct.uid}/{key_of('job')}", family=socket.AF_UNIX
    ):
        assert jail.start(options=["--name", "job"]).id
