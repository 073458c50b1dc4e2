"""The two ends of the control socket."""

import asyncio
import errno
import json
import os
import select
import socket
from types import SimpleNamespace

import pytest

from netjail.audit.log import Log
from netjail.audit.recorder import Recorder
from netjail.client.protocol import Answer, Describe, Refusal
from netjail.host.spawner import Spawner
from netjail.jail.command_messages import ExecSpec
from netjail.linux.channel import packed
from netjail.linux.peers import peer_of
from tests.lab import PYTHON
from tests.lab.processes import finish

IMPOSTOR = """
import socket, sys
listener = socket.create_server("\\0netjail/control/" + sys.argv[1], family=socket.AF_UNIX)
print("listening", flush=True)
print(listener.accept()[0].recv(65536))
"""
NO_JAIL = """
import socket, sys
listener = socket.create_server("\\0netjail/control/" + sys.argv[1], family=socket.AF_UNIX)
print("listening", flush=True)
caller = listener.accept()[0]
caller.sendall(bytes.fromhex(sys.argv[2]))
while caller.recv(65536):
    pass
"""
CALLER = """
import os
from netjail.client.command import *
spec = ExecSpec("/bin/true", ["true"], {"KEY": "a-secret"}, "/", 0, [], [], [], None)
RemoteCommand(os.geteuid(), "0123abcd", spec, [])
"""


def test_a_stranger_who_takes_the_name_of_an_ended_jail_is_sent_nothing(root, direct):
    def heard_by(**user):
        impostor = direct.popen([PYTHON, "-c", IMPOSTOR, f"{direct.uid}/0123abcd"], **user)
        assert impostor.stdout.readline() == "listening\n"
        direct.run([PYTHON, "-c", CALLER])
        return finish(impostor).stdout

    assert "a-secret" in heard_by()
    assert heard_by(user=4321, group=4321, cwd="/") == "b''\n"


@pytest.mark.parametrize(
    "reply",
    [b"\xff" * 4, packed(Answer(5)), packed(Refusal("no")), packed(Describe())],
    ids=["too long", "no fields", "a refusal", "no reply"],
)
def test_what_is_no_jail_is_passed_over(jail, direct, reply):
    started = jail.start()
    other = direct.popen([PYTHON, "-c", NO_JAIL, f"{direct.uid}/0123abcd", reply.hex()])
    assert other.stdout.readline() == "listening\n"
    listed = [row["id"] for row in json.loads(jail.netjail("ps", "--json").stdout)]
    assert listed == [started.id]
    finish(other)


def full_disk(_data):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize(("write", "is_started"), [(len, True), (full_disk, False)])
def test_a_command_that_cannot_be_logged_does_not_reach_init(lab, write, is_started):
    """Without a jail, since the failure of the log would race the command to its end."""
    recorder = Recorder()
    cleaner = SimpleNamespace(cleaned=lambda environment, _: environment)
    spec = ExecSpec("/bin/true", ["true"], {}, "/", 0, [], [], [], None)

    async def ask(supervisors_end, init):
        recorder.add_log(Log(write, "of the test", lambda _: None, lambda _: None))
        caller, connection = socket.socketpair()
        with caller:
            with connection:
                spawner = Spawner(supervisors_end, cleaner, recorder)
                await spawner.spawn(spec, [connection.fileno()], peer_of(connection))
            ready, _, _ = select.select([init, caller], [], [], 30)
        assert ready, "the request was neither handed on nor refused"
        return init in ready

    supervisors_end, init = socket.socketpair()
    with supervisors_end, init:
        assert asyncio.run(ask(supervisors_end, init)) == is_started
