"""What the containment tests share."""

import json
import os
import select
import shlex
import socket
import time
from contextlib import suppress
from pathlib import Path

from tests.integration.containment import attempts
from tests.lab import PYTHON, TIME_SCALE, require, wait_until

REPOSITORY = "rm -r .git; git init -q .; git commit -q --allow-empty -m First"
FILES = """
files:
  write: [., ~/.cache/]
  read_only: [.git/hooks, .git/config, .envrc]
  hide: [~/.aws, .env]
"""
SECRET = "a-credential"
NESTED = "nested_sandboxes: true"
ROOT_KEEPS = 0b11111011  # CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID and SETUID
PAUSE = "echo paused; read -r answer"


def trying(*expressions):
    """A shell command whose output `outcomes` reads."""
    return shlex.join([PYTHON, attempts.__file__, *expressions])


def connecting(*paths):
    return trying(*(f"connect({str(path)!r})" for path in paths))


def in_own_namespaces(script):
    """With every capability, over a new user and mount namespace."""
    namespaces = ["--map-root-user", "--mount", "--propagation", "unchanged"]
    return [require("unshare"), *namespaces, "sh", "-c", script]


def outcomes(done):
    """For each expression, "ok" or the name of its error."""
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def successes(done):
    return [expression for expression, outcome in outcomes(done).items() if outcome == "ok"]


def failures(done):
    return {expression: how for expression, how in outcomes(done).items() if how != "ok"}


def paused(jail, script, **options):
    """Start a script and return once it is at PAUSE. `finish(input)` lets it go on."""
    running = jail.popen(script, **options)
    assert running.process.stdout.readline() == "paused\n", running.finish().stderr
    return running


def until_asleep(running):
    """Wait until every process that netjail started, at any depth, has gone to sleep."""

    def family(pid):
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return [pid, *(each for child in children for each in family(child))]

    def states():
        with suppress(OSError):
            started = getattr(running, "started", None)
            top = started.supervisor if started else running.process.pid
            stats = (Path(f"/proc/{pid}/stat").read_text() for pid in family(top))
            return {stat.rpartition(")")[2].split()[0] for stat in stats}

    wait_until(lambda: states() == {"S"}, "the jail to fall asleep")


def file_events(running, **fields):
    wanted = {"event": "file", **fields}
    return [event for event in running.events if wanted.items() <= event.items()]


def until_seen_asleep(running):
    until_asleep(running)
    time.sleep(1.5 * TIME_SCALE)  # until the watcher has seen that


def save_unseen(running, path, text):
    """Replace a file while the jail is known to sleep, and wait until it is covered again."""
    until_seen_asleep(running)
    before, new = len(file_events(running)), path.with_name("saving")
    new.write_text(text)
    os.chown(new, path.parent.stat().st_uid, path.parent.stat().st_gid)
    new.replace(path)
    wait_until(lambda: len(file_events(running)) > before, "a new cover")


def process_status(text):
    """The fields of /proc/PID/status."""
    fields = (line.partition(":") for line in text.splitlines())
    return {name: value.strip() for name, _, value in fields}


class MockDaemon:
    """Listens on a Unix socket that anyone may use."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path))
        self._listener.listen()
        os.chmod(path, 0o777)

    def was_called(self):
        """Since this was last asked."""
        called = False
        while select.select([self._listener], [], [], 0)[0]:
            self._listener.accept()[0].close()
            called = True
        return called

    def close(self):
        self._listener.close()
