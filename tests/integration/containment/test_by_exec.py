"""The containment tests again, with each command started by `netjail exec` in a started jail."""

import inspect
from contextlib import closing
from dataclasses import dataclass, replace

import pytest

from tests.integration.containment import (
    test_files,
    test_guarded_files,
    test_host_sockets,
    test_listed_sockets,
    test_nested_sandboxes,
    test_privileges,
    test_root,
    test_seccomp,
    test_supervisor,
)
from tests.integration.containment.test_host_sockets import (  # noqa: F401
    assert_closed,
    foreign_daemon,
    policy,
)
from tests.integration.containment.test_seccomp import (  # noqa: F401
    entry_point,
    let_through,
    system_call,
)
from tests.lab import Jail
from tests.lab.jail import Result, Running, Started

MODULES = (
    test_files,
    test_guarded_files,
    test_host_sockets,
    test_listed_sockets,
    test_nested_sandboxes,
    test_privileges,
    test_root,
    test_seccomp,
    test_supervisor,
)
EMPTY_SUMMARY = "netjail: 0 connections allowed\n"  # `stop` always sums up, and `run` does not


@dataclass
class Executing(Running):
    started: Started

    def finish(self, *arguments, **options):
        """As `run` would have ended: with all that netjail said, and 125 if the jail failed."""
        done, stopped = super().finish(*arguments, **options), self.started.stop()
        last_words = stopped.stderr.removesuffix(EMPTY_SUMMARY)
        if "no running jail" in last_words:  # it has failed by itself
            last_words = "".join(event.error for event in stopped.select(event="exit"))
        said = self.started.start.stderr + done.stderr + last_words
        status = stopped.returncode or done.returncode
        return replace(done, returncode=status, stderr=said, events=self.events)


@dataclass
class NotStarted:
    started: Started

    def finish(self, *_):
        start = self.started.start
        return Result(start.returncode, start.stdout, start.stderr, self.started.log, [])


class ExecJail(Jail):
    def popen(self, command, **options):
        started = self.start(**options)
        if started.start.returncode:
            return NotStarted(started)
        for_exec = options.keys() - {"allow", "policy", "options", "log"}
        process = started.popen(command, **{key: options[key] for key in for_exec})
        return Executing(process, started.log, started)


@pytest.fixture
def jail(direct):
    with closing(ExecJail(direct)) as jail:
        yield jail


def uses_the_jail_fixture(test):
    leading_to_it = {"jail", "run", "agent", "assert_closed", "let_through"}
    return bool(leading_to_it & inspect.signature(test).parameters.keys())


globals().update(
    (name, test)
    for module in MODULES
    for name, test in vars(module).items()
    if name.startswith("test_") and uses_the_jail_fixture(test)
)
