"""Containment tests again, with each command started by `netjail exec` in a started jail.

Init starts every command by the same code, so most need not run twice. These are about what still
differs: a supervisor in the background, and how its warnings and failures reach the user.
"""

import inspect
from contextlib import closing
from dataclasses import dataclass, replace

import pytest

from tests.integration.containment import (
    test_files,
    test_guarded_files,
    test_host_sockets,
    test_listed_sockets,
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

AGAIN = (
    *(
        test
        for module in (test_guarded_files, test_supervisor)
        for name, test in vars(module).items()
        if name.startswith("test_")
    ),
    test_files.test_why_lists_what_applies,
    test_files.test_a_hidden_file_with_a_hard_link_stops_the_run,
    test_files.test_a_change_through_a_hard_link_elsewhere_fails_the_run,
    test_files.test_a_missing_path_that_the_command_makes_fails_the_run,
    test_files.test_a_save_from_outside_is_covered_again_and_logged,
    test_files.test_a_whole_folder_that_is_made_anew_is_covered_again,
    test_listed_sockets.test_a_wrong_entry_stops_the_run,
    test_listed_sockets.test_a_socket_that_is_a_way_out_gets_a_warning_even_when_quiet,
    test_root.test_a_user_that_cannot_be_taken_stops_the_run,
    # `exec` sends an environment that the supervisor has not seen before.
    test_files.test_tmp_and_shared_memory_are_the_jails_own,
    test_root.test_user_takes_that_users_ids_groups_and_home,
    # One for each layer, which would fail if a later command were ever started some other way.
    test_files.test_only_what_is_listed_can_be_changed,
    test_host_sockets.test_the_usual_daemons_hear_nothing,
    test_privileges.test_capabilities_are_gone_for_good,
    test_seccomp.test_every_entry_point_is_filtered,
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


globals().update((test.__name__, test) for test in AGAIN if uses_the_jail_fixture(test))
