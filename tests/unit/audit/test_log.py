import asyncio
import json
import os
import subprocess
import sys
from functools import partial

import pytest

from netjail.audit import log
from netjail.audit.events import Event
from netjail.host.log_outputs import open_log
from netjail.linux.paths import Resolver

APPENDER = """
import os, sys
file = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND)
for _ in range(400):
    os.write(file, b'"%b"\\n' % (b"x" * 100_000))
"""
ALLOWED = Event(event="decision", verdict="allow", host="x" * 1000)
REFUSED = Event(event="decision", verdict="block", host="x" * 1000, reason="not-allowed")


def test_a_line_that_another_jail_is_writing_is_not_taken_for_a_torn_one(tmp_path):
    path = tmp_path / "log"
    path.touch()
    with subprocess.Popen([sys.executable, "-c", APPENDER, path]) as other_jail:
        while other_jail.poll() is None:
            os.close(open_log(str(path), Resolver()))
    assert b"\n\n" not in path.read_bytes()
    path.unlink()


def test_a_torn_line_does_not_swallow_the_next(tmp_path):
    path = tmp_path / "log"
    path.write_text('{"v":1,"ti')
    os.close(open_log(str(path), Resolver()))
    assert path.read_text() == '{"v":1,"ti\n'


@pytest.fixture
def piped():
    """A log that nobody reads yet, its pipe, and the failures that it reports."""
    reader, writer = os.pipe2(os.O_NONBLOCK)
    failures = []
    output = partial(os.write, writer)
    yield log.Log(output, "pipe", lambda _: None, failures.append), reader, failures
    os.close(reader)
    os.close(writer)


async def read_slowly(reader, until):
    data = bytearray()
    while not data.endswith(until):
        await asyncio.sleep(0.001)
        try:
            data += os.read(reader, 1 << 20)
        except BlockingIOError:
            continue
    return [json.loads(line) for line in data.splitlines()]


def test_work_waits_for_a_slow_reader_and_a_flood_of_refusals_is_counted(piped, monkeypatch):
    monkeypatch.setattr(log, "WAIT_BYTES", 100_000)
    monkeypatch.setattr(log, "COUNT_BYTES", 200_000)
    slow, reader, failures = piped

    async def main():
        for event in [ALLOWED] * 200 + [REFUSED] * 20_000:
            slow.write(event)
        waiting = asyncio.create_task(slow.until_room())
        await asyncio.sleep(0.05)
        assert not waiting.done()
        slow.write(Event(event="exit"))
        lines = await read_slowly(reader, until=b'"exit"}\n')
        await waiting
        return lines

    lines = asyncio.run(main())
    assert sum(line.get("verdict") == "allow" for line in lines) == 200
    assert sum(x.get("count", 1) for x in lines if x.get("verdict") == "block") == 20_000
    assert lines[-2]["reason"] == "lost"
    assert failures == []


def test_a_reader_that_has_stopped_fails_the_log_and_frees_those_who_wait(piped):
    stopped, _, failures = piped
    stopped.patience = 0.05

    async def main():
        for _ in range(log.WAIT_BYTES // 1000):
            stopped.write(ALLOWED)
        await stopped.until_room()

    asyncio.run(main())
    assert stopped.has_failed
    assert "stopped reading" in str(*failures)


def test_those_who_wait_do_not_all_go_at_once(piped, monkeypatch):
    monkeypatch.setattr(log, "WAIT_BYTES", 100_000)
    monkeypatch.setattr(log, "FAIL_BYTES", 200_000)
    slow, reader, failures = piped

    async def write(event):
        await slow.until_room()
        slow.write(event)

    async def main():
        reading = asyncio.create_task(read_slowly(reader, until=b'"exit"}\n'))
        await asyncio.gather(*map(write, [ALLOWED] * 1000))
        assert failures == []
        await write(Event(event="exit"))
        return await reading

    assert len(asyncio.run(main())) == 1001
